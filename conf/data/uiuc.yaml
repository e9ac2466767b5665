# The UIUC cars
_target_: visrec_torch.data.public_scenes.read_uiuc
root: null
classes: null
