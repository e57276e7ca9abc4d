"""The files that a path stands for: itself, what it decompresses to, or a zip archive's members."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from ppmarl.errors import TaskError

DAMAGE = (EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, RuntimeError)
"""What a broken archive raises, beside OSError. zipfile's RuntimeError asks for a password."""
_LARGEST_UNPACKED = 1 << 30
_OPENERS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


class File(NamedTuple):
    name: str
    suffix: str
    source: Path | bytes

    def read(self, size: int = -1) -> bytes:
        source = self.source
        with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as stream:
            return stream.read(size)


def files_in(path: Path) -> Iterator[File]:
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = [x for x in archive.infolist() if not x.is_dir() and not _hidden(x.filename)]
            _check_size(sum(member.file_size for member in members))
            for member in members:
                name = member.filename
                yield File(f"{path}/{name}", PurePath(name).suffix.lower(), archive.read(member))
    elif suffix in _OPENERS:
        with _OPENERS[suffix](path) as stream:
            _check_size(len(data := stream.read(_LARGEST_UNPACKED + 1)))
        yield File(str(path), PurePath(path.stem).suffix.lower(), data)
    else:
        yield File(str(path), suffix, path)


def _hidden(name: str) -> bool:
    """As are the .DS_Store and ._NAME that macOS adds to an archive."""
    return PurePath(name).name.startswith(".")


def _check_size(size: int) -> None:
    if size > _LARGEST_UNPACKED:
        raise TaskError("it unpacks to over 1 GiB, which would be held in memory; unpack it first")
