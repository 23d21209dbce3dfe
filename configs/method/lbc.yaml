description: Label bias correction; cell weights follow the gaps in training recall
loss: {class_path: cfvision.methods.LabelBiasCorrection}
