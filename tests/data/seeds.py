"""Writes the ORC, Avro and workbook files of seeds/ into the current directory, with pyarrow, fastavro and openpyxl."""

import io
import uuid
import zipfile
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import fastavro
import openpyxl
import pyarrow as pa
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from pyarrow import orc


def write_orc_files() -> None:
    table = pa.table(
        {
            "id": pa.array([1, None, -(2**63)]),
            "tiny": pa.array([-128, 127, None], pa.int8()),
            "ok": [True, None, False],
            "ratio": pa.array([0.1, None, -2.5], pa.float32()),
            "price": pa.array([Decimal("1.50"), Decimal("-" + "9" * 36 + ".99"), None], pa.decimal128(38, 2)),
            "city": ["北京", "", None],
            "day": [date(2024, 2, 29), date(1, 1, 1), None],
            "seen": pa.array([1_709_287_200_123_456_789, -500_000_000, None], pa.timestamp("ns")),
            "sent": [datetime(2024, 3, 1, 2, tzinfo=UTC), None, datetime(1960, 1, 1, 0, 0, 0, 250_000, tzinfo=UTC)],
            "tags": [["a", None], [], None],
            "counts": pa.array([[("k", 1)], None, [("k", None), ("j", 2)]], pa.map_(pa.string(), pa.int32())),
            "address": [{"city": "Lagos", "zip": [1]}, None, {"city": None, "zip": None}],
            "either": pa.UnionArray.from_dense(
                pa.array([0, 1, 0], pa.int8()), pa.array([0, 0, 1], pa.int32()), [pa.array([7, 8]), pa.array(["x"])]
            ),
        }
    )
    orc.write_table(table, "types.orc", dictionary_key_size_threshold=1)
    # Runs of each kind: a sequence, repetitions, ascending values, and small values with outliers.
    numbers = [
        *range(20),
        *[5] * 5,
        *(n * n for n in range(30)),
        *(n * 7 % 13 + (n % 97 == 0) * 10**9 for n in range(600)),
    ]
    runs = pa.table({"_col0": numbers, "_col1": [f"v{n % 3}" for n in numbers]})
    orc.write_table(runs, "runs-0.11.orc", file_version="0.11", compression="zlib")
    orc.write_table(runs, "runs-0.12.orc", compression="snappy", batch_size=512, stripe_size=1)


def write_indexed_orc_files() -> None:
    """Writes 600 rows, sorted by `n`, in row groups of 100. Every seventh row from `n` = 203 on is otherwise null."""
    numbers = range(600)
    columns = {
        "ratio": [n / 4 for n in numbers],
        "price": [Decimal(n * 37 % 1000) / 100 for n in numbers],
        "name": [f"{n:03}" for n in numbers],
        "city": [["Lagos", "Lima", "北京"][n // 200] for n in numbers],
        "day": [date(2024, 1, 1) + timedelta(days=n) for n in numbers],
        "sent": [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=n, milliseconds=n) for n in numbers],
    }
    is_null = pa.array([n > 200 and n % 7 == 0 for n in numbers])
    table = pa.table({"n": numbers} | {name: pa.array(values, mask=is_null) for name, values in columns.items()})
    for codec in ("uncompressed", "zstd"):
        options = {"compression": codec, "row_index_stride": 100, "dictionary_key_size_threshold": 0.5}
        orc.write_table(table, f"indexed-{codec}.orc", **options)
    # The writer compares strings only up to a NUL, so these statistics are wrong.
    orc.write_table(pa.table({"s": ["a\0m", "a\0z", "a\0b"]}), "nul-bounds.orc")


def write_avro_file(name: str, schema: object, records: Sequence[object], **options: object) -> None:
    with Path(name).open("wb") as file:
        fastavro.writer(file, schema, records, sync_marker=b"a fixed marker..", **options)


def define_record(name: str, /, **fields: object) -> dict[str, object]:
    return {"type": "record", "name": name, "fields": [{"name": key, "type": value} for key, value in fields.items()]}


def write_avro_files() -> None:
    schema = define_record(
        "Row",
        id="long",
        name=["null", "string"],
        price={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        day=[{"type": "int", "logicalType": "date"}, "null"],
        sent={"type": "long", "logicalType": "timestamp-millis"},
        opens={"type": "long", "logicalType": "time-micros"},
        key={"type": "string", "logicalType": "uuid"},
        color={"type": "enum", "name": "Color", "symbols": ["RED", "BLUE"]},
        trim=["null", "Color"],
        tags={"type": "array", "items": ["null", "string"]},
        counts={"type": "map", "values": "int"},
        address=["null", define_record("Address", city="string", code={"type": "fixed", "name": "Code", "size": 2})],
        either=["null", "int", "string"],
    )
    first = {
        "id": 1,
        "name": "北京",
        "price": Decimal("-1.50"),
        "day": date(2024, 2, 29),
        "sent": datetime(2024, 3, 1, 2, 0, 0, 250_000, tzinfo=UTC),
        "opens": time(9, 5),
        "key": uuid.UUID(int=255),
        "color": "BLUE",
        "trim": "RED",
        "tags": ["a", None],
        "counts": {"k": 1},
        "address": {"city": "Lagos", "code": b"\x01\xff"},
        "either": 7,
    }
    second = first | dict.fromkeys(["name", "day", "trim", "address"]) | {"id": 2, "tags": [], "either": "x"}
    write_avro_file("types.avro", schema, [first, second, second | {"id": 3, "either": None}], sync_interval=1)
    rows = [{"n": n, "s": f"v{n % 3}"} for n in range(30)]
    for codec in ["deflate", "snappy", "zstandard", "bzip2", "xz"]:
        write_avro_file(f"{codec}.avro", define_record("Row", n="int", s="string"), rows, codec=codec, sync_interval=50)
    write_avro_file("strings.avro", "string", ["a", "b"])
    write_avro_file("recursive.avro", define_record("Node", next=["null", "Node"]), [{"next": None}])


def save_workbook(book: openpyxl.Workbook, name: str) -> None:
    """Saves `book`, with the cached value that a spreadsheet would store for the formula `=1+1`."""
    saved = io.BytesIO()
    book.save(saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as target:
        for entry in source.namelist():
            if "theme" not in entry:
                target.writestr(entry, source.read(entry).replace(b"<f>1+1</f><v />", b"<f>1+1</f><v>2</v>"))


def write_workbooks() -> None:
    sheets: dict[str, list[list[object]]] = {
        "Hidden": [["secret"]],
        "Orders": [
            ["Orders of March"],
            [],
            [None, "id", "city", "price", "day", "seen", "opens", "took", "paid"],
            [None, 7, "北京", 0.1, date(2024, 3, 1), datetime(2024, 3, 1), time(9, 5), timedelta(hours=30), True],
            [],
            [None, "id", "city", "price", "day", "seen", "opens", "took", "paid"],
            [
                None,
                13800138000,
                "007",
                0.2,
                date(1900, 1, 1),
                datetime(2024, 3, 1, 10, 0, 0, 500_000),
                None,
                None,
                False,
            ],
            [None, "=1+1", "two\nlines", 1e300],
        ],
        "Problems": [["id", "ratio"], [1, 0.5], [2, "#DIV/0!"], [3, "=A2/2"]],
        "Names": [["name", "city"], ["Amara", "Lagos"]],
        "Empty": [],
        "Sparse": [["id", "v"], [1, 2]],
    }
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book["Hidden"].sheet_state, book.active = "hidden", 1
    book["Sparse"]["XFD1048576"] = "corner"
    save_workbook(book, "sheets.xlsx")
    book = openpyxl.Workbook()
    book.epoch = CALENDAR_MAC_1904
    book.active.append(["day"])
    book.active.append([date(2024, 3, 1)])
    save_workbook(book, "epoch-1904.xlsx")


def write_workbooks_without_styles() -> None:
    with (
        zipfile.ZipFile("epoch-1904.xlsx") as source,
        zipfile.ZipFile("no-styles.xlsx", "w", zipfile.ZIP_DEFLATED) as removed,
        zipfile.ZipFile("renamed-styles.xlsx", "w", zipfile.ZIP_DEFLATED) as renamed,
    ):
        for entry in source.namelist():
            content = source.read(entry)
            if entry != "xl/styles.xml":
                removed.writestr(entry, content)
            renamed.writestr(entry.replace("styles.xml", "formats.xml"), content.replace(b"styles.xml", b"formats.xml"))


write_orc_files()
write_indexed_orc_files()
write_avro_files()
write_workbooks()
write_workbooks_without_styles()
