"""A sweep's stored results, and whether they still stand."""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import ppmarl
from ppmarl.errors import RunFolderError
from ppmarl.runs.fingerprint import DATA, RELEASE, Fingerprint, changes
from ppmarl.runs.private import PrivateFolder, with_public_arguments
from ppmarl.runs.tasks import EnvSource, name_of
from ppmarl.storage import read_outline, write_atomically

FORMAT, _FINGERPRINTS_FORMAT = 2, 1
Summary = dict[str, Any]
FINGERPRINTS = "fingerprints"


class Outcome(NamedTuple):
    summary: Summary
    public_arguments: Sequence[str]
    private_scores: Sequence[str]
    checksum: int | None


class Results:
    """A run goes by its folder's name, and its result lies beside that folder."""

    def __init__(self, out: Path, runs: Mapping[str, tuple[EnvSource, Mapping[str, Any]]]) -> None:
        self._out, self._private = out, PrivateFolder(out)
        self._asked = json.loads(json.dumps(runs, default=_as_text))

    def _fingerprints(self) -> dict[str, Fingerprint]:
        if not self._private.holds(FINGERPRINTS):
            return {}
        if (stored := self._private.read(FINGERPRINTS))["format"] != _FINGERPRINTS_FORMAT:
            raise RunFolderError(f"{self._out} was made by a later release of ppmarl")
        return dict(stored["runs"])

    def read(self, now: Mapping[str, Fingerprint], derived: Collection[str]) -> dict[str, Summary]:
        """The finished runs. It refuses if any that has begun would mislead beside a new one."""
        made, done, foreign = self._fingerprints(), {}, False
        for name, asked in self._asked.items():
            path, folder = self._out / f"{name}.json", self._out / name
            if path.exists():
                stored, done[name] = self._result(path)
                if stored != asked and name not in derived:
                    raise RunFolderError(f"{path} is the result of {stored}; choose another --out")
            elif not folder.exists():
                continue
            then = made.get(name) or _left_by_0_3(folder)
            if changed := changes(then, now[name]):
                raise RunFolderError(
                    f"{changed[0]} has changed since {folder} was made; choose another --out"
                )
            foreign |= then.get(RELEASE) != ppmarl.__version__
        if foreign and len(done) < len(self._asked):
            raise RunFolderError(
                f"{self._out} holds runs of another release of ppmarl, which new runs would not "
                "match; ask only for those that are finished, or choose another --out"
            )
        return done

    def _result(self, path: Path) -> tuple[Any, Summary]:
        try:
            result = json.loads(path.read_bytes())
            if result["format"] not in (1, FORMAT):
                raise ValueError(f"format {result['format']}")
            if result.get("abridged"):
                result = self._private.read(path.name)
            return result["asked"], result["summary"]
        except (ValueError, KeyError, TypeError) as error:
            raise RunFolderError(f"{path} is not a sweep's result: {error!r}") from error

    def begin(self, now: Mapping[str, Fingerprint]) -> None:
        runs = self._fingerprints() | dict(now)
        self._private.write(FINGERPRINTS, {"format": _FINGERPRINTS_FORMAT, "runs": runs})

    def write(self, name: str, outcome: Outcome) -> None:
        env, settings = self._asked[name]
        whole = {"asked": [env, settings], "summary": outcome.summary}
        shared = {
            "asked": [env, with_public_arguments(settings, outcome.public_arguments)],
            "summary": {
                k: x for k, x in outcome.summary.items() if k not in outcome.private_scores
            },
        }
        if shared != whole:
            self._private.write(f"{name}.json", whole)
        result = {"format": FORMAT, **shared, "abridged": shared != whole}
        write_atomically(self._out / f"{name}.json", json.dumps(result).encode())


def _as_text(value: Any) -> str:
    """A function's own text holds its address, which differs in the next process."""
    return name_of(value) if callable(value) else str(value)


def _left_by_0_3(folder: Path) -> Fingerprint:
    """It kept no fingerprints, nor did 0.2.0, but a world's checkpoint knows its trace."""
    for path in folder.glob("world/checkpoint-*.safetensors"):
        state = read_outline(path)
        return {DATA: state.get("checksum", state.get("trace"))}
    return {}
