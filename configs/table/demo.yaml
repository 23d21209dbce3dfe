description: Learn an editor on drawn portraits, then compare four methods on its pairs
data: [portraits]
edits:
  portraits: [{fit: {}}]
methods: [erm, cp, ckd, balanced+cp]
columns: [accuracy, balanced_accuracy, cd, deo, rfp]
