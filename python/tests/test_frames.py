"""Data that crosses as Arrow streams, in both directions."""

import datetime
from decimal import Decimal
from pathlib import Path

import pandas
import polars
import pyarrow
import pytest

import mapfold

pytestmark = [pytest.mark.usefixtures("sample_directory"), pytest.mark.filterwarnings("error")]

TYPED_COLUMNS = {
    "small": pyarrow.array([1, None], pyarrow.int8()),
    "large": [2**63 - 1, None],
    "double": [0.1, float("inf")],
    "decimal": [Decimal("1.50"), None],
    "digits": ["7", "8"],
    "text": ["", None],
    "flag": [True, None],
    "day": [datetime.date(2024, 2, 29), None],
    "instant": [datetime.datetime(2024, 3, 1, 8, tzinfo=datetime.UTC), None],
    "list": [[1, None], None],
    "struct": [{"a": 1, "b": "x"}, None],
}


@pytest.mark.parametrize("convert", [lambda table: table, polars.DataFrame, lambda table: table.to_reader()])
def test_round_trip_keeps_types_and_values(convert):
    expected = pyarrow.table(TYPED_COLUMNS)
    table = mapfold.read(convert(expected))
    assert table.to_arrow().to_pydict() == expected.to_pydict()
    assert table.to_arrow().schema.types[:9] == expected.schema.types[:9]
    assert table.to_polars().to_dict(as_series=False) == expected.to_pydict()


def test_pandas_gets_every_value_unchanged():
    Path("a.csv").write_text(
        "id,zip,price,paid,day\n9007199254740993,007,0.10,true,2024-03-01\n,010,0.20,,2024-03-02\n"
    )
    frame = mapfold.read("a.csv").to_pandas()
    assert frame["id"][0] == 9007199254740993 and frame["id"].dtype == "Int64"
    assert frame["zip"].tolist() == ["007", "010"] and frame["zip"].dtype == "str"
    assert frame["price"].tolist() == [0.1, 0.2]
    assert frame["paid"].dtype == "boolean"
    assert frame["day"].dt.day.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("coerce_float", "short_type", "long_type"),
    [(None, float, Decimal), (True, float, float), (False, Decimal, Decimal)],
)
def test_decimals_become_doubles_only_without_loss(coerce_float, short_type, long_type):
    short, long = ["-9999999999.99999", "0.00007", "1.1", "4.35"], ["0.01", "0.07", "1.10", "-90071992547409.93"]
    Path("a.csv").write_text("short,long\n" + "".join(f"{a},{b}\n" for a, b in zip(short, long, strict=True)))
    frame = mapfold.read("a.csv").to_pandas(coerce_float=coerce_float)
    assert frame["short"].tolist() == list(map(short_type, short))
    assert frame["long"].tolist() == list(map(long_type, long))


def test_polars_types_outside_the_arrow_standard():
    columns = {"nothing": [None], "empty": [[]], "wide": polars.Series([2**100], dtype=polars.Int128)}
    frame = polars.DataFrame(columns | {"label": polars.Series(["a"], dtype=polars.Enum(["a"]))})
    assert mapfold.read(frame.lazy()).to_polars().rows() == [(None, [], 2**100, "a")]


def test_a_pandas_result_is_writable():
    frame = mapfold.read("orders.csv").to_pandas()
    frame.loc[0, ["amount", "sold", "city"]] = [41, pandas.Timestamp("2024-01-01"), "Accra"]
    assert frame["amount"].tolist() == [41, 10, 25]


def test_a_pandas_index_is_a_column_unless_it_holds_row_numbers():
    frame = pandas.DataFrame({"k": pandas.Categorical(["a", "b", "a"]), "v": [1.0, None, 3.0]})
    assert mapfold.read(frame[frame["k"] == "a"]).to_arrow().to_pydict() == {"k": ["a", "a"], "v": [1.0, 3.0]}
    assert mapfold.read(frame.set_index("k")).to_arrow().to_pydict() == {"k": ["a", "b", "a"], "v": [1.0, None, 3.0]}
    assert mapfold.read(frame.set_index("k", drop=False)).to_arrow().column_names == ["k", "v"]
    for index, expected in [
        (pandas.Index([7], name="v"), {"index_v": 7}),
        (pandas.Index(["a"]), {"index": "a"}),
        (pandas.to_datetime(["2024-03-01"]), {"index": datetime.datetime(2024, 3, 1)}),
        (pandas.period_range("2024-03", periods=1, freq="M"), {"index": datetime.datetime(2024, 3, 1)}),
        (pandas.MultiIndex.from_tuples([("a", 5)], names=["k", None]), {"k": "a", "level_1": 5}),
    ]:
        assert mapfold.read(pandas.DataFrame({"v": [1]}, index)).to_arrow().to_pylist() == [expected | {"v": 1}]


def test_a_period_is_its_start_time():
    months = pandas.Series(["2024-03", None], dtype="period[M]")
    table = mapfold.read(pandas.DataFrame({"plain": months, "category": months.astype("category")}))
    assert list(table.to_arrow().to_pydict().values()) == [[datetime.datetime(2024, 3, 1), None]] * 2


def test_a_frame_is_captured_by_the_call():
    frame = pandas.DataFrame({"n": [1], "x": [0.5], "nullable": pandas.array([1]), "k": ["a"]})
    expected = frame.to_dict("records")
    table = mapfold.sql("select * from t", {"t": mapfold.read(frame).select()})
    for name, value in {"n": 9, "x": 9.5, "nullable": 9, "k": "b"}.items():
        frame.loc[0, name] = value
    assert table.to_arrow().to_pylist() == expected


def test_preview_shows_values_that_json_lacks():
    page = mapfold.read(pyarrow.table({"x": [float("nan"), float("inf"), None], "list": [[1], [2], [3]]}))._repr_html_()
    assert "<td>NaN</td><td>[1]</td>" in page and "<td>inf</td>" in page and "<i>null</i>" in page


def test_empty_tables_keep_their_columns():
    nothing = mapfold.read("orders.csv").select("user, amount", where="amount > 99")
    assert nothing.to_pandas().shape == nothing.to_polars().shape == pyarrow.table(nothing).shape == (0, 2)
    assert mapfold.read(polars.DataFrame({"v": [1]}).clear()).group(aggregate="count(v) as n").to_polars().item() == 0
    Path("empty.csv").touch()
    assert mapfold.read("empty.csv").to_pandas().shape == (0, 0)


def test_frames_as_the_joined_side():
    users = polars.DataFrame({"user": ["u1", "u2"], "name": ["王芳", "Inti"]})
    orders = mapfold.read("orders.csv")
    assert orders.join(users, on="user").to_polars()["name"].to_list() == ["王芳", "Inti", "王芳"]
    assert orders.select("name", join=users.to_pandas(), on="user", where="amount = 10").to_polars().item() == "Inti"


@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 3, "split_size": 4096}])
def test_rows_of_a_large_batch_stay_in_order(options):
    numbers = pyarrow.table({"n": range(100_000)}).slice(7)
    assert mapfold.read(numbers).to_arrow(**options) == numbers


def test_a_stream_that_is_spilled_can_be_scanned_repeatedly():
    def generate_batches():
        for number in range(20):
            yield pyarrow.record_batch({"n": [number] * 100, "padding": ["x" * 10_000] * 100})

    allocated_bytes = pyarrow.total_allocated_bytes()
    table = mapfold.read(pyarrow.RecordBatchReader.from_batches(next(generate_batches()).schema, generate_batches()))
    assert pyarrow.total_allocated_bytes() - allocated_bytes < 1 << 20
    query = mapfold.sql("select count(*) from t where n = (select max(n) from t)", {"t": table})
    assert query.to_polars().item() == query.to_polars().item() == 100


def test_a_frame_is_shared_and_released():
    allocated_bytes = pyarrow.total_allocated_bytes()
    table = mapfold.read(pyarrow.table({"n": range(100_000)}))
    assert pyarrow.total_allocated_bytes() - allocated_bytes >= 800_000
    assert table.group(aggregate="max(n)").to_polars().item() == 99_999
    del table
    assert pyarrow.total_allocated_bytes() - allocated_bytes < 800_000


def test_invalid_sources():
    def generate_batches():
        yield pyarrow.record_batch({"n": [1]})
        raise RuntimeError("the connection was lost")

    with pytest.raises(mapfold.DataError, match="the connection was lost"):
        mapfold.read(pyarrow.RecordBatchReader.from_batches(pyarrow.schema({"n": pyarrow.int64()}), generate_batches()))
    with pytest.raises(mapfold.DataError, match="<Series> cannot be read as a table"):
        mapfold.read(polars.Series([1]))
    with pytest.raises(TypeError, match="got dict"):
        mapfold.read({"n": [1]})


def test_a_bad_row_of_a_frame_has_its_number():
    with pytest.raises(mapfold.DataError) as caught:
        mapfold.read(pandas.DataFrame({"v": ["1", "oops"]})).group(aggregate="sum(v)").to_pandas()
    assert (caught.value.path, caught.value.line) == ("<DataFrame>", 2)


@pytest.mark.parametrize("infer_types", [True, False])
def test_batches_under_a_memory_limit(infer_types):
    Path("numbers.csv").write_text("n,padding\n" + "".join(f"{n},{'x' * 200}\n" for n in range(30_000)))
    batches = list(mapfold.read("numbers.csv").to_batches(memory="2M", infer_types=infer_types))
    assert len(batches) > 10
    assert [int(n) for batch in batches for n in batch["n"].to_pylist()] == list(range(30_000))


def test_an_error_in_the_middle_of_a_stream_is_raised():
    values = pyarrow.table({"v": ["1"] * 300_000 + ["oops"], "padding": ["x" * 40] * 300_001})
    table = mapfold.read(values).select(where="v + 1 > 0")
    reader = pyarrow.RecordBatchReader.from_stream(table)
    with pytest.raises(pyarrow.ArrowException, match="<Table>:300001"):
        reader.read_all()
    with pytest.raises(mapfold.DataError, match="<Table>:300001"):
        list(table.to_batches())


def test_preview_escapes_text_and_writes_nothing():
    Path("a.csv").write_text("<b>,n\n" + "<script>$1$,1\n" * 50)
    page = mapfold.read("a.csv", rejects="rejects.tsv")._repr_html_()
    assert "<th>&lt;b&gt;</th>" in page and "<script>" not in page and "$1" not in page
    assert page.count("<tr>") == 11 and "the first 10 rows" in page
    assert not Path("rejects.tsv").exists()
    assert repr(mapfold.read("a.csv").sort().top(by="n")) == '<mapfold.Table: top(sort("a.csv"))>'
