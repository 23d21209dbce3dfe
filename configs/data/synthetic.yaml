description: 32 drawn regression problems, as a table
data:
  class_path: cfvision.data.Synthetic
  target: y
  group: group
  group_input: true
  test_share: 0.15
  val_share: 0.29412  # 24,000, 10,000 and 6,000 rows
backbone: mlp
epochs: 10
batch_size: 256
