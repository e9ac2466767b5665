# The LFW faces by gender, downloaded where no root is given
_target_: visrec_torch.data.public.read_lfw
root: null
classes: null
crop: [0.356, 0.284, 0.644, 0.732]  # the face: (89, 71, 161, 183) of 250 × 250
