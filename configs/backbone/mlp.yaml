description: A multilayer perceptron, for tables
backbone:
  class_path: cfvision.models.MLP
