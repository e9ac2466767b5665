"""Builds the API reference from the docstrings, into the folder that is named."""

import sys
import warnings
from pathlib import Path

import pdoc

import visrec_torch

PACKAGES = ("classifiers", "detection", "features", "kernels", "metrics", "predictions", "sklearn", "subspace")

# pdoc reads a module's dictionary, which lacks the names that are imported on first use.
vars(visrec_torch).update({name: getattr(visrec_torch, name) for name in visrec_torch.__all__})
warnings.filterwarnings("error", module="pdoc")  # it would leave a name out, and succeed
pdoc.render.configure(docformat="google", show_source=False)
pdoc.pdoc("visrec_torch", *(f"visrec_torch.{name}" for name in PACKAGES), output_directory=Path(sys.argv[1]))
