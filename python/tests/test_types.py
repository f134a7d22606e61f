"""Values whose type must survive a query: durations, booleans, strings and keys."""

import datetime
from decimal import Decimal
from pathlib import Path

import numpy
import pandas
import pyarrow
import pytest

import mapfold

pytestmark = [pytest.mark.usefixtures("sample_directory"), pytest.mark.filterwarnings("error")]

SECONDS = [9, 100, -90_000, 200_000, 1_000_000]


def fetch_column(table, index=0, **options):
    return table.to_arrow(**options).column(index).to_pylist()


def fetch_seconds(table):
    return [duration and duration.total_seconds() for duration in fetch_column(table)]


@pytest.fixture
def durations():
    return mapfold.read(pandas.DataFrame({"d": pandas.to_timedelta(SECONDS, unit="s")}))


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_durations_round_trip(unit):
    values = pyarrow.array([7, 0, -1, None, 10**14 + 1], pyarrow.duration(unit))
    expected = pyarrow.table({"d": values, "list": pyarrow.ListArray.from_arrays(range(6), values)}).slice(1)
    result = mapfold.read(expected).to_arrow()
    assert result["d"] == expected["d"]
    assert result["list"].combine_chunks().flatten() == values[1:]


def test_durations_compare_by_value(durations):
    assert fetch_seconds(durations.sort("d")) == sorted(SECONDS)
    assert fetch_seconds(durations.distinct(group_by="d")) == sorted(SECONDS)
    assert fetch_seconds(durations.top(by="d", n=1)) == [1_000_000]
    assert fetch_seconds(durations.group(aggregate="min(d)")) == [-90_000]
    assert fetch_seconds(durations.group(aggregate="max(d * 2)")) == [2_000_000]
    assert fetch_seconds(durations.select(where="d > interval 30 second")) == [100, 200_000, 1_000_000]
    assert fetch_seconds(durations.join(mapfold.sql("select interval 200000 second as d"), on="d")) == [200_000]
    lagged = mapfold.sql("select lag(d) over (order by d) from t order by d limit 3", {"t": durations})
    assert fetch_seconds(lagged) == [None, -90_000, 9]


def test_an_interval_is_text_where_no_duration_holds_it(durations):
    assert fetch_column(mapfold.sql("select interval 1 month")) == ["1 month"]
    for name in ("d.parquet", "d.orc"):
        durations.write(name)
        assert fetch_seconds(mapfold.read(name).select("cast(d as interval)")) == SECONDS


def test_calendar_intervals_order_by_value():
    intervals = pyarrow.array([(0, 9, 0), (1, 0, 0), (0, 10, 0)], pyarrow.month_day_nano_interval())
    table = mapfold.read(pyarrow.table({"i": intervals}))
    assert fetch_column(table.sort("i")) == ["P0M9DT0.000S", "P0M10DT0.000S", "P1M0DT0.000S"]


def test_a_boolean_matches_its_text():
    Path("flags.csv").write_text("k,n\nTrue,1\nFalse,2\ntrue,3\n,4\n")
    flags = pyarrow.table({"k": [True, False, None]})
    assert fetch_column(mapfold.read("flags.csv").join(flags, on="k", select="n")) == [1, 2, 3]
    assert fetch_column(mapfold.read(flags).join("flags.csv", on="k", select="n")) == [1, 3, 2]
    assert fetch_column(mapfold.read(flags).join(pyarrow.table({"k": [0]}), on="k")) == [False]
    for condition in ("a.k = b.k", "a.k = b.k or n < 0"):
        query = f"select n from 'flags.csv' a join b on {condition} order by n"
        assert fetch_column(mapfold.sql(query, {"b": flags})) == [1, 2, 3]
    query = "select n from 'flags.csv' join b using (k) order by n"
    assert fetch_column(mapfold.sql(query, {"b": flags})) == [1, 2, 3]


@pytest.mark.parametrize(
    "keys",
    [
        ["1.1", "1.10"],
        ["1", "1.0"],
        ["1000", "1e+3"],
        ["True", "true"],
        ["2024-03-01 10:00", "2024-03-01 10:00:00"],
        ["2024-03-01 10:00:00", "2024-03-01T10:00:00"],
        ["2024-03-01T10:00:00+00:00", "2024-03-01T10:00:00Z"],
    ],
)
def test_distinct_keys_stay_distinct(keys):
    Path("keys.csv").write_text("k,n\n" + "".join(f"{key},1\n" for key in keys))
    table = mapfold.read("keys.csv")
    for result in (table.group(group_by="k", aggregate="count()"), table.distinct(), table.top(group_by="k", by="n")):
        assert sorted(fetch_column(result)) == keys


@pytest.mark.parametrize("prices", [["1.5", "2.25"], ["1.25", "2.50", "3"], ["1.0", "1.5", "2.25"]])
def test_unambiguous_keys_are_numbers(prices):
    Path("prices.csv").write_text("price,n\n" + "".join(f"{price},1\n" for price in prices))
    assert fetch_column(mapfold.read("prices.csv").distinct(group_by="price")) == list(map(Decimal, prices))


@pytest.mark.parametrize(
    "query",
    [
        "select trim(zip) from t",
        "select coalesce(zip, '0') from t",
        "select first(trim(zip)) from t",
        "select first_value(zip) over () from t",
        "select unnest(zips) from t",
        "select zips[0] from t",
        "select address.zip from t",
        "select trim(zip) from t union select '12'",
        "with u as (select lower(zip) z from t) select a.z from u a, u b",
    ],
)
def test_text_of_a_string_column_stays_text(query):
    table = pyarrow.table({"zip": ["12"], "zips": [["12"]], "address": [{"zip": "12"}]})
    assert fetch_column(mapfold.sql(query, {"t": table})) == ["12"]


def test_untyped_text_beside_a_string_column_is_inferred():
    orders = mapfold.read("orders.csv").join(pyarrow.table({"user": ["u2"], "tag": ["x"]}), on="user")
    assert fetch_column(orders.select("case when tag = 'x' then trim(amount) end")) == [10]


@pytest.mark.parametrize("is_chained", [False, True])
@pytest.mark.parametrize("id_type", [str, int])
def test_graph_ids_keep_their_type(id_type, is_chained):
    frame = pandas.DataFrame({"a": [1, 1, 2], "b": [2, 3, 3]}).astype(id_type)
    frame.to_csv("edges.csv", index=False)
    for source, expected_type in [(frame, id_type), ("edges.csv", int)]:
        edges = mapfold.read(source).select("a, b") if is_chained else mapfold.read(source)
        for result in (edges.rank(), edges.recommend(user="a", item="b"), edges.friends(edges=True)):
            for table in (result, result.select()):
                assert {type(value) for value in fetch_column(table)} == {expected_type}


def test_binary_columns_are_text_in_the_encoding():
    expected = pyarrow.table({"x": [b"\xff"]})
    with pytest.raises(mapfold.DataError, match="--encoding bytes"):
        mapfold.read(expected).to_arrow()
    assert mapfold.read(expected, encoding="bytes").to_arrow() == expected


@pytest.mark.parametrize("value", [pandas.NA, pandas.NaT, numpy.datetime64("NaT", "s"), numpy.timedelta64("NaT", "s")])
def test_a_missing_parameter_is_null(value):
    assert fetch_column(mapfold.sql("select :p is null", params={"p": value})) == [True]


@pytest.mark.parametrize("unit", ["D", "h", "m", "ns"])
def test_a_numpy_time_parameter(unit):
    times = pandas.DataFrame({"t": pandas.to_datetime(["2024-03-01", "2024-03-02"]), "n": [1, 2]})
    query = mapfold.sql("select n from x where t = :p", {"x": times}, {"p": numpy.datetime64("2024-03-02", unit)})
    assert fetch_column(query) == [2]


@pytest.mark.parametrize(
    "value", [datetime.timedelta(hours=-25), pandas.Timedelta(hours=-25), numpy.timedelta64(-1500, "m")]
)
def test_a_duration_parameter(durations, value):
    for condition in ("d = :p", "d in (:p, :p)"):
        assert fetch_seconds(mapfold.sql(f"select d from t where {condition}", {"t": durations}, {"p": value})) == [
            -90_000
        ]


def test_extremes_of_computed_strings_stay_strings():
    table = mapfold.read(pyarrow.table({"zip": [" 02134", "10001"], "n": [1, 2]}))
    result = table.group(aggregate="min(trim(zip)) as low, max(trim(zip)) as high, max(length(zip) + n) as number")
    assert result.to_arrow().to_pydict() == {"low": ["02134"], "high": ["10001"], "number": [7]}


@pytest.mark.parametrize(
    "expression",
    [
        "coalesce(min(zip), 'x')",
        "case when count(*) > 0 then min(zip) end",
        "min(zip) over ()",
        "min(trim(zip)) over ()",
    ],
)
def test_extremes_of_strings_stay_strings_in_expressions_and_windows(expression):
    table = pyarrow.table({"zip": ["10001", None, "02134"]})
    assert set(mapfold.sql(f"select {expression} as low from t", {"t": table}).to_arrow()["low"].to_pylist()) == {
        "02134"
    }


@pytest.mark.parametrize("expression", ["max(zip)", "max(zip) over ()"])
def test_a_non_number_among_numeric_strings_has_no_extreme(expression):
    table = pyarrow.table({"zip": ["8", "", "7", "10"]})
    with pytest.raises(mapfold.Error, match="not a number"):
        mapfold.sql(f"select {expression} from t", {"t": table}).to_arrow()
