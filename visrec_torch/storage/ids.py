"""The ids under which files name module classes. An id never changes, whatever its class is called or where it lies.

Ours are "visrec/NAME". A user's are "plugin/MODULE.CLASS", so that the two never meet.
"""

import hashlib
import inspect
from collections.abc import Callable
from functools import partial
from typing import overload

from torch import nn

from visrec_torch import classifiers, detection, features, kernels, subspace
from visrec_torch.errors import InputError

ModuleClass = type[nn.Module]
BUILT_IN, PLUGIN = "visrec/", "plugin/"
_classes: dict[str, ModuleClass] = {
    "visrec/SVM": classifiers.SVM,
    "visrec/Affine": classifiers.Affine,
    "visrec/Gaussians": classifiers.Gaussians,
    "visrec/ImageClassifier": classifiers.ImageClassifier,
    "visrec/KernelMachines": classifiers.KernelMachines,
    "visrec/LinearMachines": classifiers.LinearMachines,
    "visrec/NearestNeighbour": classifiers.NearestNeighbour,
    "visrec/OneVsRest": classifiers.OneVsRest,
    "visrec/RadialNetwork": classifiers.RadialNetwork,
    "visrec/Stumps": classifiers.Stumps,
    "visrec/Tournament": classifiers.Tournament,
    "visrec/VectorClassifier": classifiers.VectorClassifier,
    "visrec/Vote": classifiers.OneVsOne,
    "visrec/WeakGeometry": classifiers.WeakGeometry,
    "visrec/Bank": detection.Bank,
    "visrec/BoostedTemplate": detection.BoostedTemplate,
    "visrec/Components": detection.Components,
    "visrec/Detector": detection.Detector,
    "visrec/LinearTemplate": detection.LinearTemplate,
    "visrec/PartDetector": detection.PartDetector,
    "visrec/PartModel": detection.PartModel,
    "visrec/PretrainedDetector": detection.PretrainedDetector,
    "visrec/DetectionHead": detection.DetectionHead,
    "visrec/QuadraticTemplate": detection.QuadraticTemplate,
    "visrec/HOG": features.HOG,
    "visrec/LBP": features.LBP,
    "visrec/SIFT": features.SIFT,
    "visrec/Backbone": features.Backbone,
    "visrec/Bag": features.Bag,
    "visrec/Chain": features.Chain,
    "visrec/ColourHistogram": features.ColourHistogram,
    "visrec/Concatenate": features.Concatenate,
    "visrec/DenseSIFT": features.DenseSIFT,
    "visrec/DifferenceOfGaussians": features.DifferenceOfGaussians,
    "visrec/Frame": features.Frame,
    "visrec/Haar": features.Haar,
    "visrec/HarrisAffine": features.HarrisAffine,
    "visrec/Jet": features.Jet,
    "visrec/LocalFeatures": features.LocalFeatures,
    "visrec/LocalLevels": features.LocalLevels,
    "visrec/Mirror": features.Mirror,
    "visrec/NetworkMap": features.NetworkMap,
    "visrec/Normalise": features.Normalise,
    "visrec/Rescale": features.Rescale,
    "visrec/Resize": features.Resize,
    "visrec/SIFTDescriptor": features.SIFTDescriptor,
    "visrec/SIFTMoments": features.SIFTMoments,
    "visrec/SetGaussians": features.SetGaussians,
    "visrec/Sets": features.Sets,
    "visrec/TexturedHOG": features.TexturedHOG,
    "visrec/Thumbnail": features.Thumbnail,
    "visrec/Vectors": features.Vectors,
    "visrec/WeakCounts": features.WeakCounts,
    "visrec/Words": features.Codebook,
    "visrec/RBF": kernels.RBF,
    "visrec/ChiSquared": kernels.ChiSquared,
    "visrec/DistanceKernel": kernels.DistanceKernel,
    "visrec/Intersection": kernels.Intersection,
    "visrec/Kernel": kernels.Kernel,
    "visrec/Kondor": kernels.Kondor,
    "visrec/Laplacian": kernels.Laplacian,
    "visrec/Linear": kernels.Linear,
    "visrec/Polynomial": kernels.Polynomial,
    "visrec/Sigmoid": kernels.Sigmoid,
    "visrec/Wallraven": kernels.Wallraven,
    "visrec/RobustPCA": subspace.RobustPCA,
    "visrec/Sequential": nn.Sequential,
}
_ids = {module_class: stored_id for stored_id, module_class in _classes.items()}


@overload
def register[Class: ModuleClass](module_class: Class, *, name: str | None = None) -> Class: ...


@overload
def register[Class: ModuleClass](*, name: str) -> Callable[[Class], Class]: ...


def register(module_class: ModuleClass | None = None, *, name: str | None = None) -> object:
    """Let a module of your own be saved and loaded. Use it as a decorator.

    It must keep each argument of its constructor as an attribute of the same name. Arguments may be numbers, strings,
    tensors, registered modules, and lists or dicts of those.

    Args:
        module_class: a subclass of `nn.Module`.
        name: what files call it. The default is its Python module and class, as in "my_parts.Scale". Give the old one
            after you have renamed the class.

    Example:
        >>> import torch, visrec_torch
        >>> @visrec_torch.register
        ... class Scale(torch.nn.Module):
        ...     def __init__(self, factor):
        ...         super().__init__()
        ...         self.factor = factor
        >>> visrec_torch.save(Scale(3), "scale.safetensors")
        >>> visrec_torch.load("scale.safetensors").factor
        3
    """
    if module_class is None:
        return partial(register, name=name)
    stored_id = PLUGIN + (name or f"{module_class.__module__}.{module_class.__name__}")
    _classes[stored_id] = module_class  # a notebook's cell that is run again replaces its class
    _ids.setdefault(module_class, stored_id)
    return module_class


def id_of(module_class: ModuleClass) -> str:
    if module_class not in _ids:
        name = module_class.__name__
        raise InputError(f"Cannot save a {name}. Decorate a module of your own with @visrec_torch.register.")
    return _ids[module_class]


def source_digest(module_class: ModuleClass) -> str | None:
    """Of a class's own lines, by which it is known again after its file has been renamed."""
    try:
        return hashlib.sha256(inspect.getsource(module_class).encode()).hexdigest()[:16]
    except (OSError, TypeError):  # it was typed at a prompt
        return None


def class_with_id(stored_id: str, digest: str | None) -> ModuleClass:
    """The registered class that a file names. Nothing is imported, so a file chooses no code."""
    if stored_id in _classes:
        return _classes[stored_id]
    if not stored_id.startswith(PLUGIN):
        raise InputError(f"it needs the module {stored_id}, which this version lacks. Upgrade visrec_torch.")
    name = stored_id.removeprefix(PLUGIN)
    namesakes = {
        key.removeprefix(PLUGIN): module_class
        for key, module_class in _classes.items()
        if key.startswith(PLUGIN) and module_class.__name__ == name.rpartition(".")[2]
    }
    same_source = {key: other for key, other in namesakes.items() if digest and source_digest(other) == digest}
    candidates = same_source or {key: other for key, other in namesakes.items() if _may_be_the_same(name, key)}
    if len(set(candidates.values())) == 1:
        return candidates.popitem()[1]
    if candidates:
        raise InputError(f"it needs a module named {name!r}, which may be {' or '.join(candidates)}. Import only one.")
    advice = f" If {min(namesakes)} is that one, decorate it with @register(name={name!r})." if namesakes else ""
    raise InputError(f"it needs a module named {name!r}. Import it, or begin with visrec --plugin FILE.{advice}")


def _may_be_the_same(stored: str, registered: str) -> bool:
    """Format 1 stored no Python module, and a script or a notebook has none to tell by. A file may join a package."""
    stored_file, registered_file = (name.rpartition(".")[0].rpartition(".")[2] for name in (stored, registered))
    return stored_file in ("", "__main__", registered_file) or registered_file == "__main__"
