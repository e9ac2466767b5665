"""Optimisers that know nothing of images: the dual and primal SVM solvers, and k-means."""
