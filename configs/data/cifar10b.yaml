description: CIFAR-10 in two classes, with injected contrast (A) and noise (G)
data:
  class_path: cfvision.data.Cifar10B
  target: upper_half
  group: contrast
backbone: resnet56
image_size: 32
epochs: 50
optimizer: {name: adam, weight_decay: 0}
