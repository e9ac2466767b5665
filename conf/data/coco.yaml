# Boxes in COCO's JSON
_target_: visrec_torch.data.formats.coco.read_coco
root: null
classes: null
subject: null  # a regular expression that captures, from its path, who or what an image shows
