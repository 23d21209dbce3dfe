description: The fairness layer on employees' pay, with no mean error in any of ten groups
data: [employees]
baseline: projection-frozen
settings:
  data: {resplit: true, val_share: 0.25}
  backbone: {widths: [5], layer_norm: true}
  batch_size: 2048  # The whole split.
  rules.layer: {constraint: residual, eps: 1.0e-4, bounds: [0, 1], separate: true}
select: {metric: mse, at_most: {layer.pooled_gap: 1.0e-4}}
columns: [mse, mae, layer.pooled_gap, layer.val_pooled_gap_bound]
figures: []
notes:
  - The gap is the largest mean residual among the ten groups of five attributes.
  - The paper fits and scores on the same rows, where the layer reads each row's label. Here the corrections are fitted
    on the validation split, so the bound holds there, and the gap shown is that of unseen rows.
scales:
  small:
    methods:
      raw: {method: projection, rules.layer.mode: none}
      fairness-layer-frozen: {method: fairness-layer}
      projection-frozen: {method: projection}
      penalty: {terms.penalty: {weight: 0.01, power: 1}}
      strict-penalty: {terms.penalty: {weight: 100, power: 1}}
    seeds: [0, 1, 2]
    settings: {epochs: 30, early_stop: 10, optimizer.lr: 0.01}
  paper:
    methods:
      raw: {method: projection, rules.layer.mode: none}
      fairness-layer-frozen: {method: fairness-layer}
      projection-frozen: {method: projection}
      penalty: {terms.penalty: {weight: 0.01, power: 1}, early_stop: 200}
      strong-penalty:
        method: penalty
        terms.penalty.power: 1
        optimizer.lr: 1.0e-4
        early_stop: 200
        grid: {terms.penalty.weight: [1, 10]}
      strict-penalty: {terms.penalty: {weight: 100, power: 1}, optimizer.lr: 1.0e-4, early_stop: 200}
    seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    settings:
      epochs: 5000
      early_stop: 20
      optimizer: {name: sgd, lr: 0.01, weight_decay: 0, schedule: plateau, factor: 0.66, patience: 10}
