# Boxes in YOLO's text files
_target_: visrec_torch.data.annotations.read_yolo
root: null
classes: null
