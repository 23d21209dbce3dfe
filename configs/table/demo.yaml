description: Learn an editor on drawn portraits, then compare ERM, CP and CKD on its pairs
data: [portraits]
edits:
  portraits: [{fit: {steps: 1000, width: 16}, size: 32}]
methods:
  erm:
  cp: {terms.cp.weight: 3}  # At its usual 30, this short a run ends far from its optimum, in another place for each seed.
  ckd:
settings: {data.samples: 3000, epochs: 4, batch_size: 32, backbone.widths: [12, 24, 48, 64]}
columns: [accuracy, balanced_accuracy, cd, deo, rfp]
