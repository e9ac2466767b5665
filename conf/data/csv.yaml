# A table of files and labels, or of files, boxes and labels
_target_: visrec_torch.data.formats.table.read_csv
root: null
classes: null
crop: null  # [left, top, right, bottom], as fractions
label: null  # the column of labels, where its header does not tell
subject: ${oc.select:subject,null}  # a column, or a regular expression that captures who or what an image shows
