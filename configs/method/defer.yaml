description: Learning to defer; a gate passes cases to a decision-maker, with the system's odds equalized
data.decision_maker: {}
head: {class_path: cfvision.methods.Gated}
loss: {class_path: cfvision.methods.DeferralLoss, budget: "${rules.defer.budget}"}
terms:
  fairness: {class_path: cfvision.methods.SystemOdds, budget: "${rules.defer.budget}"}
rules:
  defer: {class_path: cfvision.methods.OpenGate, budget: null}
