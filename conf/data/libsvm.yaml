# Vectors in LIBSVM's text
_target_: visrec_torch.data.formats.libsvm.read_libsvm
root: null
classes: null
test: null  # the default is <root>.t, where that exists
