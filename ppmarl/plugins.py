"""Tables of built-in names, which installed packages extend through entry points."""

from collections.abc import Mapping
from importlib.metadata import entry_points


def with_plug_ins(built_in: Mapping[str, str], group: str) -> dict[str, str]:
    """Name -> `module:attribute`, importing nothing. A plug-in never replaces a built-in."""
    found = {entry.name: entry.value for entry in entry_points(group=group)}
    return {**built_in} | {name: found[name] for name in sorted(found.keys() - built_in.keys())}
