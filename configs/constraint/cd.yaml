description: Counterfactual disparity; the share of pairs whose prediction changes (needs pairs)
class_path: cfvision.methods.SoftCD
