description: The fairness layer on SBA loans, with parity for new and for urban businesses
data: [sba-loans]
methods:
  raw: {method: projection, rules.layer.mode: none}
  fairness-layer: {rules.layer.mode: batch}
  projection: {rules.layer.mode: batch}
  strict-penalty: {terms.penalty: {weight: 1000, power: 1}}
  fairness-layer-frozen: {method: fairness-layer}
  raw-without-term: {method: projection, rules.layer.mode: none, data.include: null}
baseline: projection
settings:
  data.resplit: true
  data.include: [Term, RealEstate, Recession]
  backbone.widths: [2]
  loss: {class_path: cfvision.methods.ClassWeighted}
  batch_size: 4096  # The whole split, in training and at inference.
  optimizer: {name: adam, lr: 0.01, weight_decay: 0}
  rules.layer: {eps: 0.01, separate: true}
columns: [auc, average_precision, accuracy, layer.pooled_gap, layer.decision_gap]
published: layer-loans.csv
figures: []
notes:
  - The loan's term is an input, for comparison with the published rows, though it partly reveals the outcome. So AUC
    and accuracy overstate what a lender could reach. The row raw-without-term leaves it out.
  - The bound, 0.01, is on the gap in mean logit, for each attribute by itself. It does not bound the decision gap.
  - fairness-layer and projection project the test split as one batch, as the paper does. The frozen row applies
    corrections from the validation split, so its bound holds there and not on the test split.
scales:
  small:
    seeds: [0, 1, 2, 3, 4]
    settings: {epochs: 60, optimizer.lr: 0.05}
  paper:
    seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24]
    settings:
      epochs: 5000
      early_stop: 180
      optimizer: {schedule: plateau, factor: 0.6, patience: 60}
