# Boxes in Pascal VOC's XML; VOC2007 is downloaded where no root is given
_target_: visrec_torch.data.formats.voc.read_voc
root: null
classes: null
subject: null  # a regular expression that captures, from its path, who or what an image shows
