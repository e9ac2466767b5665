# A generated sample, which is the default
_target_: visrec_torch.data.samples.make_sample
root: null
classes: null
kind: ${oc.select:sample,scenes}  # the experiment's, where there is one
seed: 0
draw: 0
