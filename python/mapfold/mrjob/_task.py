"""One task of a job, in a process of its own: reads standard input, calls the job's code and writes standard output."""

import atexit
import contextlib
import faulthandler
import gc
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn, TypedDict
lazy import shutil
lazy import tempfile

from . import _reporter
from ._open_files import close_output_files
from ._readers import BATCH_BYTES, Group, GroupReader, JSONGroupReader, LineReader, group_lines
from ._reporter import InputSource, Reporter
from ._writers import ForwardingWriter, JSONTable, JSONWriter, LineStream, LineTable, StreamWriter, Writer, is_json
from .protocol import JSONProtocol
from .step import MRStep, Result, Role
lazy from ._commands import run_command, spool_lines

# The methods of `MRJob` through which mrjob runs a task. A task bypasses them unless the job overrides them.
HOOKS: dict[Role, tuple[str, str]] = {
    "mapper": ("run_mapper", "map_pairs"),
    "combiner": ("run_combiner", "combine_pairs"),
    "reducer": ("run_reducer", "reduce_pairs"),
}

# A table allocates many lists that are never garbage, so the collector runs less often than by default.
GC_THRESHOLD = 100_000


class TaskSpec(TypedDict):
    step_num: int
    role: Role
    # The value of `InputKind` in `src/jobs/stream/pipeline/spec.rs`.
    input_kind: str
    is_last_phase: bool
    job_arguments: list[str]
    file_names: dict[str, str]
    python_paths: list[str]
    random_seed: int


def is_customized(job: Any, step: MRStep, role: Role) -> bool:
    """Returns true if the lines of `role` pass through a command or a method that `job` overrides."""
    return bool(step[f"{role}_cmd"] or step[f"{role}_pre_filter"]) or any(map(job._overrides_method, HOOKS[role]))


def _write_raw_line(line: bytes, writer: Writer, validates_json: bool) -> None:
    """Writes a line of `job.stdout`, which is a record. The engine relies on a JSON writer's lines being valid."""
    if validates_json:
        JSONProtocol().read(line)
    writer.write_line(line)


class RoleRun:
    """One run of a mapper, a combiner or a reducer, from `*_init` to `*_final`, on a new instance of the job."""

    def __init__(self, job_class: Callable[..., Any], spec: TaskSpec, role: Role, reporter: Reporter) -> None:
        self._role = role
        self._step_num = spec["step_num"]
        self._is_last_phase = spec["is_last_phase"]
        self._reporter = reporter
        sys.argv[1:] = [f"--step-num={self._step_num}", f"--{role}", *spec["job_arguments"]]
        self.job = job_class(sys.argv[1:])
        self.step: MRStep = self.job.steps()[self._step_num]
        self.read, self.write = self.job.pick_protocols(self._step_num, role)

    def _write_results(self, source: InputSource | None, results: Iterable[Result], writer: Writer) -> None:
        """Writes the results of `*_init`, then `results`, then those of `*_final`."""
        outer_source, self._reporter.source = self._reporter.source, None
        # The stream must not refer to the job, so that reference counting closes the job's files in a safe order.
        validates_json = is_json(self.write) and not self._is_last_phase
        self.job.stdout = stdout = LineStream(lambda line: _write_raw_line(line, writer, validates_json))
        if initialize := self.step[f"{self._role}_init"]:
            writer.write_results([initialize()])
        self._reporter.source = source
        writer.write_results(results)
        self._reporter.source = None
        if finalize := self.step[f"{self._role}_final"]:
            writer.write_results([finalize()])
        stdout.finish()
        self._reporter.source = outer_source

    def process_groups(self, reader: GroupReader, writer: Writer) -> None:
        self._write_results(reader, reader.call_reducer(self.step.get_function(self._role)), writer)

    def process_file(self, stream: io.BufferedReader, writer: Writer, is_decompressed: bool) -> None:
        """Calls `mapper_raw` with a copy of `stream`."""
        uri = os.environ["mapreduce_map_input_file"]  # noqa: SIM112
        path = os.path.join(tempfile.mkdtemp(), os.path.basename(uri))
        if is_decompressed and path.endswith((".gz", ".bz2")):
            path = path.rpartition(".")[0]
        with open(path, "wb") as file:
            shutil.copyfileobj(stream, file)
        self._write_results(None, (self.step["mapper_raw"](path, uri) for _ in [path]), writer)

    def process_stream(self, stream: Any, writer: Writer, is_split: bool = False) -> None:
        """Processes the lines of `stream`, which is a file with a descriptor."""
        if self.step[f"{self._role}_cmd"] or self.step[f"{self._role}_pre_filter"]:
            with run_command(self.step, self._role, stream) as output:
                self._process_lines(LineReader(output, is_split=False), writer)
        else:
            self._process_lines(LineReader(stream, is_split), writer)

    def _process_lines(self, reader: LineReader, writer: Writer) -> None:
        if self.step[f"{self._role}_cmd"]:
            for line in reader.read_lines():
                writer.write_line(line)
        elif any(map(self.job._overrides_method, HOOKS[self._role])):
            outer_source, self._reporter.source = self._reporter.source, reader
            self.job.stdin = (line + b"\n" for line in reader.read_lines())
            self.job.stdout = stdout = LineStream(writer.write_line)
            getattr(self.job, HOOKS[self._role][0])(self._step_num)
            stdout.finish()
            self._reporter.source = outer_source
        elif self._role == "mapper":
            self._write_results(reader, reader.call_mapper(self.step.get_function("mapper"), self.read), writer)
        else:
            self.process_groups(GroupReader(group_lines(reader.read_lines(), self.read), reader.get_progress), writer)


class Task:
    def __init__(self, job_class: Callable[..., Any], spec: TaskSpec, reporter: Reporter) -> None:
        self._job_class = job_class
        self._spec = spec
        self._reporter = reporter

    def _start_run(self, role: Role) -> RoleRun:
        return RoleRun(self._job_class, self._spec, role, self._reporter)

    def run(self, stdin: io.BufferedReader, stdout: io.BufferedWriter) -> None:
        run = self._start_run(self._spec["role"])
        output = _create_stream_writer(run.write, stdout)
        has_combiner = self._spec["role"] == "mapper" and run.step.has_role("combiner")
        writer = self._create_table(run, output) if has_combiner else output
        self._reporter.get_output_progress = writer.get_progress
        match self._spec["input_kind"]:
            case "file" | "decompressed_file" as kind:
                run.process_file(stdin, writer, is_decompressed=kind != "file")
            case "json_groups":
                reader = JSONGroupReader(stdin)
                run.process_groups(GroupReader(reader.read_groups(), reader.get_progress), writer)
            case _:
                run.process_stream(
                    stdin, writer, is_split=(self._spec["step_num"], self._spec["role"]) == (0, "mapper")
                )
        writer.flush()
        output.flush()
        # A command such as `head` leaves input unread.
        while stdin.read(BATCH_BYTES):
            pass

    def _create_table(self, mapper: RoleRun, output: Writer) -> Writer:
        """Returns a table for the output of `mapper`. Each time it is flushed, a new combiner writes to `output`."""
        job, step = mapper.job, mapper.step
        read, write = job.pick_protocols(self._spec["step_num"], "combiner")
        is_plain = not is_customized(job, step, "combiner")

        def combine_groups(groups: Iterator[Group]) -> None:
            self._start_run("combiner").process_groups(GroupReader(groups), output)

        def combine_lines(lines: Iterator[bytes]) -> None:
            combiner = self._start_run("combiner")
            writer = ForwardingWriter(combiner.write, output)
            if is_plain:
                combiner.process_groups(GroupReader(group_lines(lines, combiner.read)), writer)
                return
            with spool_lines(lines) as file:
                combiner.process_stream(file, writer)

        if is_plain and all(map(is_json, [mapper.write, read, write])) and not job.sort_values():
            is_key_order_visible = step["combiner_init"] or step["combiner_final"] or not step.has_role("reducer")
            return JSONTable(mapper.write, combine_groups, sorts_keys=bool(is_key_order_visible))
        return LineTable(mapper.write, combine_lines, sorts_values=bool(job.sort_values()))


def _create_stream_writer(write: Callable[[Any, Any], bytes], stream: io.BufferedWriter) -> Writer:
    return JSONWriter(write, stream) if is_json(write) else StreamWriter(write, stream)


def _redirect_standard_streams() -> tuple[io.BufferedReader[Any], io.BufferedWriter[Any]]:
    """Returns the record streams. Standard output then goes to standard error, so `print` cannot corrupt records."""
    streams = (
        io.BufferedReader(io.FileIO(os.dup(0)), BATCH_BYTES),
        io.BufferedWriter(io.FileIO(os.dup(1), "w"), BATCH_BYTES),
    )
    sys.stdin = open(os.devnull)  # noqa: SIM115
    os.dup2(sys.stdin.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr = open(2, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
    return streams


def _seed_random_generators(spec: TaskSpec) -> None:
    """Gives each task its own sequence, which is repeatable if the client's `random` module was seeded."""
    if random := sys.modules.get("random"):
        random.seed(spec["random_seed"] + int(os.environ["mapreduce_task_partition"]))  # noqa: SIM112
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed(random.getrandbits(32))


def run_task(load_job_class: Callable[[], Any], spec: TaskSpec) -> NoReturn:
    """Runs the task and exits the process."""
    status = 1
    reporter = _reporter.current = Reporter(spec["file_names"])
    try:
        stdin, stdout = _redirect_standard_streams()
        faulthandler.enable()
        gc.set_threshold(GC_THRESHOLD)
        sys.path[:0] = [os.getcwd(), *map(os.path.abspath, spec["python_paths"])]
        job_class = load_job_class()
        _seed_random_generators(spec)
        reporter.start_heartbeat()
        try:
            Task(job_class, spec, reporter).run(stdin, stdout)
        finally:
            gc.disable()
            atexit._run_exitfuncs()
            close_output_files(excluded_descriptors=[stdout.fileno()])
        # This runs the finalizers of the job's other objects.
        gc.collect()
        reporter.report_success()
        status = 0
    except BaseException as error:
        reporter.report_exception(error)
    finally:
        with contextlib.suppress(Exception):
            sys.stderr.flush()
        os._exit(status)
