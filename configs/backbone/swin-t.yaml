description: Swin-T, pretrained on ImageNet
backbone:
  class_path: cfvision.models.Timm
  model: swin_tiny_patch4_window7_224.ms_in1k
optimizer: {backbone_scale: 0.05}
