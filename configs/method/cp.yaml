description: Counterfactual pairing; a pair's logits must agree (needs pairs)
terms:
  cp: {class_path: cfvision.methods.CounterfactualPairing, weight: 30}
