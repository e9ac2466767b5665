# @package _global_
# What the experiments on faces share.
sample: faces
real_command: python train.py experiment=${name} data=lfw
metric: error
# In a folder, a person is a sub-folder, FERET's number or what precedes a final "_0001".
subject: '^([^/]+)/|^(\d{5})(?=_\d{6}|[a-z]{2}\d{3})|^(.+)_\d+\.\w+$'
