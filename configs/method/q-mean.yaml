description: The Q-mean loss, the root mean square of the classes' error rates; for imbalanced classes
loss: {class_path: cfvision.methods.QMean}
