"""Queries through `mapfold sql`, against DuckDB: the 22 of TPC-H, and short ones that time single expressions."""

import re
from collections.abc import Iterator
from functools import partial

import answers
import expression_queries
import tpch_queries
from inputs import Table
from peers import CSV_OUTPUT, DUCKDB, build_forms, format_scan
from public_inputs import TPCH_COLUMNS, TpchTable, define_tables
from workloads import Workload

COLUMNS = TPCH_COLUMNS | {
    "supplier": "suppkey:long name address nationkey:long phone acctbal:decimal comment",
    "partsupp": "partkey:long suppkey:long availqty:int supplycost:decimal comment",
    "nation": "nationkey:long name regionkey:long comment",
    "region": "regionkey:long name comment",
}
# The order by value leaves ties in this query.
UNORDERED_QUERIES = {11}
EXPRESSION_TABLES = {"clicks", "groupby", "lineitem", "orders"}


def define_table(name: str, file_format: str, scale: float) -> Table:
    prefix = "ps" if name == "partsupp" else name[0]
    fields = (field.partition(":") for field in COLUMNS[name].split())
    columns = {f"{prefix}_{column}": kind or "text" for column, _, kind in fields}
    return TpchTable(f"{name}.{file_format}", columns, lambda _: iter(()), scale=scale)


def build_workload(name: str, description: str, query: str, all_tables: dict[str, Table], is_ordered: bool) -> Workload:
    """Returns the workload that runs `query` on those of `all_tables` that it names, and writes CSV."""
    sql = " ".join(query.split())
    tables = {alias: table for alias, table in all_tables.items() if re.search(rf"\b{alias}\b", sql)}
    views = "".join(f"CREATE OR REPLACE VIEW {alias} AS FROM {format_scan(DUCKDB, tables[alias])};" for alias in tables)
    table_flags = [f"--table={alias}={table.name}" for alias, table in tables.items()]
    return Workload(
        name,
        description,
        list(tables.values()),
        ["sql", sql, *table_flags, "--no-output-header", "-o", CSV_OUTPUT],
        build_forms(DUCKDB, "", views + sql, next(iter(tables.values())), 0, CSV_OUTPUT),
        partial(answers.compare_csv, is_ordered=is_ordered),
        output=CSV_OUTPUT,
        peer_output=CSV_OUTPUT,
    )


def build_tpch(file_format: str, scale: float) -> Iterator[Workload]:
    tables = {name: define_table(name, file_format, scale) for name in COLUMNS}
    for number, query in tpch_queries.QUERIES.items():
        name, is_ordered = f"sql-tpch-{number}-{file_format}", number not in UNORDERED_QUERIES
        yield build_workload(name, f"TPC-H {number}", query, tables, is_ordered)


def build_expressions(scale: float) -> Iterator[Workload]:
    tables = {name: table for name, table in define_tables("parquet", scale).items() if name in EXPRESSION_TABLES}
    for name, query in expression_queries.QUERIES.items():
        description = " and ".join(table_name for table_name in tables if table_name in query)
        yield build_workload(f"expr-{name}", description, query, tables, is_ordered=True)
