description: Penalise the covariance between groups and mistakes (two classes)
terms:
  cov: {class_path: cfvision.methods.Covariance}
