description: Your own CSV of numbers and categories
data:
  class_path: cfvision.data.Csv
  target: target
  group: group
backbone: mlp
epochs: 15
batch_size: 64
optimizer: {lr: 3.0e-3}
