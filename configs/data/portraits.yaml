description: Drawn faces with exact counterfactuals; built in, no download
data:
  class_path: cfvision.data.Portraits
  target: smiling
  group: sex
backbone: small-cnn
image_size: 32
epochs: 6
batch_size: 64
optimizer: {lr: 3.0e-3}
