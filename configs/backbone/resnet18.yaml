description: ResNet-18, pretrained on ImageNet
backbone:
  class_path: cfvision.models.Timm
  model: resnet18.a1_in1k
