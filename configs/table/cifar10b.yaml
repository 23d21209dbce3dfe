description: ERM, CP and CKD on CIFAR-10B
data: [cifar10b]
columns: [accuracy, balanced_accuracy, cd, cd_balanced, deo, rfp]
scales:
  small:
    backbones: [small-cnn]
    methods: [erm, cp, ckd]
    settings:
      data.subsample: {train: 15000, val: 3000, test: 5000}
      epochs: 8
      optimizer.lr: 3.0e-3
  paper:
    backbones: [resnet56]
    methods:
      erm:
      cp: {grid: {terms.cp.weight: [0.01, 0.1, 1, 10, 100]}}
      ckd:
    settings: &training
      precision: float32
      batch_size: 128
      optimizer: {lr: 1.0e-3, backbone_scale: 1, warmup: 0, schedule: plateau}
    select: {metric: cd_balanced, accuracy: 0.98}
    seeds: [0, 1, 2, 3]
  full:  # 12 runs.
    backbones: [resnet56]
    methods:
      erm:
      cp: {terms.cp.weight: 10}
      ckd:
    settings: *training
    seeds: [0, 1, 2, 3]
    published: ckd-main.csv
    notes:
      - CKD's weights are those of the authors' README. They give none for CP, so its weight of 10 is ours, and was not
        tuned.
      - The learning rate follows the validation loss, where the authors' code follows the test loss.
