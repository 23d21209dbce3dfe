description: Counterfactual knowledge distillation; match a teacher's average over each pair (needs pairs)
terms:
  ckd: {class_path: cfvision.methods.CounterfactualDistillation}
defaults:
  terms:
    cp: {class_path: cfvision.methods.CounterfactualPairing, weight: 10}
    ckd: {weight: 10}
for:  # The authors' settings, by their README and the names of their checkpoints.
  celeba:
    sampler: &balanced {class_path: cfvision.data.Balanced}
    terms: {ckd: {weight: 1000, match: feature_map}, cp: {weight: 7}}
  lfw:
    sampler: *balanced
    terms: {ckd: {weight: 10}, cp: {weight: 30}}
  cifar10b: &cifar
    sampler: *balanced
    terms: {ckd: {weight: 100}, cp: {weight: 100}}
  cifar10b-faulty: *cifar
