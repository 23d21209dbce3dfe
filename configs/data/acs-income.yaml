description: Income in the American Community Survey, as a table
data:
  class_path: cfvision.data.AcsIncome
  target: income_over_50k
  group: white
backbone: mlp
epochs: 20
optimizer: {lr: 3.0e-3}
