# The COIL-100 objects, downloaded where no root is given
_target_: visrec_torch.data.public.read_coil100
root: null
classes: null
