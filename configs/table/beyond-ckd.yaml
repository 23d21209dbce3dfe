description: CKD against methods that aim at a lower CD and a lower DEO together
columns: [accuracy, balanced_accuracy, cd, deo, rfp]
# The rule of Jung et al., on balanced accuracy: plain accuracy rewards reading the group.
select: {metric: cd, accuracy: 0.98, floor: balanced_accuracy}
data: [cifar10b]
backbones: [small-cnn]
scales:
  small:
    methods:
      erm:
      ckd: {grid: &cp {terms.cp.weight: [10, 30, 100, 300]}}
      ckd, warm start: {method: ckd, teacher.initialise: true, grid: *cp}
      balanced+cp: {grid: *cp}
      align: {grid: {terms.align.weight: [4, 12, 40, 120]}}
      realign: {grid: {terms.align.weight: [10, 30, 100, 300]}}
    settings:
      data.subsample: {train: 15000, val: 3000, test: 5000}
      epochs: 8
      optimizer.lr: 3.0e-3
  paper:
    backbones: [resnet56]
    methods:
      erm:
      ckd: {grid: &wide {terms.cp.weight: [3, 10, 30, 100]}}
      balanced+cp: {grid: *wide}
      align: {grid: {terms.align.weight: [1, 4, 12, 40]}}
      realign: {grid: {terms.align.weight: [10, 30, 100, 300]}}
    seeds: [0, 1, 2, 3]
