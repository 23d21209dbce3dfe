description: Your own CSV of images, targets and groups
data:
  class_path: cfvision.data.Custom
  target: target
  group: group
backbone: resnet18
image_size: 224
augment: {crop: 0.875, flip: true}
epochs: 10
