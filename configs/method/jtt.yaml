description: Just train twice; train briefly, then train again with more weight on the first model's mistakes
loss: {class_path: cfvision.methods.JustTrainTwice}
defaults:
  teacher: {settings: {epochs: 1}}
