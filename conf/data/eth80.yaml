_target_: visrec_torch.data.public.read_eth80
root: null
classes: null
all_views: false
