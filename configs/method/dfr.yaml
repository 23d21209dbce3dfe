description: Deep feature reweighting; refit the last layer on validation data with equal cells
rules:
  dfr: {class_path: cfvision.methods.FeatureReweighting}
