"""The first rows of a table as HTML, for notebooks. It needs no dataframe library."""

import csv
import html
import io
import json
import tempfile
from pathlib import Path

from ._errors import DataError
from ._job import RunningJob
from ._native import Query

MAX_ROWS = 10
_MAX_COLUMNS = 50
_MAX_CHARACTERS = 100


def render_preview(query: Query) -> str:
    rows = _fetch_rows(query)
    if not rows:
        return "<p>0 rows</p>"
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [
        "<table>",
        f"<thead>{_render_row('th', list(names))}</thead>",
        *(_render_row("td", [row.get(name) for name in names]) for row in rows[:MAX_ROWS]),
        "</table>",
    ]
    count = f"the first {MAX_ROWS} rows" if len(rows) > MAX_ROWS else f"{len(rows)} row{'s' * (len(rows) != 1)}"
    return "\n".join([*lines, f"<p>{count}</p>"])


def _fetch_rows(query: Query) -> list[dict[str, object]]:
    try:
        lines = _write_first_rows(query, "rows.jsonl", {}).split("\n")[:-1]
    except DataError:
        # JSON cannot hold NaN, infinities or invalid UTF-8. An error of the query itself is raised again.
        return _parse_csv(_write_first_rows(query, "rows.csv", {"output_header": True}))
    return [json.loads(line, parse_float=str, parse_int=str) for line in lines]


def _write_first_rows(query: Query, file_name: str, output_options: dict[str, object]) -> str:
    """Returns the text of a file named `file_name` with one more row than a preview shows."""
    first_rows = query.apply_verb("select", None, [("limit", [str(MAX_ROWS + 1)])])
    with tempfile.TemporaryDirectory(prefix="mapfold-") as directory:
        path = Path(directory, file_name)
        options = {"infer_types": False, **output_options}
        # A preview reads only some rows, so it must not write the table's `rejects` file.
        if query.has_job_option("rejects"):
            options["rejects"] = path.with_name("rejects")
        with RunningJob(first_rows, "write", "the preview", options, str(path)) as job:
            job.wait()
        return path.read_bytes().decode(errors="replace")


def _parse_csv(text: str) -> list[dict[str, object]]:
    field_size_limit = csv.field_size_limit(max(len(text), csv.field_size_limit()))
    try:
        header, *rows = csv.reader(io.StringIO(text, newline=""))
    finally:
        csv.field_size_limit(field_size_limit)
    return [{name: value or None for name, value in zip(header, row, strict=False)} for row in rows]


def _render_row(tag: str, values: list[object]) -> str:
    if len(values) > _MAX_COLUMNS:
        values = [*values[:_MAX_COLUMNS], "…"]
    return "<tr>" + "".join(f"<{tag}>{_render_value(value)}</{tag}>" for value in values) + "</tr>"


def _render_value(value: object) -> str:
    if value is None:
        return "<i>null</i>"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    escaped = html.escape(text if len(text) <= _MAX_CHARACTERS else text[:_MAX_CHARACTERS] + "…")
    # MathJax typesets text between dollar signs, but not across elements.
    return escaped.replace("$", "<span>$</span>")
