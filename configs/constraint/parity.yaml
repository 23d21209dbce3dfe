description: Demographic parity; the largest gap in the rate of a prediction
class_path: cfvision.methods.Gap
statistic: parity
