"""Deformable part models (Felzenszwalb et al. 2010)."""
