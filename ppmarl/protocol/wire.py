"""Frames: a message with its version, checksum, addresses, key id, round and sequence number."""

import functools
import operator
import struct
import zlib
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from msgspec import Struct, msgpack

from ppmarl.errors import PeerError
from ppmarl.protocol.messages import MESSAGES, Message

Shape = TypeVar("Shape")
VERSION = 4
LARGEST_FRAME = 1 << 30
_HEADER = struct.Struct("<4sHI")
_MAGIC = b"PPMA"
_DTYPES = ("|b1", "|u1", "<i8", "<f4", "<f8")

Kinds = tuple[type[Message], ...]


class Frame(Struct, frozen=True, array_like=True):
    sender: str
    recipient: str
    key_id: bytes
    round_id: int
    sequence: int
    """How many frames this sender has sent this recipient before."""
    message: Message


class Envelope(NamedTuple):
    """What a driver carries. `kind` is for its accounts only."""

    sender: str
    recipient: str
    kind: str
    data: bytes
    frame: Frame | None = None
    """In place of `data`, between the world and an agent in one process."""


class _Tag(Struct, array_like=True):
    kind: str


class _Outline(Struct, array_like=True):
    sender: msgspec.Raw
    recipient: msgspec.Raw
    key_id: msgspec.Raw
    round_id: msgspec.Raw
    sequence: msgspec.Raw
    message: _Tag


def _pack_array(array: Any) -> Any:
    little = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return little.dtype.str, little.shape, little.tobytes()


def _unpack_array(kind: Any, packed: Any) -> Any:
    dtype, shape, data = packed
    if dtype not in _DTYPES:
        raise ValueError(f"arrays of {dtype!r} are not allowed")
    array = np.frombuffer(data, dtype).reshape(shape).copy()
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError("an array holds NaN or infinity")
    return array


_ENCODER = msgpack.Encoder(enc_hook=_pack_array)
_OUTLINE_DECODER = msgpack.Decoder(_Outline)


def write_frame(frame: Frame) -> bytes:
    body = _ENCODER.encode(frame)
    return _HEADER.pack(_MAGIC, VERSION, zlib.crc32(body)) + body


@functools.cache
def _decoder(kinds: Kinds) -> "msgpack.Decoder[Any]":
    fields = [("message", functools.reduce(operator.or_, kinds))]
    frame = msgspec.defstruct("Frame", fields, bases=(Frame,))
    return msgpack.Decoder(frame, dec_hook=_unpack_array)


def read_frame(sender: str, data: bytes, kinds: Kinds = MESSAGES) -> Frame:
    """A message of any kind but these is malformed."""
    frame: Frame = _read(sender, data, _decoder(kinds))
    return frame


def kind_of(sender: str, data: bytes) -> str:
    """The name of a frame's message, for a driver's accounts, without unpacking it."""
    return _read(sender, data, _OUTLINE_DECODER).message.kind


def _read(sender: str, data: bytes, decoder: "msgpack.Decoder[Shape]") -> Shape:
    if not _HEADER.size < len(data) <= LARGEST_FRAME:
        fault = "oversized" if len(data) > LARGEST_FRAME else "empty or truncated"
        raise PeerError(sender, f"it is {fault}, at {len(data)} bytes")
    magic, version, checksum = _HEADER.unpack_from(data)
    if magic != _MAGIC:
        raise PeerError(sender, "it is not a ppmarl frame")
    if version != VERSION:
        raise PeerError(sender, f"it has protocol version {version}, and this party {VERSION}")
    body = memoryview(data)[_HEADER.size :]
    if zlib.crc32(body) != checksum:
        raise PeerError(sender, "its checksum is wrong, so it is corrupted or truncated")
    try:
        return decoder.decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise PeerError(sender, f"it is malformed: {error}") from error
