description: Add each group's class shares to the logits in training, so that the group is of no use to the model
loss: {class_path: cfvision.methods.GroupPrior}
