description: Deferral as one more class, with Mozannar and Sontag's consistent loss
data.decision_maker: {}
head: {class_path: cfvision.methods.ExtraClass}
loss: {class_path: cfvision.methods.ConsistentLoss}
rules:
  defer: {class_path: cfvision.methods.OpenGate}
