description: FSCL+; a supervised contrastive loss whose negatives are of the anchor's own group, under a linear probe
head: {class_path: cfvision.methods.Probe}
terms:
  fscl: {class_path: cfvision.methods.FairContrastive}
for:
  frozen: {head: {hidden: 256}}
