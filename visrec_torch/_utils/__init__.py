"""Files, tensors, progress, processes and drawing: nothing here knows about vision."""
