_target_: visrec_torch.data.vectors.read_digits
root: null
classes: null
