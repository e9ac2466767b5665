# Images in a sub-folder for each class
_target_: visrec_torch.data.folder.read_folder
root: null
classes: null
crop: null  # [left, top, right, bottom], as fractions
subject: ${oc.select:subject,null}  # a regular expression that captures who or what an image shows
