description: Defaults on small-business loans, as a table
data:
  class_path: cfvision.data.Loans
  target: Default
  group: [New, urban]
  group_input: true
  val_share: 0.15
backbone: mlp
epochs: 30
batch_size: 64
optimizer: {lr: 3.0e-3}
