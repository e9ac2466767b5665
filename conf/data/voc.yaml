# Boxes in Pascal VOC's XML; VOC2007 is downloaded where no root is given
_target_: visrec_torch.data.annotations.read_voc
root: null
classes: null
