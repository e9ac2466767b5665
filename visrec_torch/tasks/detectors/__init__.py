"""What the tasks of all detectors share: the split, validation and evaluation."""
