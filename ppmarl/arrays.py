"""Array types shared by every layer."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
State = dict[str, Any]
"""What a checkpoint holds: nested dicts whose leaves are arrays or JSON values."""
