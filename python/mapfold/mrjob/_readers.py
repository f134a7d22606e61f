"""Decodes a task's input, a batch at a time. A reader derives its location from its iterators, so it is free."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, repeat
from operator import itemgetter, length_hint
from typing import Any

from .protocol import PairProtocol, TextValueProtocol, get_protocol
from .step import Pair, Result

BATCH_BYTES = 1 << 16
MAX_DESCRIPTION_LENGTH = 200

type ReadFunction = Callable[[bytes], Pair]
type Group = tuple[Any, Iterator[Any]]


def describe_value(kind: str, value: object) -> str:
    text = repr(value)
    return f"the {kind} {text[:MAX_DESCRIPTION_LENGTH]}{'...' * (len(text) > MAX_DESCRIPTION_LENGTH)}"


def _decode_text_lines(data: bytes) -> list[str]:
    try:
        lines = data.decode().split("\n")
    except UnicodeDecodeError:
        lines = list(map(TextValueProtocol()._loads, data.split(b"\n")))
    return [line.rstrip("\r") for line in lines] if b"\r" in data else lines


def _split_lines(data: bytes) -> list[bytes]:
    lines = data.split(b"\n")
    return [line.rstrip(b"\r") for line in lines] if b"\r" in data else lines


class LineReader:
    """Reads lines from `stream`. If `is_split`, they are the lines of a split, so their numbers locate them."""

    def __init__(self, stream: io.BufferedIOBase, is_split: bool) -> None:
        self._stream = stream
        self._is_split = is_split
        # The number of lines up to the end of the current batch, the batch, and its iterator.
        self._state: tuple[int, list[Any], Iterator[Any]] = (0, [], iter(()))

    def _read_batches[Line](self, split_lines: Callable[[bytes], list[Line]]) -> Iterator[Iterator[Line]]:
        while data := self._stream.read1(BATCH_BYTES):
            lines = split_lines((data + self._stream.readline()).removesuffix(b"\n"))
            self._state = (self._state[0] + len(lines), lines, iter(lines))
            yield self._state[2]

    def read_lines(self) -> Iterator[bytes]:
        return chain.from_iterable(self._read_batches(_split_lines))

    def read_pairs(self, read: ReadFunction) -> Iterator[Pair]:
        if type(get_protocol(read)) is TextValueProtocol:
            return zip(repeat(None), chain.from_iterable(self._read_batches(_decode_text_lines)))
        return (read(line) for line in self.read_lines())

    def call_mapper(self, mapper: Callable[..., Result], read: ReadFunction) -> Iterator[Result]:
        # Unlike `map`, a generator does not mistake a `StopIteration` from the job's code for the end of the input.
        return (mapper(key, value) for key, value in self.read_pairs(read))

    def get_progress(self) -> int:
        line_count, _, iterator = self._state
        return line_count - length_hint(iterator)

    def get_location(self) -> int | str | None:
        line_count, lines, iterator = self._state
        unread_count = length_hint(iterator)
        if unread_count == len(lines):
            return None
        if self._is_split:
            return line_count - unread_count
        line = lines[-unread_count - 1]
        return describe_value("line", line.decode(errors="replace") if isinstance(line, bytes) else line)


def group_pairs(pairs: Iterable[Pair]) -> Iterator[Group]:
    """Groups consecutive pairs whose keys are equal."""
    return ((key, map(itemgetter(1), group)) for key, group in groupby(pairs, itemgetter(0)))


def group_lines(lines: Iterable[bytes], read: ReadFunction) -> Iterator[Group]:
    """Groups sorted lines: by the encoded key if the protocol is known to have one, or else by the decoded key."""
    protocol = get_protocol(read)
    if not isinstance(protocol, PairProtocol):
        return group_pairs(read(line) for line in lines)
    decode, groups = protocol._loads, groupby(map(bytes.partition, lines, repeat(b"\t")), itemgetter(0))
    return ((decode(key), (decode(value) for _, _, value in group)) for key, group in groups)


class JSONGroupReader:
    """Reads the batches of `src/jobs/stream/pipeline/json_groups.rs`."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        self._batch: list[Any] = []
        self._batch_count = 0
        self._iterators: list[Iterator[Any]] = []

    def _read_batch(self) -> None:
        self._batch = json.loads(self._stream.readline() or "[]")
        self._batch_count += 1

    def _read_last_group(self, values: Iterator[Any]) -> Iterator[Iterator[Any]]:
        """Yields `values`, and then the rest of their group, which it removes from the following batches."""
        yield values
        self._read_batch()
        while self._batch and self._batch[0]:
            self._iterators = [iter(self._batch[2])]
            del self._batch[1:3]
            yield self._iterators[0]
            if len(self._batch) > 1:
                return
            self._read_batch()

    def _read_batches(self) -> Iterator[Iterator[Group]]:
        self._read_batch()
        while batch := self._batch:
            self._iterators = [iter(values) for values in batch[2::2]]
            last_group = self._read_last_group(self._iterators[-1])
            yield zip(batch[1::2], [*self._iterators[:-1], chain.from_iterable(last_group)], strict=True)
            for _ in last_group:
                pass

    def read_groups(self) -> Iterator[Group]:
        return chain.from_iterable(self._read_batches())

    def get_progress(self) -> object:
        return self._batch_count, sum(map(length_hint, self._iterators))


class GroupReader:
    """Passes `groups` to a combiner or a reducer. `get_value_progress` changes whenever a value is consumed."""

    _NO_KEY = object()

    def __init__(self, groups: Iterable[Group], get_value_progress: Callable[[], object] = lambda: None) -> None:
        self._groups = groups
        self._get_value_progress = get_value_progress
        self._key: Any = self._NO_KEY

    def call_reducer(self, reducer: Callable[..., Result]) -> Iterator[Result]:
        for key, values in self._groups:
            self._key = key
            yield reducer(key, values)

    def get_progress(self) -> object:
        return id(self._key), self._get_value_progress()

    def get_location(self) -> str | None:
        return None if self._key is self._NO_KEY else describe_value("key", self._key)
