description: Income in the 1994 US census, as a table
data:
  class_path: cfvision.data.Adult
  target: income
  group: sex
  group_input: true
backbone: mlp
epochs: 10
batch_size: 256
