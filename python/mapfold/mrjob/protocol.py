"""Protocols, which convert between a line of bytes, without its newline, and a key and a value.

A custom protocol is any object with the methods `read(line)` and `write(key, value)`.
"""

import io
import json
from typing import Any
lazy import ast
lazy import pickle

from ._json import encode_json


class _Codec:
    """Converts one value to bytes that contain no tab or newline, and back.

    The methods have mrjob's names, because subclasses in scripts override them.
    """

    def _dumps(self, value: Any) -> bytes:
        raise NotImplementedError

    def _loads(self, data: bytes) -> Any:
        raise NotImplementedError


class PairProtocol(_Codec):
    """The base class of the protocols whose line is an encoded key, a tab and an encoded value."""

    def encode_key(self, key: Any) -> bytes:
        return self._dumps(key)

    def read(self, line: bytes) -> tuple[Any, Any]:
        key, tab, value = line.partition(b"\t")
        if not tab:
            raise ValueError(f"{type(self).__name__} expects a tab between the key and the value")
        return self._loads(key), self._loads(value)

    def write(self, key: Any, value: Any) -> bytes:
        return self.encode_key(key) + b"\t" + self._dumps(value)


class ValueProtocol(_Codec):
    """The base class of the protocols whose line is an encoded value. The key is discarded, and is read as None."""

    def read(self, line: bytes) -> tuple[Any, Any]:
        return None, self._loads(line)

    def write(self, key: Any, value: Any) -> bytes:
        return self._dumps(value)


class _UnescapedPairProtocol(_Codec):
    """A line is the key and the value, separated by a tab. None is omitted, along with the tab."""

    def write(self, key: Any, value: Any) -> bytes:
        return b"\t".join([self._dumps(field) for field in (key, value) if field is not None])


class _JSONCodec(_Codec):
    def _dumps(self, value: Any) -> bytes:
        return encode_json(value).encode()

    def _loads(self, data: bytes) -> Any:
        return json.loads(data.decode())


class _PickleCodec(_Codec):
    PICKLE_VERSION = 4

    def _dumps(self, value: Any) -> bytes:
        return pickle.dumps(value, self.PICKLE_VERSION).decode("latin-1").encode("unicode_escape")

    def _loads(self, data: bytes) -> Any:
        return pickle.loads(data.decode("unicode_escape").encode("latin-1"))


class _ReprCodec(_Codec):
    def _dumps(self, value: Any) -> bytes:
        return repr(value).encode()

    def _loads(self, data: bytes) -> Any:
        return ast.literal_eval(data.decode())


class _TextCodec(_Codec):
    def _dumps(self, value: Any) -> bytes:
        if not isinstance(value, str):
            raise TypeError(f"{type(self).__name__} writes str, not {type(value).__name__}")
        return value.encode()

    def _loads(self, data: bytes) -> Any:
        try:
            return data.decode()
        except UnicodeDecodeError:
            return data.decode("latin-1")


class _BytesCodec(_Codec):
    def _dumps(self, value: Any) -> bytes:
        if not isinstance(value, bytes | bytearray):
            raise TypeError(f"{type(self).__name__} writes bytes, not {type(value).__name__}")
        return bytes(value)

    def _loads(self, data: bytes) -> Any:
        return data


class JSONProtocol(_JSONCodec, PairProtocol):
    """The key and the value as JSON. This is the default between steps and for output."""


class JSONValueProtocol(_JSONCodec, ValueProtocol):
    """The value as JSON."""


class PickleProtocol(_PickleCodec, PairProtocol):
    """The key and the value as escaped pickles. Reading a pickle can run code, so read only data that you trust."""

    def encode_key(self, key: Any) -> bytes:
        if type(key) in (str, int, bytes) or type(self)._dumps is not _PickleCodec._dumps:
            return self._dumps(key)
        # With memoization, the encodings of equal keys would depend on the identity of their elements.
        pickler = pickle.Pickler(buffer := io.BytesIO(), self.PICKLE_VERSION)
        pickler.fast = True
        pickler.dump(key)
        return buffer.getvalue().decode("latin-1").encode("unicode_escape")


class PickleValueProtocol(_PickleCodec, ValueProtocol):
    """The value as an escaped pickle."""


class ReprProtocol(_ReprCodec, PairProtocol):
    """The key and the value as Python literals."""


class ReprValueProtocol(_ReprCodec, ValueProtocol):
    """The value as a Python literal."""


class TextProtocol(_TextCodec, _UnescapedPairProtocol):
    """The key and the value as UTF-8. A line that is not UTF-8 is read as Latin-1, and one with no tab has no value."""

    def read(self, line: bytes) -> tuple[Any, Any]:
        key, tab, value = self._loads(line).partition("\t")
        return key, value if tab else None


class TextValueProtocol(_TextCodec, ValueProtocol):
    """The value as UTF-8. A line that is not UTF-8 is read as Latin-1. This is the default for input."""


class BytesProtocol(_BytesCodec, _UnescapedPairProtocol):
    """The key and the value as they are. A line with no tab has no value."""

    def read(self, line: bytes) -> tuple[Any, Any]:
        key, tab, value = line.partition(b"\t")
        return key, value if tab else None


class BytesValueProtocol(_BytesCodec, ValueProtocol):
    """The value as it is."""


RawProtocol = TextProtocol
RawValueProtocol = TextValueProtocol

# mrjob has a variant for each JSON library. Here they all use the standard library.
StandardJSONProtocol = SimpleJSONProtocol = RapidJSONProtocol = UltraJSONProtocol = JSONProtocol
StandardJSONValueProtocol = SimpleJSONValueProtocol = JSONValueProtocol
RapidJSONValueProtocol = UltraJSONValueProtocol = JSONValueProtocol


def get_protocol(method: object) -> Any:
    """Returns the built-in protocol whose bound `method` this is, or None for a custom one, which may be a subclass."""
    owner = getattr(method, "__self__", None)
    return owner if type(owner).__module__ == __name__ else None
