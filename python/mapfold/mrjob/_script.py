"""What a job does as a command-line program: its streams, messages, signals and exit status."""

import codecs
import io
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn
lazy import bz2
lazy import gzip
lazy import threading

from .._errors import Error, UsageError
from .parse import Counters
from .step import Pair, Role


class _Terminated(BaseException):
    """The process has received the signal `args[0]`."""


def _raise_terminated(signal_number: int, _: object) -> NoReturn:
    raise _Terminated(signal_number)


def _exit_by_signal(signal_number: int) -> None:
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)


def run_script(execute: Callable[[], None]) -> None:
    """Calls `execute`. A failure prints its message and exits, and a signal exits after the cleanup."""
    # An interactive interpreter, such as a notebook's kernel, must survive an interrupt.
    is_script = threading.current_thread() is threading.main_thread() and not hasattr(sys, "ps1")
    signal_numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if is_script and signal.getsignal(n) == signal.SIG_DFL]
    for signal_number in signal_numbers:
        signal.signal(signal_number, _raise_terminated)
    try:
        execute()
    except Error as error:
        print(f"mapfold: {error}", file=sys.stderr)
        raise SystemExit(2 if isinstance(error, UsageError) else 1) from None
    except BrokenPipeError:
        # The pipe's read end is closed. Redirect standard output so that the flush at exit does not fail.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        if not is_script:
            raise
        _exit_by_signal(signal.SIGINT)
    except _Terminated as termination:
        _exit_by_signal(termination.args[0])
    finally:
        for signal_number in signal_numbers:
            signal.signal(signal_number, signal.SIG_DFL)


def write_chunks(chunks: Iterable[bytes], stream: Any) -> None:
    """Writes `chunks` to `stream`, which may be a text stream, as a notebook's are, and flushes it."""
    for chunk in codecs.iterdecode(chunks, "utf-8", "replace") if isinstance(stream, io.TextIOBase) else chunks:
        stream.write(chunk)
    stream.flush()


def _escape_text(text: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def format_counters(steps: list[Counters]) -> str:
    """Formats the counters of each step that has any, as Hadoop does."""
    lines = []
    for counters in filter(None, steps):
        lines.append(f"Counters: {sum(map(len, counters.values()))}\n")
        for group, totals in sorted(counters.items()):
            lines.append(f"\t{_escape_text(group)}\n")
            lines += (f"\t\t{_escape_text(name)}={total}\n" for name, total in sorted(totals.items()))
    return "".join(lines)


def _read_lines(job: Any) -> Iterator[bytes]:
    for path in job.options.args or ["-"]:
        if path == "-":
            yield from job.stdin
            continue
        open_file: Any = gzip.open if path.endswith(".gz") else bz2.open if path.endswith(".bz2") else open
        with open_file(path, "rb") as file:
            yield from file


def run_role(job: Any, step_num: int, role: Role, process_pairs: Callable[..., Iterable[Pair]]) -> None:
    """Decodes the job's input, passes it through `process_pairs`, and encodes the result to the job's output."""
    read, write = job.pick_protocols(step_num, role)
    if role == "mapper" and job.steps()[step_num]["mapper_raw"]:
        pairs = ((path, path) for path in job.options.args)
    else:
        pairs = (read(line.rstrip(b"\r\n")) for line in _read_lines(job))
    write_chunks((write(key, value) + b"\n" for key, value in process_pairs(pairs, step_num)), job.stdout)
