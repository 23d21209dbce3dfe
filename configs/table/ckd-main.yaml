description: Every method of Jung et al. (2024) on CIFAR-10B, CelebA and LFW
published: ckd-main.csv
figures:
  - {class_path: cfvision.experiments.figures.Tradeoff}
  - {class_path: cfvision.experiments.figures.groups.GroupRates}
scales:
  small:
    description: Every method of Jung et al. (2024) on a subset of CIFAR-10B
    data: [cifar10b]
    backbones: [small-cnn]
    methods:
      erm:
      aug:
      cp:
      sensei:
      balanced:
      reweight:
      cov:
      mfd:
      lbc:
      balanced+aug:
      reweight+aug:
      cov+aug:
      mfd+aug:
      lbc+aug:
      balanced+cp:
      reweight+cp:
      cov+cp:
      mfd+cp:
      lbc+cp:
      ckd without cp: {method: ckd, terms.cp.weight: 0}
      ckd:
    settings:
      data.subsample: {train: 15000, val: 3000, test: 5000}
      epochs: 8
      optimizer.lr: 3.0e-3
    columns: [accuracy, cd_balanced, deo, rfp]
    figures:
      - {class_path: cfvision.experiments.figures.Tradeoff, x: cd_balanced}
      - {class_path: cfvision.experiments.figures.groups.GroupRates}
    notes:
      - The published figures are of ResNet-56 on all of CIFAR-10, with weights chosen from grids. These are of a
        four-layer network on a subset, with fixed weights.
  paper:
    data: &data
      cifar10b: {epochs: 50, select: {metric: cd_balanced}}
      celeba: &faces
        backbone: {model: resnet18.a1_in1k, pretrained: false, zero_init_last: false}
        image_size: 224
        augment: {crop: 0.875, flip: true, evaluation: whole}
        optimizer: {name: adamw, weight_decay: 1.0e-4}
        epochs: 70
      lfw:
        <<: *faces
        augment: {crop: 0.896, flip: true, evaluation: whole}  # 224 of the 250 pixels that LFW has.
        epochs: 50
    edits:
      celeba: [training-pairs, {recipe: celeba-cf, split: val}, celeba-cf, {recipe: hair-length, per_cell: 40}]
      lfw: [training-pairs, {recipe: lfw-cf, split: val}, lfw-cf]
    settings: &training
      precision: float32
      batch_size: 128
      optimizer: {lr: 1.0e-3, backbone_scale: 1, warmup: 0, schedule: plateau}
    seeds: [0, 1, 2, 3]
    select: {metric: cd, accuracy: 0.98}
    # The paper gives each weight's range, and not the points within it.
    methods:
      erm:
      aug:
      cp: {grid: &cp {terms.cp.weight: [0.01, 0.1, 1, 10, 100]}}
      sensei: {grid: {terms.sensei.weight: [0.01, 0.1, 1, 10, 100]}}
      balanced:
      reweight:
      cov: {grid: &cov {terms.cov.weight: [0.01, 0.1, 1, 10, 100]}, select: {metric: deo}}
      mfd: {grid: &mfd {terms.mfd.weight: [0.1, 1, 10, 100, 1000, 10000, 100000, 1000000]}, select: {metric: deo}}
      lbc: {loss.every: 5, grid: &lbc {loss.rate: [0.1, 1, 10, 100, 1000]}, select: {metric: deo}}
      balanced+aug:
      reweight+aug:
      cov+aug: {grid: *cov}
      mfd+aug: {grid: *mfd}
      lbc+aug: {loss.every: 5, grid: *lbc}
      balanced+cp: {grid: *cp}
      reweight+cp: {grid: *cp}
      cov+cp: {grid: {<<: *cov, terms.cp.weight: [1, 10, 100]}}
      mfd+cp: {grid: {<<: *mfd, terms.cp.weight: [1, 10, 100]}}
      lbc+cp: {loss.every: 5, grid: {<<: *lbc, terms.cp.weight: [1, 10, 100]}}
      ckd without cp: {method: ckd, terms.cp.weight: 0, grid: &mu {terms.ckd.weight: [0.1, 1, 10, 100, 1000]}}
      ckd: {grid: {<<: *mu, terms.cp.weight: [1, 7, 30, 100]}}
    columns: [accuracy, cd, cd_balanced, deo]
    notes:
      - The learning rate follows the validation loss, where the authors' code follows the test loss.
      - The paper's CD is cell-balanced on CIFAR-10B.
      - LASSI, which the paper ran on CelebA from its own authors' code, is left out.
  full:  # 84 runs.
    description: The main methods of Jung et al. (2024) on CIFAR-10B, CelebA and LFW
    data: *data
    edits:
      celeba: [training-pairs, celeba-cf, {recipe: hair-length, per_cell: 40}]
      lfw: [training-pairs, lfw-cf]
    settings: *training
    seeds: [0, 1, 2, 3]
    methods:
      erm:
      aug:
      cp: &ours {terms.cp.weight: 10}
      balanced:
      reweight:
      balanced+cp: *ours
      ckd:
    columns: [accuracy, cd, cd_balanced, deo]
    notes:
      - CKD's weights are those of the authors' README. They give none for CP, so the weight of 10 in cp and balanced+cp
        is ours, and was not tuned. The paper chose each weight from a grid.
      - The learning rate follows the validation loss, where the authors' code follows the test loss.
      - The paper's CD is cell-balanced on CIFAR-10B.
