description: Hinton's knowledge distillation from a teacher
terms:
  kd: {class_path: cfvision.methods.HintonDistillation}
