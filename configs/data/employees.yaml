description: Employees' hourly rates (regression), as a table
data:
  class_path: cfvision.data.Employees
  target: hourly_rate
  group: [age_50_plus, manager, male, technical, married]
  group_input: true
backbone: mlp
epochs: 10
batch_size: 64
