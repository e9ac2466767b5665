# The INRIA person crops and scenes
_target_: visrec_torch.data.public_scenes.read_inria
root: null
classes: null
