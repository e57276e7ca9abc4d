"""Tasks as training sees them: spaces, simulators, adapters and workers."""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ppmarl.simulation.batched import BatchedEnv

__all__ = ["BatchedEnv"]


def __getattr__(name: str) -> Any:
    """On first use, so that a party with no simulator does not wait for their libraries."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.batched:{name}")
