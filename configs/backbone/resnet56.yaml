description: The CIFAR ResNet-56 of the CKD paper, from scratch
backbone:
  class_path: cfvision.models.CifarResNet
