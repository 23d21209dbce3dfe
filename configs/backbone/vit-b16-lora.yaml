description: ViT-B/16, frozen, with LoRA of rank 8 on its MLP layers
backbone:
  class_path: cfvision.models.Timm
  model: vit_base_patch16_224.augreg2_in21k_ft_in1k
  lora_rank: 8
optimizer: {backbone_scale: 0.5}
