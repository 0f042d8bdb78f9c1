"""The bytes around a side file's parts, which make it valid msgpack or a valid pickle.

In a pickle, each part is a bytes object that is pushed and popped, and the index follows STOP.
So `pickle.load` sees only the records, while prep reads only the parts and unpickles nothing.
"""

from collections.abc import Iterable
from typing import Any, TypeVar

import msgpack
import xxhash

SIGNATURE = "corpus-prep side file"
VERSION = 2
MAX_HEADER_BYTES = 1 << 20

_SIGNED = b"\x84" + msgpack.packb("signature") + msgpack.packb(SIGNATURE)
_PROTOCOL = b"\x80\x03"
_HEADER_OFFSET = {"msgpack": 0, "pickle": 7}  # The protocol, then BINBYTES and its length.

Stored = TypeVar("Stored")


class MalformedError(Exception):
    """The error for bytes that are not what prep wrote."""


def pack(value: object) -> bytes:
    # File names need not be valid Unicode.
    return bytes(msgpack.packb(value, unicode_errors="surrogateescape"))


def unpack(data: bytes | memoryview) -> Any:
    return msgpack.unpackb(data, unicode_errors="surrogateescape")


def from_map(cls: type[Stored], data: dict[str, Any], **given: Any) -> Stored:
    """Make a dataclass or named tuple of a map's values, but for the fields that are `given`.

    Arrays become tuples, other keys are ignored, and a field that the map lacks has its default.
    `msgspec.convert` does this too, but importing it would slow a cache hit by 7%.
    """
    for name in cls.__annotations__:
        if name in data and name not in given:
            value = data[name]
            given[name] = tuple(value) if type(value) is list else value
    return cls(**given)


def checksum(data: bytes | memoryview) -> int:
    return xxhash.xxh3_64_intdigest(data)


def seal(fields: dict[str, Any]) -> bytes:
    """Pack a map whose last eight bytes are the checksum of all before them."""
    body = pack(fields | {"checksum": bytes(8)})[:-8]
    return body + xxhash.xxh3_64_digest(body)


def unseal(data: bytes) -> Any:
    if xxhash.xxh3_64_digest(data[:-8]) != data[-8:]:
        raise MalformedError
    return unpack(data)


def head(format: str, pipeline: dict[str, Any]) -> bytes:
    sealed = seal({"signature": SIGNATURE, "version": VERSION, "pipeline": pipeline})
    return _wrap_head(format, sealed)


def read_head(format: str, data: bytes) -> tuple[dict[str, Any], int]:
    """Return the header with which `data` begins, and where the first block starts."""
    # Skipping allocates nothing, whatever lengths a damaged header claims.
    unpacker = msgpack.Unpacker()
    unpacker.feed(data[_HEADER_OFFSET[format] :])
    try:
        unpacker.skip()
    except (ValueError, msgpack.UnpackException):
        raise MalformedError from None
    sealed = data[_HEADER_OFFSET[format] :][: unpacker.tell()]
    if not data.startswith(wrapped := _wrap_head(format, sealed)):
        raise MalformedError
    return unseal(sealed), len(wrapped)


def frame(format: str, payload: bytes, records: Iterable[tuple[Any, ...]]) -> bytes:
    if format == "msgpack":
        return payload
    import pickle

    # Protocol 3 numbers its memo explicitly. Later ones count it, and then go wrong if spliced.
    appends = pickle.dumps(list(records), 3).removeprefix(_PROTOCOL + b"]q\x00")[:-1]
    return _hidden(payload) + appends


def payload_of(format: str, frame: bytes) -> memoryview:
    view = memoryview(frame)
    return view if format == "msgpack" else view[5 : 5 + int.from_bytes(frame[1:5], "little")]


def stop(format: str) -> bytes:
    """Return what stands between the last block and the index."""
    return b"." if format == "pickle" else b""


def trailer(format: str, index_size: int) -> bytes:
    return pack([index_size.to_bytes(8, "little"), format[:1], SIGNATURE])


TRAILER_BYTES = len(trailer("msgpack", 0))


def read_trailer(data: bytes) -> tuple[str, int] | None:
    """Return the format and the index's size, if these last bytes of a file are a trailer."""
    index_size = int.from_bytes(data[3:11], "little")
    formats = (name for name in _HEADER_OFFSET if data == trailer(name, index_size))
    return next(((name, index_size) for name in formats), None)


def signed_format(data: bytes) -> str | None:
    """Name the format if a file begins as a side file does, as far as it goes."""
    if _SIGNED.startswith(data[: len(_SIGNED)]):
        return "msgpack"
    if (_PROTOCOL + b"B").startswith(data[:3]) and _SIGNED.startswith(data[7:][: len(_SIGNED)]):
        return "pickle"
    return None


def _wrap_head(format: str, sealed: bytes) -> bytes:
    return sealed if format == "msgpack" else _PROTOCOL + _hidden(sealed) + b"]"


def _hidden(data: bytes) -> bytes:
    return b"B" + len(data).to_bytes(4, "little") + data + b"0"
