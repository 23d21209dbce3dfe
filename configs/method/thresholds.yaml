description: Per-group thresholds that bound the gap in decisions on validation data (two classes)
rules:
  thresholds: {class_path: cfvision.methods.Thresholds}
