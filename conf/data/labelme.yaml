# Rectangles and polygons in LabelMe's JSON
_target_: visrec_torch.data.formats.labelme.read_labelme
root: null
classes: null
subject: null  # a regular expression that captures, from its path, who or what an image shows
