description: CelebA faces with 40 attributes; official, Kaggle or torchvision layout
data:
  class_path: cfvision.data.CelebA
  target: Blond_Hair
  group: Male
backbone: resnet18
image_size: 224
augment: {crop: 0.875, flip: true}
epochs: 10
