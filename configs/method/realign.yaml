description: Fine-tune a plain model with align at a higher weight, for the lowest CD with a low DEO (needs pairs)
aug: true
teacher: {initialise: true}
terms:
  align: {class_path: cfvision.methods.AlignedPairing, weight: 100, ramp: "${epochs}"}
defaults:
  loss: {class_path: cfvision.methods.GroupPrior}
