_target_: visrec_torch.data.samples.make_sample
root: null
classes: null
kind: ${sample}
seed: 0
draw: 0
