description: The group prior, augmentation and scale-free pairing, for low CD and DEO with no teacher (needs pairs)
aug: true
terms:
  align: {class_path: cfvision.methods.AlignedPairing, ramp: "${epochs}"}
defaults:
  loss: {class_path: cfvision.methods.GroupPrior}
