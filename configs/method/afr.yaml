description: Automatic feature reweighting; refit the last layer on held-out training samples, weighting the hard ones
sampler: {class_path: cfvision.methods.HoldOut, share: 0.2}
rules:
  afr: {class_path: cfvision.methods.AutomaticReweighting, share: "${sampler.share}"}
