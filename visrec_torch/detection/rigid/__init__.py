"""Sliding-window detectors with rigid templates: Dalal and Triggs's HOG, Haar components and boosted stumps."""
