description: The main rows of Jung et al. (2024) on CelebA and LFW, with pairs from a learned editor
published: ckd-main.csv
backbones: [resnet18]
methods:
  erm:
  cp: &pairing {terms.cp.weight: 10}
  ckd:
  balanced+cp: *pairing
  group-dro+cp+shift: *pairing
columns: [accuracy, balanced_accuracy, deo, cd, noop_flip_rate, cd_screened]
figures:
  - {class_path: cfvision.experiments.figures.Tradeoff}
  - {class_path: cfvision.experiments.figures.groups.GroupRates}
edits:  # One editor, which learns from CelebA, serves both.
  celeba: &edits
    - {fit: {}, fit_on: celeba, split: train}
    - {fit: {}, fit_on: celeba, split: val, limit: 1500}
    - {fit: {}, fit_on: celeba, split: test, limit: 2000, screen: {}}
  lfw: *edits
scales:
  small:
    data:
      celeba: {data.subsample: {train: 10000}, image_size: 96}
      lfw: {image_size: 112}  # Its faces fill less of the image.
    settings: {epochs: 2}
    notes:
      - &published The published figures are of ResNet-18 from scratch at 224 px, with InstructPix2Pix's edits, reviewed
        test pairs and weights chosen from grids. These start from pretrained weights, and no weight was tuned.
      - They are at 96 px on CelebA and 112 px on LFW, after two epochs.
  full:
    data: [celeba, lfw]
    seeds: [0, 1, 2]
    notes: [*published]
