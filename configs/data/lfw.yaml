description: Labeled Faces in the Wild with 73 attributes, split by identity
data:
  class_path: cfvision.data.LFW
  target: Smiling
  group: Male
backbone: resnet18
image_size: 224
augment: {crop: 0.875, flip: true}
epochs: 10
