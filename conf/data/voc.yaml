_target_: visrec_torch.data.annotations.read_voc
root: null
classes: null
