"""Work-arounds for upstream packages, each with its reason.

Importing this module applies them. It must be imported before ``mmaction.models``.
"""

import sys
import types
import warnings
from pathlib import Path
from typing import Any, NoReturn

from sact_mm.errors import UserError

# The OpenMMLab packages date from 2023, and newer torch and setuptools warn of what they use.
for _message in ("pkg_resources is deprecated", r".*torch\.jit\.\w+` is deprecated", ".*`TorchScript` support"):
    warnings.filterwarnings("ignore", message=_message)
warnings.filterwarnings("ignore", category=FutureWarning, module=r"(mmengine|mmcv|mmaction|mmpretrain)\.")
warnings.filterwarnings("ignore", category=SyntaxWarning, module=r".*(mmengine|mmcv|mmaction|mmpretrain)")

# The toolboxes install desktop OpenCV, which needs system libraries that bare servers lack.
try:
    import cv2  # noqa: F401
except ImportError as _error:
    raise UserError(
        f"OpenCV does not load ({_error}). On Debian or Ubuntu, run: apt-get install libgl1 libglib2.0-0"
    ) from _error

import mmaction.registry
import mmaction.utils.dependency
import mmpretrain.utils.dependency
from mmengine.config.utils import MODULE2PACKAGE
from mmengine.registry import Registry

# Their multimodal models fail to import beside a current `transformers`.
mmaction.utils.dependency.WITH_MULTIMODAL = False
mmpretrain.utils.dependency.WITH_MULTIMODAL = False


def _missing_drn(*args: Any, **kwargs: Any) -> NoReturn:
    raise ImportError("The mmaction2 wheel does not ship DRN. Install MMAction2 from source to use it.")


# The mmaction2 wheel imports a module that it does not ship.
if not (Path(mmaction.__file__).parent / "models/localizers/drn/drn.py").exists():
    _drn = types.ModuleType("mmaction.models.localizers.drn.drn")
    vars(_drn)["DRN"] = _missing_drn
    sys.modules[_drn.__name__] = _drn

# `_base_ = ['sact_mm::...']` works only for packages that MMEngine lists. It stamps the base with
# the scope `sact_mm`, which then needs registries: empty children of MMAction2's.
MODULE2PACKAGE["sact_mm"] = "sact_mm"
for _parent in vars(mmaction.registry).values():
    if isinstance(_parent, Registry) and _parent.scope == "mmaction":
        Registry(_parent.name, parent=_parent, scope="sact_mm", locations=_parent._locations)
