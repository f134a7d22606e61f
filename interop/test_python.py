"""The Python package on a real Spark cluster."""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import servers

SCRIPT = """
import sys, warnings, duckdb, mapfold

cluster = dict(cluster=sys.argv[1], cluster_conf={"spark.cores.max": 2}, staging="staging")
names = duckdb.sql("select 'k' || range as k, 'name' || range % 2 as name from range(50)")
rows = mapfold.read("a.csv", skip_bad=True, split_size="16K", **cluster)
# The imported rows, the input of `words` and its result are three kinds of temporary file.
counts = rows.join(names, on="k", where="v > 0", select="name").words().sort("word desc")
with warnings.catch_warnings(record=True) as notes:
    capsule = counts.__arrow_c_stream__()

    class Result:
        def __arrow_c_stream__(self, requested_schema=None):
            return capsule

    mapfold.read(Result()).write("out.csv")
print(open("out.csv").read().split(), [str(note.message) for note in notes])
try:
    mapfold.read("a.csv").group(aggregate="sum(v)").write("total.csv", **cluster)
except mapfold.DataError as error:
    print(error.path, error.line)
"""

INTERRUPTED_SCRIPT = """
import glob, os, signal, sys, threading, time, mapfold

def interrupt_after_staging():
    while not glob.glob("staging/*/*", include_hidden=True):
        time.sleep(0.01)
    time.sleep(1)  # Spark is then starting, which takes several seconds.
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt_after_staging, daemon=True).start()
try:
    mapfold.read("a.csv").group(group_by="k", aggregate="count()").write(
        "out.csv", cluster=sys.argv[1], staging="staging"
    )
except KeyboardInterrupt:
    print("cancelled")
"""


def run_script(script, binary, spark, directory):
    """Returns the output of `script`, which must leave no temporary files."""
    shutil.copytree(
        Path(__file__).parent.parent / "python/mapfold", directory / "mapfold", ignore=shutil.ignore_patterns("*.so")
    )
    (directory / "mapfold/_native.abi3.so").symlink_to(binary.parent / "libmapfold_python.so")
    with TemporaryDirectory() as temp_directory:
        environment = spark.env | {"MAPFOLD_BINARY": str(binary), "TMPDIR": temp_directory}
        output = servers.run_command(sys.executable, "-c", script, spark.url, env=environment, cwd=directory).stdout
        assert list(Path(temp_directory).glob("*mapfold*")) == []
    return output


def test_ctrl_c_cancels_a_job_on_spark(binary, spark, tmp_path):
    (tmp_path / "a.csv").write_text("k,v\na,1\n")
    assert run_script(INTERRUPTED_SCRIPT, binary, spark, tmp_path) == "cancelled\n"
    assert list(tmp_path.glob("staging/*")) + list(tmp_path.glob("*out*")) == []


def test_a_chain_runs_on_spark(binary, spark, tmp_path):
    (tmp_path / "a.csv").write_text("k,v\n" + "".join(f"k{n % 50},1\n" for n in range(5000)) + "k0,oops\n")
    output = run_script(SCRIPT, binary, spark, tmp_path)
    assert output == "['word,count', 'name1,2500', 'name0,2500'] ['dropped 1 bad row']\na.csv 5002\n"
