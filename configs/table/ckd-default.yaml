description: CKD's default and its authors' three settings, on three data sets; judge them by the validation split
data:
  portraits: {epochs: 4}
  cifar10b: {data.subsample: {train: 8000, val: 3000, test: 1000}, epochs: 5, optimizer.lr: 3.0e-3}
  wavy-hair: {data: {name: celeba, target: Wavy_Hair, subsample: {train: 8000, test: 1000}}, image_size: 32, epochs: 4}
backbones: [small-cnn]
methods:
  erm:
  shuffled logits:
    {method: ckd, sampler.class_path: cfvision.data.Shuffled, terms: {ckd: {weight: 10, match: logits}, cp: {weight: 10}}}
  as on LFW:
    {method: ckd, sampler.class_path: cfvision.data.Balanced, terms: {ckd: {weight: 10, match: logits}, cp: {weight: 30}}}
  as on CIFAR-10B:
    {method: ckd, sampler.class_path: cfvision.data.Balanced, terms: {ckd: {weight: 100, match: logits}, cp: {weight: 100}}}
  as on CelebA:
    {method: ckd, sampler.class_path: cfvision.data.Balanced, terms: {ckd: {weight: 1000, match: feature_map}, cp: {weight: 7}}}
columns: [accuracy, balanced_accuracy, deo, cd]
edits:
  wavy-hair:
    - {fit: {}, fit_on: celeba, split: train}
    - {fit: {}, fit_on: celeba, split: val, limit: 1500}
    - {fit: {}, fit_on: celeba, split: test, limit: 200}
