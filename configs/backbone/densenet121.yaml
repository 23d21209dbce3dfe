description: DenseNet-121, pretrained on ImageNet
backbone:
  class_path: cfvision.models.Timm
  model: densenet121.ra_in1k
optimizer: {backbone_scale: 0.3}
