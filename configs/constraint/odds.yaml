description: Equalized odds; the largest gap in the rate of a prediction within a class (DEO)
class_path: cfvision.methods.Gap
statistic: odds
