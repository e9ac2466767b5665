# Boxes in COCO's JSON
_target_: visrec_torch.data.annotations.read_coco
root: null
classes: null
