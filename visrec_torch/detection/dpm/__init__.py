"""Deformable part models, or DPM (Felzenszwalb et al. 2010).

`model` scores windows on a `feature_pyramid`, and `detector` turns them into boxes. `config` has the settings of
`training`, which is the latent SVM: `mining` finds its examples, and `component` fits their weights.
"""
