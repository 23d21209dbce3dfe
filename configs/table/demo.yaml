description: ERM, CP and CKD on drawn portraits
data: [portraits]
methods: [erm, cp, ckd]
columns: [accuracy, balanced_accuracy, cd, deo, rfp]
