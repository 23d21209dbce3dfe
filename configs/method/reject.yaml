description: Rejection learning; a gate passes hard cases on, knowing nothing of who takes them
head: {class_path: cfvision.methods.Gated}
loss: {class_path: cfvision.methods.RejectionLoss, budget: "${rules.defer.budget}"}
terms:
  fairness: {class_path: cfvision.methods.SystemOdds, system: false}
rules:
  defer: {class_path: cfvision.methods.OpenGate, budget: null}
