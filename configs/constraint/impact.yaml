description: Disparate impact; the smallest ratio of positive rates (two classes)
class_path: cfvision.methods.DisparateImpact
