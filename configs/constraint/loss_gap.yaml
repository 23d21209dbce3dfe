description: The largest gap in mean loss between groups
class_path: cfvision.methods.Gap
statistic: loss
