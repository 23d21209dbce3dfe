description: Train plainly, then freeze the fairness layer's per-group corrections on validation data
defaults:
  sampler: {class_path: cfvision.data.Stratified}
rules:
  layer: {class_path: cfvision.methods.Correction, mode: frozen}
