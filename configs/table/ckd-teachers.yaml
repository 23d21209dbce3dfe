description: What CKD learns from each teacher, with RFP (Jung et al., 2024, Tables 3, 4 and G.2)
published: ckd-teachers.csv
figures:
  - {class_path: cfvision.experiments.figures.Tradeoff}
  - {class_path: cfvision.experiments.figures.Tradeoff, x: rfp}
# Weights are fixed, so that each teacher is the very run in its own row.
scales:
  small:
    data: [cifar10b]
    backbones: [small-cnn]
    methods:
      erm:
      cp:
      ckd:
      ckd from cp: {method: ckd, teacher.method: cp}
      ckd from ckd: {method: ckd, teacher.method: ckd}
      ckd from erm at α=0.5: {method: ckd, teacher.settings: {data.alpha: 0.5}}
    settings:
      data.subsample: {train: 15000, val: 3000, test: 5000}
      epochs: 8
      optimizer.lr: 3.0e-3
    columns: [accuracy, cd_balanced, deo, rfp]
    notes:
      - The published figures are of ResNet-56 on all of CIFAR-10. These are of a four-layer network on a subset.
  paper:
    data: &data
      cifar10b: {epochs: 50}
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
    methods: &methods
      erm:
      cp: &cp {terms.cp.weight: 10}
      ckd:
      ckd from cp: {method: ckd, teacher: {method: cp, settings: *cp}}
      ckd from ckd: {method: ckd, teacher.method: ckd}
      ckd from erm at α=0.5: {method: ckd, teacher.settings: {data.alpha: 0.5}, for: {celeba: skip, lfw: skip}}
    columns: [accuracy, cd, cd_balanced, deo, rfp]
    notes:
      - &whose CKD has its authors' settings. They give no weight for CP, so its 10 is ours.
      - &hair RFP on CelebA rests on prompted hair edits, where the paper painted strokes. LFW has no RFP.
  full:  # 68 runs, of which it shares 36 with ckd-main.
    data: *data
    edits:
      celeba: [training-pairs, celeba-cf, {recipe: hair-length, per_cell: 40}]
      lfw: [training-pairs, lfw-cf]
    settings: *training
    seeds: [0, 1, 2, 3]
    methods: *methods
    columns: [accuracy, cd, cd_balanced, deo, rfp]
    notes:
      - *whose
      - *hair
      - The learning rate follows the validation loss, where the authors' code follows the test loss.
