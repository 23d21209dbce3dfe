description: Attractive on CelebA, the task on which fair face classifiers are usually compared
published: celeba-attractive.csv
data:
  attractive: {data: {name: celeba, target: Attractive}}
seeds: [1, 2, 3]  # The table was designed on the validation split, with the seed 0.
select: {metric: accuracy, at_most: {deo_mean: 0.032}}
columns: [accuracy, deo_mean, deo, cd, noop_flip_rate]
figures:
  - {class_path: cfvision.experiments.figures.fronts.DeferralFronts, x: deo_mean, y: accuracy}
  - {class_path: cfvision.experiments.figures.Tradeoff, x: cd, y: deo_mean}
scales:
  small:
    backbones:
      dinov2-small: {backbone: {name: facebook/dinov2-small, frozen: true}}
    methods:  # Each has three grid points.
      erm: {grid: &rates {optimizer.lr: [5.0e-4, 1.0e-3, 2.0e-3]}, select: {at_most: {}}}
      jtt: {grid: {loss.weight: [1.5, 2, 3]}}
      afr: {grid: {rules.afr.gamma: [2, 3, 4]}}
      fscl: {grid: &temperatures {terms.fscl.temperature: [0.03, 0.1, 0.3]}}
      fscl-unnormalised: {method: fscl, terms.fscl.normalise: false, grid: *temperatures}
      group-dro: {grid: {loss.rate: [0.001, 0.01, 0.1]}}
      prior: {grid: *rates}
      balanced+ckd: {terms.cp.weight: 1, terms.ckd.match: logits, grid: {terms.ckd.weight: [0.1, 1, 10]}}
      prior+cp: {grid: {terms.cp.weight: [0.3, 1, 3]}}
      cp+shift: {terms.cp.weight: 1, grid: {rules.shift.weight: [0.5, 2, 20]}}
    edits:
      attractive:
        - {fit: {}, fit_on: celeba, split: train, limit: 2000}
        - {fit: {}, fit_on: celeba, split: val, limit: 500}
        - {fit: {}, fit_on: celeba, split: test, limit: 1000}
    settings:
      data.subsample: {train: 9000}
      image_size: 98
      augment: {crop: 1.0, flip: false}
      head: {hidden: 128}
      epochs: 6
      batch_size: 256
    notes:
      - &published The published figures are of ResNet-18 from scratch, on all of CelebA. Ours start from pretrained
        weights. For SupCon, which seeks no fairness, the same source gives an accuracy of 80.5 at a mean gap of 30.5.
      - Here the backbone is frozen, and a head with one hidden layer learns from 9,000 images of 98 px. So fscl is
        weaker than in its paper, and afr adds a linear correction to the head.
      - &label Attractive is a subjective label, which is used because its bias is strong. The editor has not learned to
        keep it, so an edit may change more than the group.
  full:
    backbones: [resnet18]
    methods:
      erm:
      jtt: {loss.weight: 2}
      afr:
      fscl:
      fscl-unnormalised: {method: fscl, terms.fscl.normalise: false}
      group-dro:
      prior:
      ckd:
      prior+cp: &pairing {terms.cp.weight: 1}
      cp+shift: *pairing
    edits:
      attractive:
        - {fit: {}, fit_on: celeba, split: train}
        - {fit: {}, fit_on: celeba, split: val, limit: 2000}
        - {fit: {}, fit_on: celeba, split: test, screen: {}}
    settings: {image_size: 128}
    notes: [*published, No weight was tuned at this scale., *label]
