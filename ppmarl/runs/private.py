"""What a sweep or an audit keeps from those who get its results: a task's arguments and data."""

import hmac
import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ppmarl import randomness
from ppmarl.errors import RunFolderError
from ppmarl.storage import write_atomically


def with_public_arguments(settings: Mapping[str, Any], public: Collection[str]) -> dict[str, Any]:
    if "env_args" not in settings:
        return dict(settings)
    return {**settings, "env_args": {k: x for k, x in settings["env_args"].items() if k in public}}


class PrivateFolder:
    """`private/` inside a folder of results. Only its owner can read it."""

    def __init__(self, results: Path) -> None:
        self._path = results / "private"

    def holds(self, name: str) -> bool:
        return (self._path / name).exists()

    def read(self, name: str) -> Any:
        try:
            return json.loads((self._path / name).read_bytes())
        except (OSError, ValueError) as error:
            raise RunFolderError(
                f"cannot read {self._path / name}, which says what the results beside it were "
                f"made with: {error}; choose another --out"
            ) from error

    def write(self, name: str, content: Any) -> None:
        self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(self._path / name, json.dumps(content).encode(), private=True)

    def pseudonym(self, value: Any) -> str:
        """The same for the same value in this folder. Without the key, it confirms no guess."""
        if not self.holds("key"):
            self.write("key", randomness.secret().hex())
        text = json.dumps(value, sort_keys=True, default=str)
        return hmac.digest(self.read("key").encode(), text.encode(), "sha256")[:6].hex()
