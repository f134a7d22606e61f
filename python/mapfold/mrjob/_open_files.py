"""Gives the files of a worker, which is forked and skips the interpreter's shutdown, the behaviour of a new process."""

import contextlib
import fcntl
import gc
import io
import os
import stat
import sys
import threading
from collections.abc import Container, Iterable
from typing import Any

_DESCRIPTOR_DIRECTORY = "/proc/self/fd"
_BUFFERED_TYPES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
# The C base class of all streams. The abstract `io.IOBase` is slower to test against.
_STREAM_TYPE = io.IOBase.__mro__[1]

# The streams that the client had open for writing when it forked.
_inherited_streams: list[Any] = []


def _select_output_streams(objects: Iterable[Any]) -> list[Any]:
    """Returns the open streams among `objects` that write to regular files, each before those that it may wrap."""
    streams = []
    for stream in [item for item in objects if issubclass(type(item), _STREAM_TYPE)]:
        # A stream may be closed, detached or in memory.
        with contextlib.suppress(Exception):
            if stream.writable() and stream.fileno() > 2 and stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
                streams.append(stream)
    layers: dict[type, int] = {io.TextIOWrapper: 0, io.BufferedWriter: 2, io.BufferedRandom: 2, io.FileIO: 3}
    return sorted(streams, key=lambda stream: layers.get(type(stream), 1))


def flush_before_fork(job_class: type) -> list[Any]:
    """Flushes the files that `job_class` may write, so that no worker repeats their buffers. Returns their streams."""
    if threading.active_count() == 1:
        objects = gc.get_objects()
    else:
        # Another thread may fill or lock the buffer of its own file before the fork, so only the job's files are used.
        owners = [*job_class.__mro__, sys.modules.get(job_class.__module__, job_class)]
        objects = [value for owner in owners for value in list(vars(owner).values())]
    streams = [stream for stream in _select_output_streams(objects) if isinstance(stream, _BUFFERED_TYPES)]
    for stream in streams:
        stream.flush()
    return streams


def inherit_files(streams: list[Any]) -> dict[int, int]:
    """Registers the result of `flush_before_fork`. Returns the offset of each readable regular file by descriptor."""
    _inherited_streams[:] = streams
    offsets = {}
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            is_readable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY
            if descriptor > 2 and is_readable and stat.S_ISREG(os.fstat(descriptor).st_mode):
                offsets[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return offsets


def reopen_files(offsets: dict[int, int]) -> None:
    """Gives each descriptor in `offsets` a private file offset. A fork shares it with all other workers."""
    for descriptor, offset in offsets.items():
        with contextlib.suppress(OSError):
            flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
            reopened = os.open(f"{_DESCRIPTOR_DIRECTORY}/{descriptor}", flags)
            os.lseek(reopened, offset, os.SEEK_SET)
            os.dup2(reopened, descriptor, os.get_inheritable(descriptor))
            os.close(reopened)


def close_output_files(excluded_descriptors: Container[int]) -> None:
    """Closes the files that the task has left open, and flushes the inherited ones.

    The garbage collector is no substitute: in a reference cycle it closes a descriptor before the buffer above it.
    """
    for stream in _inherited_streams:
        # The task may have closed or detached it.
        with contextlib.suppress(ValueError):
            stream.flush()
    for stream in _select_output_streams(gc.get_objects()):
        if not stream.closed and stream.fileno() not in excluded_descriptors:
            stream.close()
