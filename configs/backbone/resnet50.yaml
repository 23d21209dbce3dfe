description: ResNet-50, pretrained on ImageNet
backbone:
  class_path: cfvision.models.Timm
  model: resnet50.a1_in1k
optimizer: {backbone_scale: 0.3}
