"""From a config to a trained model, its metrics and its report."""

import sys
from pathlib import Path

CONFIG_PACKAGE = "visrec_torch.conf"

# A checkout has `conf` beside the package, and its scripts import that package whatever is installed.
_PACKAGE = Path(__file__).parents[1]
if not (_PACKAGE / "conf").is_dir():
    sys.modules["visrec_torch"].__path__.append(str(_PACKAGE.parent))
