# @package _global_
# What the experiments on faces share.
sample: faces
real_command: python train.py experiment=${name} data=lfw
metric: error
# In a folder, a person is a sub-folder, FERET's number or what precedes a final "_0001".
subject: faces
