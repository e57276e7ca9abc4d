"""Tuned settings, as TOML tables. Each applies `when` its facts hold, and a later table wins."""

import functools
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

FITTED = "fitted to the task"


class Sourced(dict[str, Any]):
    """Settings that remember where each came from. `|` keeps that, as it keeps the values."""

    def __init__(self, settings: Mapping[str, Any], source: str = FITTED) -> None:
        super().__init__(settings)
        self.sources: dict[str, str] = dict.fromkeys(settings, source)
        self.sources |= getattr(settings, "sources", {})

    def __or__(self, other: Mapping[str, Any]) -> "Sourced":  # type: ignore[override]
        merged, changes = Sourced(self), Sourced(other).sources
        merged.update(other)
        merged.sources |= {
            key: source
            for key, source in changes.items()
            if source != FITTED or key not in self or self[key] != other[key]
        }
        return merged

    def __ror__(self, other: Mapping[str, Any]) -> "Sourced":  # type: ignore[override]
        return Sourced(other) | self

    __ior__ = __or__  # type: ignore[assignment]


@functools.cache
def _tables(path: str) -> dict[str, dict[str, Any]]:
    return tomllib.loads(files("ppmarl").joinpath(path).read_text("utf-8"))


def presets(path: str, **facts: Any) -> Sourced:
    """From the file at `path` in the package. `when` may list several values of a fact."""
    chosen = Sourced({})
    for name, table in _tables(path).items():
        when = table.get("when", {})
        if all(facts[x] in (due if isinstance(due, list) else [due]) for x, due in when.items()):
            settings = {key: x for key, x in table.items() if key != "when"}
            chosen |= Sourced(settings, f"{path} [{name}]")
    return chosen
