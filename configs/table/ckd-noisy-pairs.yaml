description: CKD on CIFAR-10B when some training pairs are faulty (Jung et al., 2024, Table G.3)
published: ckd-noisy-pairs.csv
data:
  cifar10b 0% faulty: {data.faulty: 0}
  cifar10b 20% faulty: {data.faulty: 0.2}
  cifar10b 30% faulty: {data.faulty: 0.3}
  cifar10b 40% faulty: {data.faulty: 0.4}
  cifar10b 50% faulty: {data.faulty: 0.5}
  cifar10b 60% faulty: {data.faulty: 0.6}
settings:
  data:
    name: cifar10b-faulty
    class_path: cfvision.data.FaultyCifar10B
    target: upper_half
    group: contrast
  image_size: 32
  optimizer: {name: adam, weight_decay: 0}
columns: [accuracy, cd_balanced, deo, rfp]
figures:
  - class_path: cfvision.experiments.figures.sweep.Sweep
    setting: data.faulty
    label: Share of faulty training pairs
    metrics: [accuracy, cd_balanced, deo]
# ERM reads no training pair, so one run of it teaches every row and stands beside each.
methods:
  erm: {data.faulty: 0}
  ckd: {teacher.settings: {data.faulty: 0}}
scales:
  small:
    backbones: [small-cnn]
    settings:
      data.subsample: {train: 15000, val: 3000, test: 5000}
      epochs: 8
      optimizer.lr: 3.0e-3
    notes:
      - &faults Half of the faulty edits equal their original, and half are an image of the other class. The paper says
        "nearly unchanged" and "both Y and A changed", and does not say how it made them.
      - The published figures are of ResNet-56 on all of CIFAR-10. These are of a four-layer network on a subset.
  paper: &paper  # 28 runs.
    backbones: [resnet56]
    settings:
      precision: float32
      batch_size: 128
      optimizer: {lr: 1.0e-3, backbone_scale: 1, warmup: 0, schedule: plateau}
      epochs: 50
    seeds: [0, 1, 2, 3]
    notes:
      - *faults
      - CKD's weights are those of the authors' README for pairs without faults.
      - The learning rate follows the validation loss, where the authors' code follows the test loss.
  full: *paper
