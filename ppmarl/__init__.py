"""Privacy-preserving federated multi-agent reinforcement learning.

Public names load on first use, so that `import ppmarl` does not wait for torch.
"""

import pkgutil
import sys
from typing import TYPE_CHECKING, Any

from ppmarl.errors import PpmarlError

if TYPE_CHECKING:
    from ppmarl import envs, robust, schemes
    from ppmarl.comparison.arms import compare
    from ppmarl.runs.evaluation import evaluate
    from ppmarl.runs.export import export
    from ppmarl.runs.policy import Policy, load_policy
    from ppmarl.runs.recorder import Recorder
    from ppmarl.runs.training import Run, train

if sys.platform == "win32":  # Workers, locks and federations need fork, flock and process groups.
    raise ImportError("ppmarl runs on Linux and macOS; on Windows, install it under WSL 2")

__version__ = "0.3.0"
__all__ = [
    "Policy",
    "PpmarlError",
    "Recorder",
    "Run",
    "compare",
    "envs",
    "evaluate",
    "export",
    "load_policy",
    "robust",
    "schemes",
    "train",
]
_HOMES = {
    "Policy": "ppmarl.runs.policy:Policy",
    "Recorder": "ppmarl.runs.recorder:Recorder",
    "Run": "ppmarl.runs.training:Run",
    "compare": "ppmarl.comparison.arms:compare",
    "envs": "ppmarl.envs:",
    "evaluate": "ppmarl.runs.evaluation:evaluate",
    "export": "ppmarl.runs.export:export",
    "load_policy": "ppmarl.runs.policy:load_policy",
    "robust": "ppmarl.robust:",
    "schemes": "ppmarl.schemes:",
    "train": "ppmarl.runs.training:train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ppmarl' has no attribute {name!r}")
    return pkgutil.resolve_name(_HOMES[name])
