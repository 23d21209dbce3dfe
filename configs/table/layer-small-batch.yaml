description: The hard layer and the two stream rules on small FairFace batches
backbones: [resnet18]
baseline: fairness-layer
seeds: [0, 1, 2]
settings:
  data: {name: fairface, group: [gender, race]}
  augment: {crop: 1.0, flip: false}
  head: {hidden: 128, dropout: 0.3}
  rules.layer: {eps: 0.05, step: 0.1, hard_from: 100}
columns: [accuracy, layer.pooled_gap, layer.mean_batch_gap, layer.decision_gap]
figures:
  - {class_path: cfvision.experiments.figures.pooled_gap.PooledGap}
notes:
  - A data label gives the size of the test batches. The bound on the gap in mean log-odds is 0.05 for batch-N, and the
    paper's 0.0001 for tight-N. Every model but projection's is trained through the layer, on batches of 128.
  - fairness-layer and projection bound each batch's gap; primal-dual their mean, in the limit; pooled the gap over all
    that has been served; fairness-layer-frozen the pooled gap on validation data only.
  - Test batches are cut in natural order. The paper stratifies them, which gives the hard layer a small pooled gap
    too, and its online rule penalises the sum of the pairwise gaps, where this one penalises the largest.
scales:
  small:
    data:
      batch-1: {rules.layer.batch_size: 1}
      batch-16: {rules.layer.batch_size: 16}
      batch-64: {rules.layer.batch_size: 64}
      tight-16: {rules.layer: {batch_size: 16, eps: 1.0e-4}}
    methods:
      fairness-layer: {rules.layer.mode: batch}
      primal-dual: {method: fairness-layer, rules.layer.mode: primal-dual}
      pooled: {method: fairness-layer, rules.layer.mode: pooled}
      fairness-layer-frozen: {method: fairness-layer}
    settings:
      data.subsample: {train: 2500, val: 600, test: 1400}
      backbone.frozen: true
      image_size: 64
      epochs: 8
      batch_size: 128
      optimizer: {lr: 1.0e-3, warmup: 0}
  paper: &paper
    data:
      batch-1: {rules.layer.batch_size: 1}
      batch-16: {rules.layer.batch_size: 16}
      tight-14: {rules.layer: {batch_size: 14, eps: 1.0e-4}}
      tight-16: {rules.layer: {batch_size: 16, eps: 1.0e-4}}
      tight-32: {rules.layer: {batch_size: 32, eps: 1.0e-4}}
    methods:
      fairness-layer: {rules.layer.mode: batch}
      primal-dual: {method: fairness-layer, rules.layer.mode: primal-dual}
      pooled: {method: fairness-layer, rules.layer.mode: pooled}
      fairness-layer-frozen: {method: fairness-layer}
      projection: {rules.layer.mode: batch}
    settings:
      backbone.model: resnet18.tv_in1k
      image_size: 224
      augment.flip: true
      batch_size: 128
      epochs: 100
      early_stop: 1
      optimizer:
        {name: adamw, lr: 1.0e-4, backbone_scale: 0.01, weight_decay: 0.01, clip: 2, warmup: 0, schedule: plateau,
         factor: 0.8, patience: 1, min_lr: 1.0e-6}
    published: layer-small-batch.csv
  full:  # The paper's own cells: 9 runs, of which 2 train.
    <<: *paper
    seeds: [0]
    data:
      tight-14: {rules.layer: {batch_size: 14, eps: 1.0e-4}}
      tight-16: {rules.layer: {batch_size: 16, eps: 1.0e-4}}
      tight-32: {rules.layer: {batch_size: 32, eps: 1.0e-4}}
    methods:
      fairness-layer: {rules.layer.mode: batch}
      primal-dual: {method: fairness-layer, rules.layer.mode: primal-dual}
      projection: {rules.layer.mode: batch}
