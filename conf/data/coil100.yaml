_target_: visrec_torch.data.public.read_coil100
root: null
classes: null
