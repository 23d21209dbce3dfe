description: Penalise each group's relative distance from the overall statistic, as fairret does
terms:
  fairret: {class_path: cfvision.methods.GroupRegulariser}
defaults:
  sampler: {class_path: cfvision.data.Stratified}
