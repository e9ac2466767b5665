# Boxes in YOLO's text files
_target_: visrec_torch.data.formats.yolo.read_yolo
root: null
classes: null
subject: null  # a regular expression that captures, from its path, who or what an image shows
