description: The gap penalty at a weight of 10,000, which tends to flatten the scores; a baseline
defaults:
  sampler: {class_path: cfvision.data.Stratified}
  rules:
    layer:
      class_path: cfvision.methods.Correction
      constraint: parity
      eps: 0.01
      bounds: null
      separate: false
      mode: none
  head:
    class_path: cfvision.models.Squashed
    bounds: ${rules.layer.bounds}
terms:
  penalty:
    class_path: cfvision.methods.GapPenalty
    weight: 10000
    constraint: ${rules.layer.constraint}
    separate: ${rules.layer.separate}
