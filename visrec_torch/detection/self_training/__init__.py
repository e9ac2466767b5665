"""A detector that learns from a fixed camera's frames, with labels that it makes itself (Roth et al. 2005)."""
