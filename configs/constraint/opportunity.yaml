description: Equal opportunity; the largest gap in the true positive rate
class_path: cfvision.methods.Gap
statistic: opportunity
