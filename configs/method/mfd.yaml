description: MMD-based fair distillation; each group's features match a teacher's for the whole class
terms:
  mfd: {class_path: cfvision.methods.FairFeatureDistillation}
