"""From the description in an older model file to today's.

A migration sees JSON alone, and no class, so it goes on working whatever is renamed later. To rename a stored class's
argument, raise `FORMAT_VERSION` and add a step that renames it in the nodes with that id. A new argument with a default
needs none.
"""

from collections.abc import Callable
from typing import Any

from visrec_torch.storage.ids import BUILT_IN, PLUGIN

FORMAT_VERSION = 3
Node = dict[str, Any]

# All that formats 1 and 2 knew. Any other name in such a file is a plugin's, even if we have a class of that name now.
_CLASSES_BEFORE_IDS = """
    Affine Backbone Bag Bank BoostedTemplate BoxFinder Chain ChiSquared ColourHistogram Components Concatenate
    DenseSIFT Detector DifferenceOfGaussians DistanceKernel Frame Gaussians HOG Haar HarrisAffine ImageClassifier
    Intersection Jet Kernel KernelMachines Kondor LBP Laplacian Linear LinearMachines LinearTemplate LocalFeatures
    LocalLevels Mirror NearestNeighbour Normalise OneVsRest PartDetector PartModel Polynomial QuadraticTemplate RBF
    RadialNetwork Rescale Resize RobustPCA SIFT SIFTDescriptor SIFTMoments SVM Sequential SetGaussians Sets Sigmoid
    Stumps TexturedHOG Thumbnail Tournament VectorClassifier Vectors Vote Wallraven WeakCounts WeakGeometry Words
""".split()  # noqa: SIM905


def _give_id(module: Node, path: str) -> Node:
    """Before format 3, a module had its class's name, and its tensors lay under the path of arguments down to it."""
    name = module.pop("module")
    return module | {"id": (BUILT_IN if name in _CLASSES_BEFORE_IDS else PLUGIN) + name, "state": path}


# By the version that each step leads to. Version 2 only added to the metadata.
STEPS: dict[int, Callable[[Node, str], Node]] = {3: _give_id}


def migrate(description: Any, version: int) -> Any:
    """A description of this format version, in today's."""
    for target, step in sorted(STEPS.items()):
        if version < target:
            description = _each_module(description, step)
    return description


def _each_module(node: Any, step: Callable[[Node, str], Node], path: str = "") -> Any:
    if isinstance(node, list):
        return [_each_module(item, step, f"{path}{number}.") for number, item in enumerate(node)]
    if not isinstance(node, dict) or "tensor" in node:
        return node
    if "dict" in node:
        return {"dict": [[key, _each_module(item, step, f"{path}{key}.")] for key, item in node["dict"]]}
    if "children" in node:
        return step(node | {"children": _each_module(node["children"], step, path)}, path)
    arguments = {name: _each_module(item, step, f"{path}{name}.") for name, item in node.get("arguments", {}).items()}
    return step(node | {"arguments": arguments}, path)
