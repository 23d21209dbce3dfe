description: Group DRO; minimise the loss of the worst group × target cell
loss: {class_path: cfvision.methods.GroupDRO}
defaults:
  sampler: {class_path: cfvision.data.Balanced}
