"""Times `latest -n 10`, three sums and TPC-H 1, 3 and 18 on a local standalone Spark cluster, beside Spark SQL.

Both get one executor core per CPU core, and write part files. Start-up and shutdown are timed separately.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import report
import sql_workloads
import tpch_queries
import workloads
from main import ROOT, build_release, describe_machine, log_progress, warm_page_cache

# Spark is faster with doubles than with decimals, and with strings, which sort identically, than with timestamps.
TYPES = {"int": "INT", "long": "BIGINT", "decimal": "DOUBLE", "date": "DATE"}
QUERIES = {
    "latest-10": """
        SELECT device, seen, ip, uid, name FROM (
            SELECT /*+ BROADCAST(users) */ *, row_number() OVER (PARTITION BY uid ORDER BY seen DESC) AS row_index
            FROM visits JOIN users USING (device)
        ) WHERE row_index <= 10 ORDER BY uid, seen DESC""",
    "group-sums": "SELECT phone, sum(up), sum(down), sum(up) + sum(down) FROM traffic GROUP BY phone ORDER BY phone",
} | {f"sql-tpch-{number}-csv": tpch_queries.QUERIES[number] for number in [1, 3, 18]}


@contextmanager
def start_spark() -> Iterator[dict[str, str]]:
    """Starts a Spark cluster, and yields the environment variables for its clients."""
    command = [str(ROOT / "interop/run"), "servers", "spark"]
    env = os.environ | {"MAPFOLD_INTEROP_FULL_SPEED": "1"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as servers:
        try:
            for line in servers.stdout or []:
                if line == "# ready\n":
                    yield env
                    return
                name, _, value = shlex.split(line)[1].partition("=")
                env[name] = value
            sys.exit("bench: Spark did not start")
        finally:
            servers.terminate()


@dataclass
class JobRun:
    seconds: float
    process: subprocess.CompletedProcess[str]


def run_job(command: list[str], directory: Path, env: dict[str, str], answer: Path) -> JobRun:
    """Runs `command`, in which `OUT` stands for an output directory, and concatenates the parts into `answer`."""
    with TemporaryDirectory(dir=directory) as temporary_directory:
        arguments, start = (
            [f"{temporary_directory}/out/" if argument == "OUT" else argument for argument in command],
            time.perf_counter(),
        )
        process = subprocess.run(arguments, cwd=directory, env=env, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - start
        if process.returncode:
            sys.exit(f"bench: {command[0]} failed:\n{process.stderr[-3000:]}")
        parts = sorted(Path(temporary_directory).glob("out/part-*"))
        answer.write_bytes(b"".join(part.read_bytes() for part in parts))
    return JobRun(seconds, process)


def compare_with_spark_sql(
    workload: workloads.Workload, binary: Path, directory: Path, env: dict[str, str], run_count: int
) -> list[str]:
    tables = []
    for table in workload.tables:
        table.generate(directory)
        warm_page_cache(directory / table.name)
        schema = ", ".join(f"{name} {TYPES.get(kind, 'STRING')}" for name, kind in table.columns.items())
        tables += [Path(table.name).stem, str(directory / table.name), schema]
    settings = [f"spark.cores.max={len(os.sched_getaffinity(0))}", "spark.executor.memory=2g"]
    local_command = [str(binary), *workload.arguments[:-1], "OUT"]
    cluster_command = [
        *local_command,
        "--stats",
        "--cluster",
        env["SPARK_URL"],
        *(f"--cluster-conf={setting}" for setting in settings),
    ]
    submit_command = [
        "spark-submit",
        "--master",
        env["SPARK_URL"],
        *(argument for setting in settings for argument in ["--conf", setting]),
    ]
    submit_command += [str(ROOT / "bench/cluster_sql.py"), QUERIES[workload.name], "OUT", *tables]

    actual, expected = (directory / f".{name}{Path(workload.output).suffix}" for name in ["actual", "expected"])
    peer = run_job(submit_command, directory, env, expected)

    def run_and_check(command: list[str]) -> JobRun:
        job_run = run_job(command, directory, env, actual)
        if not workload.check(actual, expected, directory):
            sys.exit(f"bench: the answers to {workload.name} differ")
        return job_run

    local_runs, cluster_runs = (
        [run_and_check(command) for _ in range(run_count)] for command in [local_command, cluster_command]
    )
    overheads = [float(item.process.stderr.split("start-up and shutdown:")[1].split()[0]) for item in cluster_runs]
    job = median(item.seconds - start_up for item, start_up in zip(cluster_runs, overheads, strict=True))
    sql = float(peer.process.stdout.split()[-1])
    seconds = [median(item.seconds for item in local_runs), median(overheads), job, peer.seconds - sql, sql]
    ratio = f"{sql / job:.1f}x"
    return [workload.name, *(f"{item:.1f} s" for item in seconds), ratio]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run cluster", description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT / "target/bench", help="the directory of the inputs")
    parser.add_argument("--binary", type=Path, help="time this mapfold instead of building one")
    parser.add_argument("--scale", type=float, default=1, help="multiply the row and key counts (default 1)")
    parser.add_argument("--runs", type=int, default=3, help="runs of mapfold (default 3); Spark SQL runs once")
    parser.add_argument("--queries", default="", metavar="PATTERN", help="run only the workloads whose name matches")
    options = parser.parse_args()
    binary, directory = (
        (options.binary or build_release(set())).resolve(),
        options.data.resolve() / f"scale-{options.scale:g}",
    )
    directory.mkdir(parents=True, exist_ok=True)
    rows = []
    with start_spark() as env:
        for workload in [*workloads.build_main(options.scale), *sql_workloads.build_tpch("csv", options.scale)]:
            if workload.name in QUERIES and re.search(options.queries, workload.name):
                log_progress(workload.name)
                rows.append(compare_with_spark_sql(workload, binary, directory, env, options.runs))
    headings = ["Workload", "No cluster", "mapfold: start-up", "job", "Spark SQL: start-up", "job", "Ratio of the jobs"]
    print(report.format_table(headings, rows), describe_machine().partition(";")[0], sep="\n\n")


if __name__ == "__main__":
    main()
