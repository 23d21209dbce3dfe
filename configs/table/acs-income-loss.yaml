description: Constrained solvers on ACSIncome, with the loss gap alone bounded, as Kliachkin et al. do
data: [acs-income]
settings:
  bound.loss_gap: 0.005
columns: [accuracy, dp, separation, sufficiency, wasserstein, train.loss_gap.surrogate]
published: acs-income.csv
figures:
  - {class_path: cfvision.experiments.figures.Tradeoff, x: dp, y: accuracy}
  - {class_path: cfvision.experiments.figures.curves.Curves, constraint: loss_gap}
notes:
  - The bound, 0.005, is on the gap in cross-entropy on the training split. It does not bound the parity gap.
scales:
  small:
    methods:
      erm: {solver.monitor: true}
      fairret: {solver.monitor: true, terms.fairret: {statistic: accuracy, weight: 0.5}}
      ghost: {solver.batch: 32}
      alm: {solver.rate: 0.1}
      ssl-alm: {solver.rate: 0.1}
      switching: {solver: {batch: 256, ratio: 1}}
    settings: {epochs: 8}
  paper:  # The authors' optimiser, rates and batches. Their runs end after 30 seconds, and these after a number of steps.
    methods:
      erm: {solver.monitor: true, optimizer.lr: 0.005}
      fairret:
        solver.monitor: true
        terms.fairret: {statistic: accuracy, weight: 0.5}
        sampler: {class_path: cfvision.data.Balanced, by: group}
        batch_size: 24
        optimizer.lr: 0.05
      ghost: {solver: {batch: 1, max_batch: 8192, curvature: 1}, optimizer.lr: 0.05, batch_size: 128}
      alm: {solver.batch: 8, optimizer.lr: 0.01}
      ssl-alm: {solver.batch: 8, optimizer.lr: 0.01}
      switching: {solver: {ratio: 0.1, memory: 0, tolerance: 1.0e-4}, optimizer.lr: 0.5, batch_size: 64}
    seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    settings:
      epochs: 10
      batch_size: 8
      optimizer: {name: sgd, weight_decay: 0, schedule: constant}
