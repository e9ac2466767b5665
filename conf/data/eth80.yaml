# The ETH-80 objects, downloaded where no root is given
_target_: visrec_torch.data.public.read_eth80
root: null
classes: null
all_views: false
