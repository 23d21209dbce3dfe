description: Deferral after training, between two thresholds for each group (needs groups at inference)
data.decision_maker: {}
rules:
  defer: {class_path: cfvision.methods.DeferralThresholds}
