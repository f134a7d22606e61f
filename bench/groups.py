"""The workload groups that `bench/run` accepts by name."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from event_queries import build_events
from formats import build_formats
from log_queries import build_logs
from public import FORMATS, build_public
from sql_workloads import build_expressions, build_tpch
from varied import build_varied
from workloads import Workload, build_main, build_wide


def build_without_peers(group: str, scale: float) -> Iterator[Workload]:
    """Yields the main workloads, renamed for a `group` that times only mapfold."""
    return (replace(workload, name=f"{group}-{workload.name}") for workload in build_main(scale))


GROUPS: dict[str, Callable[[float], Iterator[Workload]]] = {
    "main": build_main,
    "events": build_events,
    "logs": build_logs,
    "wide": build_wide,
    **{f"public-{file_format}": partial(build_public, file_format) for file_format in FORMATS},
    **{f"tpch-{file_format}": partial(build_tpch, file_format) for file_format in FORMATS},
    "formats": build_formats,
    "varied": build_varied,
    "expressions": build_expressions,
    "limits": partial(build_without_peers, "limits"),
    "growth": partial(build_without_peers, "growth"),
}
