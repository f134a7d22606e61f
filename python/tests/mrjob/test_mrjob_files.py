"""Files that a job's own code opens."""

import atexit
import gzip

import pytest

from mapfold.mrjob import MRJob


@pytest.mark.parametrize("open_file", [open, gzip.open])
def test_a_file_that_is_left_open_is_complete(run_job, tmp_path, open_file):
    class Job(MRJob):
        def mapper_init(self):
            self.cycle = self
            self.file = open_file(tmp_path / "mapper", "at")
            atexit.register(self.file.write, "exit\n")

        def mapper(self, _, line):
            self.file.write(f"{line}\n")
            yield line, 1

        def combiner_init(self):
            self.file = open_file(tmp_path / "combiner", "at")

        def combiner(self, key, _):
            self.file.write(f"{key}\n")
            yield key, 1

    run_job(Job, stdin=[b"a", b"b"])
    for name, expected in [("mapper", "a\nb\nexit\n"), ("combiner", "a\nb\n")]:
        with open_file(tmp_path / name, "rt") as file:
            assert file.read() == expected


def test_each_task_has_its_own_view_of_the_files_of_the_client(run_job, tmp_path):
    for name in ("a.txt", "b.txt", "lookup.txt"):
        (tmp_path / name).write_text("text")
    with open("lookup.txt") as lookup, open("log.txt", "w") as log:

        class Job(MRJob):
            LOG = log

            def mapper(self, _, line):
                self.LOG.write("task\n")
                yield lookup.read(), 1

        log.write("client\n")
        assert run_job(Job, "a.txt", "b.txt") == [("text", 1)] * 2
        assert lookup.read() == "text"
    assert (tmp_path / "log.txt").read_text() == "client\ntask\ntask\n"
