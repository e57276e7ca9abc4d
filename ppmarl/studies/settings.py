"""From keywords to a study's frozen settings."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct

from ppmarl.config import convert_settings
from ppmarl.errors import ConfigError

Count = Annotated[int, Meta(ge=1)]
Natural = Annotated[int, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, le=1)]
S = TypeVar("S", bound=Struct)


def make_settings(kind: type[S], given: Mapping[str, Any]) -> S:
    for key in given.keys() - set(kind.__struct_fields__):
        known = ", ".join(kind.__struct_fields__)
        raise ConfigError(f"unknown setting {key!r}; choose from {known}")
    plain = {key: x.tolist() if hasattr(x, "tolist") else x for key, x in given.items()}
    return convert_settings(kind, plain, given)
