description: Reoffending within two years, as a table
data:
  class_path: cfvision.data.Compas
  target: two_year_recid
  group: african_american
  group_input: true
backbone: mlp
epochs: 15
