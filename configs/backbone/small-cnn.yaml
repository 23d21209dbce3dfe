description: Four convolutions, from scratch; quick on a CPU
backbone:
  class_path: cfvision.models.SmallCNN
