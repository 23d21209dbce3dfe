description: FairFace, with age, gender and race
data:
  class_path: cfvision.data.FairFace
  target: age_30_plus
  group: gender
backbone: resnet18
image_size: 224
augment: {crop: 0.875, flip: true}
epochs: 10
