"""The command line, options, files, counters and the hooks for tests."""

import io
import os
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from mapfold.mrjob import MRJob, MRStep, jobconf_from_env, protocol
from mapfold.mrjob.parse import parse_mr_job_stderr
from mapfold.mrjob.util import to_lines

SCRIPT_DIRECTORY = Path(__file__).parent / "scripts"
MANUAL = Path(__file__).parents[3] / "docs/mrjob.md"

WORD_COUNT = """
def mapper(self, _, line):
    for word in line.split():
        yield word, 1

def reducer(self, word, counts):
    self.increment_counter("words", "distinct")
    yield word, sum(counts)
"""


def test_examples_of_the_manual(monkeypatch):
    """A `python` block that begins with `# NAME` is saved. A `shell` block is run, and must print what it shows."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    command_count = 0
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", MANUAL.read_text(), re.MULTILINE | re.DOTALL):
        if language == "python":
            Path(text.splitlines()[0].removeprefix("# ")).write_text(text)
            continue
        for example in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            command, _, expected = example.partition("\n")
            actual = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            assert re.fullmatch(re.escape(expected).replace("…", ".*"), actual.stdout, re.DOTALL), actual.stdout
            command_count += 1
    assert command_count >= 5


def test_output_goes_to_standard_output_or_a_directory(run_script):
    result = run_script(WORD_COUNT, stdin="b a\nb")
    assert (result.stdout, result.stderr) == ('"a"\t1\n"b"\t2\n', "Counters: 1\n\twords\n\t\tdistinct=2\n")
    assert run_script(WORD_COUNT, "--no-cat-output", stdin="a").stdout == ""
    assert run_script(WORD_COUNT, "-o", "both", "--cat-output", stdin="a").stdout == '"a"\t1\n'
    result = run_script(WORD_COUNT, "-q", "--output-dir", "deep/out", stdin="a")
    assert (result.stdout, result.stderr, Path("deep/out/part-00000").read_text()) == ("", "", '"a"\t1\n')


def test_closed_pipe_is_not_an_error(write_script):
    command = write_script("def mapper(self, _, line): return enumerate(range(200_000))")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as client:
        client.stdin.write(b"a\n")
        client.stdin.close()
        assert client.stdout.readline() == b"0\t0\n"
        client.stdout.close()
        assert (client.stderr.read(), client.wait()) == (b"", 0)


def test_print_does_not_corrupt_records_or_counters(run_script):
    methods = """
    def mapper(self, _, line):
        print("debug", line)
        os.system("echo from a child")
        sys.stderr.write("reporter:counter:g,raw,2\\n")
        print("no newline", end="", flush=True)
        self.increment_counter("g", "x" * 100)
        self.stdout.write(b"raw record\\n")
        yield line, 1
    """
    result = run_script(methods, stdin="a")
    assert result.stdout == 'raw record\n"a"\t1\n'
    assert result.stderr == f"debug a\nfrom a child\nno newline\nCounters: 2\n\tg\n\t\traw=2\n\t\t{'x' * 100}=1\n"


def test_one_role_runs_alone(run_script):
    assert run_script(WORD_COUNT, "--mapper", stdin="b a").stdout == '"b"\t1\n"a"\t1\n'
    result = run_script(WORD_COUNT, "--reducer", "--step-num=0", stdin='"a"\t1\n"a"\t2\n')
    assert (result.stdout, result.stderr) == ('"a"\t3\n', "reporter:counter:words,distinct,1\n")


@pytest.mark.parametrize("options", [[], ["--python-bin", f"{sys.executable} -I -S"]])
def test_tasks_receive_options_and_files(options):
    """With `-I -S` the interpreter has nothing installed, like one on a cluster node."""
    Path("names.txt").write_text("p1 tea\np2 rice\n")
    arguments = shlex.split("--products names.txt --exclude p2 --minutes -5 9 --up --cmdenv CURRENCY=EUR -r local")
    command = [sys.executable, "-B", SCRIPT_DIRECTORY / "lookup_join.py", *arguments, *options]
    orders = "u1,3,p1,2.50\nu2,4,p2,1\nu3,10,p1,1\n"
    assert subprocess.check_output(command, input=orders, text=True) == "u1\tTEA\t2.5 EUR\tlocal\n"


def test_files_with_one_name_archives_and_properties(run_job):
    class Job(MRJob):
        JOBCONF = {"a.class": True, "a.option": "class", "a.step": "class"}
        ARCHIVES = [str(Path.cwd() / "data.zip#data")]

        def configure_args(self):
            super().configure_args()
            self.add_file_arg("--table", action="append")
            self.add_passthru_arg("--memory", type=int)

        def steps(self):
            return [MRStep(mapper_init=self.describe_task, jobconf={"a.step": 3})]

        def describe_task(self):
            yield "tables", [Path(path).read_text() for path in [*self.options.table, "data/c.txt"]]
            yield "properties", [jobconf_from_env(f"a.{name}", "unset") for name in ("class", "option", "step", "x")]
            yield "memory", self.options.memory

    for name in "ab":
        os.mkdir(name)
        Path(name, "table.txt").write_text(name)
    with zipfile.ZipFile("data.zip", "w") as archive:
        archive.writestr("c.txt", "c")
    arguments = shlex.split("--table a/table.txt --table b/table.txt -D a.option=option -D a.step=option --memory 7")
    expected = {"tables": ["a", "b", "c"], "properties": ["true", "option", "3", "unset"], "memory": 7}
    assert dict(run_job(Job, *arguments)) == expected


def test_runner_returns_counters_by_step():
    class Job(MRJob):
        def steps(self):
            return [MRStep(self.count_record, self.count_record), MRStep(lambda *_: None), MRStep(self.count_record)]

        def count_record(self, key, _):
            self.increment_counter("a,b", "records")
            print("seen")
            yield key, 1

    job = Job(["--no-conf", "-"]).sandbox(stdin=io.BytesIO(b"x\ny\n"))
    with job.make_runner() as runner:
        runner.run()
        assert runner.counters() == [{"a;b": {"records": 3}}, {}, {}]
        assert os.path.isdir(runner.get_output_dir())
    assert job.stderr.getvalue() == b"seen\n" * 3


def test_class_without_a_file_runs_with_text_streams():
    """This is the situation of a notebook."""
    program = """if True:
        import contextlib, io
        from mapfold.mrjob import MRJob
        suffix = "!"
        class Job(MRJob):
            def mapper(self, _, line):
                print("王芳")
                yield line + suffix, 1
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
            Job(["a.txt"]).run_job()
        assert (out.getvalue(), err.getvalue()) == ('"a!"\\t1\\n', "王芳\\n")
    """
    Path("a.txt").write_text("a")
    assert subprocess.run([sys.executable, "-W", "error", "-"], input=program.encode()).returncode == 0


def test_sandbox_runs_one_role_in_this_process():
    class Job(MRJob):
        def mapper(self, _, line):
            self.increment_counter("g", "lines")
            self.set_status(f"at: {line}")
            yield line, 1

        def reducer_final(self):
            yield "end", 0

    job = Job([]).sandbox(stdin=[b"a\n", b"b\r\n"])
    job.run_mapper()
    assert job.stdout.getvalue() == b'"a"\t1\n"b"\t1\n'
    expected = {"counters": {"g": {"lines": 2}}, "statuses": ["at: a", "at: b"], "other": []}
    assert parse_mr_job_stderr(job.stderr.getvalue()) == expected
    assert list(job.reduce_pairs([("a", 1), ("a", 2)])) == [("a", 1), ("a", 2), ("end", 0)]


@pytest.mark.parametrize(
    ("name", "pair", "line"),
    [
        ("JSONProtocol", (["é", None], {"a": 1.5}), b'["\\u00e9", null]\t{"a": 1.5}'),
        ("JSONValueProtocol", (None, "\t"), b'"\\t"'),
        ("ReprProtocol", ((1, "é"), {b"\n"}), "(1, 'é')\t{b'\\n'}".encode()),
        ("ReprValueProtocol", (None, set()), b"set()"),
        ("PickleProtocol", (9, 10), b"\\x80\\x04K\\t.\t\\x80\\x04K\\n."),
        ("PickleValueProtocol", (None, 1), b"\\x80\\x04K\\x01."),
        ("RawProtocol", ("é", "b\tc"), "é\tb\tc".encode()),
        ("TextProtocol", ("a", None), b"a"),
        ("RawValueProtocol", (None, "a\tb"), b"a\tb"),
        ("BytesProtocol", (b"\xff", b""), b"\xff\t"),
        ("BytesValueProtocol", (None, b"\xff"), b"\xff"),
    ],
)
def test_protocol_round_trip(name, pair, line):
    instance = getattr(protocol, name)()
    assert (instance.write(*pair), instance.read(line)) == (line, pair)


@pytest.mark.parametrize("base", [protocol.JSONProtocol, protocol.PickleProtocol, protocol.ReprProtocol])
def test_a_protocol_subclass_overrides_dumps_and_loads(run_job, base):
    class SetProtocol(base):
        def _dumps(self, value):
            return b"<" + super()._dumps(sorted(value))

        def _loads(self, data):
            return set(super()._loads(data[1:]))

    class Job(MRJob):
        INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = SetProtocol

        def mapper(self, _, line):
            yield {"key"}, {line}

        def reducer(self, key, values):
            yield key, set.union(*values)

    assert run_job(Job, stdin=[b"a", b"b"]) == [({"key"}, {"a", "b"})]


def test_to_lines_joins_chunks_within_a_file():
    assert list(to_lines([b"a", b"b", b"\nc\nd", b"", b"e"])) == [b"ab\n", b"c\n", b"d", b"e"]
