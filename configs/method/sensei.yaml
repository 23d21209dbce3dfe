description: SenSeI; retrain a trained model's head to ignore the directions in which groups differ
terms:
  sensei: {class_path: cfvision.methods.SenSeI}
teacher: {initialise: true}
backbone: {frozen: true}
