description: Train through the fairness layer, then freeze per-group corrections on validation data
defaults:
  sampler: {class_path: cfvision.data.Stratified}
  rules:
    layer:
      class_path: cfvision.methods.Correction
      constraint: parity
      eps: 0.01
      bounds: null
      separate: false
head:
  class_path: cfvision.models.Projected
  constraint: ${rules.layer.constraint}
  eps: ${rules.layer.eps}
  bounds: ${rules.layer.bounds}
  separate: ${rules.layer.separate}
rules:
  layer: {class_path: cfvision.methods.Correction, mode: frozen}
