description: Weight each group × target cell so that group and target are independent ("RW")
loss: {class_path: cfvision.methods.Reweighted}
