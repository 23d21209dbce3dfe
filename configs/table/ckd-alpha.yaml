description: ERM, CP and CKD on CIFAR-10B as G grows more correlated with A (Jung et al., 2024, Figure 3)
published: ckd-alpha.csv
data:
  cifar10b α=0.5: {data: cifar10b, data.alpha: 0.5}
  cifar10b α=0.6: {data: cifar10b, data.alpha: 0.6}
  cifar10b α=0.7: {data: cifar10b, data.alpha: 0.7}
  cifar10b α=0.8: {data: cifar10b, data.alpha: 0.8}
  cifar10b α=0.9: {data: cifar10b, data.alpha: 0.9}
columns: [accuracy, cd_balanced, deo, rfp]
figures:
  - class_path: cfvision.experiments.figures.sweep.Sweep
    setting: data.alpha
    label: α = P(G = A)
    metrics: [cd_balanced, deo, rfp]
  - {class_path: cfvision.experiments.figures.Tradeoff, x: cd_balanced}
scales:
  small:
    backbones: [small-cnn]
    methods: [erm, cp, ckd]
    settings:
      data.subsample: {train: 15000, val: 3000, test: 5000}
      epochs: 8
      optimizer.lr: 3.0e-3
    notes:
      - The published figures are of ResNet-56 on all of CIFAR-10. These are of a four-layer network on a subset.
  paper:
    methods:
      erm:
      cp: {grid: {terms.cp.weight: [0.01, 0.1, 1, 10, 100]}}
      ckd: {grid: {terms.ckd.weight: [0.1, 1, 10, 100, 1000], terms.cp.weight: [1, 7, 30, 100]}}
    settings: &training
      precision: float32
      batch_size: 128
      optimizer: {lr: 1.0e-3, backbone_scale: 1, warmup: 0, schedule: plateau}
    seeds: [0, 1, 2, 3]
    select: {metric: cd_balanced, accuracy: 0.98}
  full:  # 60 runs.
    methods:
      erm:
      cp: {terms.cp.weight: 10}
      ckd:
    settings: *training
    seeds: [0, 1, 2, 3]
    notes:
      - CKD's weights are those of the authors' README for α = 0.8, used here at every α. They give none for CP, so its
        weight of 10 is ours, and was not tuned.
      - The learning rate follows the validation loss, where the authors' code follows the test loss.
