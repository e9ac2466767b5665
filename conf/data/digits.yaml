# scikit-learn's digits, or MNIST's IDX files
_target_: visrec_torch.data.digits.read_digits
root: null
classes: null
