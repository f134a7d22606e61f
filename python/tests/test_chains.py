"""Verbs, their options, and their composition with each other and with SQL."""

import datetime
import itertools
import json
import subprocess
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow
import pytest

import mapfold
from mapfold._executable import find_executable

pytestmark = [pytest.mark.usefixtures("sample_directory"), pytest.mark.filterwarnings("error")]


def fetch_rows(table, **options):
    return [tuple(row.values()) for row in table.to_arrow(**options).to_pylist()]


@pytest.fixture
def orders():
    return mapfold.read("orders.csv")


# Each maps the columns k, t and v to the same columns.
STEPS = {
    "filter": lambda table: table.select(where="v > 1"),
    "project": lambda table: table.select("k, t, v * 2 as v"),
    "group": lambda table: table.group(group_by="k, t", aggregate="sum(v) as v"),
    "top": lambda table: table.top(group_by="k", by="v, t", n=3),
    "latest": lambda table: table.latest(group_by="k", time="t, v", n=4),
    "sort": lambda table: table.sort("v desc, k, t", limit=15),
    "distinct": lambda table: table.distinct(),
    "sessions": lambda table: table.sessions(group_by="k", time="t", gap="2d", rows=True).select("k, t, session as v"),
    "self_join": lambda table: table.join(
        table.group(group_by="k", aggregate="max(v) as m"), on="k", select="k, t, m - v as v"
    ),
    "semi_join": lambda table: mapfold.read("events.csv").join(table, on=["k", "t"], semi=True),
    "full_join": lambda table: table.join(table.select("k, t", where="v > 3"), on="k, t", full=True),
    "window": lambda table: mapfold.sql(
        "select k, t, v + rank() over (partition by k order by t) as v from x", {"x": table}
    ),
    "sql_join": lambda table: mapfold.sql(
        "select a.* from x a join x b using (k, t) where a.v >= (select min(v) from x) and b.v > 0", {"x": table}
    ),
}


@pytest.mark.parametrize(("first", "second"), list(itertools.product(STEPS, repeat=2)))
def test_a_chain_equals_its_steps_through_a_file(first, second):
    lines = (f"{'abc'[n % 3]},2024-03-{1 + n * 7 % 20:02},{n * 5 % 11}\n" for n in range(40))
    Path("events.csv").write_text("k,t,v\n" + "".join(lines))
    intermediate = STEPS[first](mapfold.read("events.csv"))
    intermediate.write("intermediate.csv")
    expected = sorted(fetch_rows(STEPS[second](mapfold.read("intermediate.csv"))))
    assert sorted(fetch_rows(STEPS[second](intermediate))) == expected != []


def test_a_verb_writes_what_the_command_writes(orders):
    command = ["latest", "-g", "name", "--time", "sold", "--join", "users.csv", "--on", "user", "orders.csv"]
    orders.latest(on="user", group_by="name", time="sold", join=Path("users.csv")).write("out.csv")
    assert Path("out.csv").read_bytes() == subprocess.check_output([find_executable(), *command])


def test_a_later_verb_sees_only_the_result(orders):
    with pytest.raises(mapfold.DataError, match='no column "amount"'):
        orders.select("user").select(where="amount > 20").to_arrow()
    Path("mixed.csv").write_text("score,value\n2,7\n1,oops\n")
    assert fetch_rows(mapfold.read("mixed.csv").top(by="score", n=1).select("value + 1")) == [(8,)]


def test_verbs_without_a_plan_chain_in_both_directions(orders, tmp_path):
    (tmp_path / "spill").mkdir()
    cities = (
        orders.select("city", where="amount > 20").words().join(orders, on="word=city").group(aggregate="sum(count)")
    )
    assert fetch_rows(cities, tmp_dir="spill") == [(4,)]
    assert list((tmp_path / "spill").iterdir()) == []
    edges = pyarrow.table({"fan": [1, 2], "star": [3, 3]})
    assert fetch_rows(
        mapfold.sql("select id from r order by rank desc limit 1", {"r": mapfold.read(edges).rank()})
    ) == [(3,)]
    assert fetch_rows(mapfold.read("access.log").weblog().select("figure", where="section = 'bytes'")) == [(512,)]


def test_rejects_hold_the_rows_of_every_verb():
    Path("edges.csv").write_text("a,b,w\nx,y,1\ny,z,oops\n")
    ranks = mapfold.read("edges.csv").select(where="w > 0").rank().select("id")
    with pytest.warns(mapfold.Note, match="dropped 1 bad row"):
        assert fetch_rows(ranks, rejects="rejects.tsv") == [("y",), ("x",)]
    assert Path("rejects.tsv").read_text().startswith("edges.csv:3\t")


def test_a_later_join_reads_its_file_with_the_input_options():
    Path("left.csv").write_text("k,x\na,1\n")
    Path("right.csv").write_text("k,y\na,NA\n")
    left = mapfold.read("left.csv", null="NA").select(where="x > 0").sort("k")
    assert fetch_rows(left.join("right.csv", on="k")) == [("a", 1, None)]
    assert fetch_rows(left.join("right.csv", on="k").select("y", join="right.csv", on="k")) == [(None,)]
    words = mapfold.read("left.csv", from_="csv").words(text="k")
    assert fetch_rows(words.join("right.csv", on="word=k")) == [("a", 1, "NA")]


def test_the_last_call_sets_a_job_option():
    Path("instant.csv").write_text("t\n2024-03-01T00:00:00Z\n")
    hours = mapfold.read("instant.csv", tz="+01:00", threads=1).select("hour(t)", tz="+02:00", threads=2)
    assert (fetch_rows(hours), fetch_rows(hours, tz="+03:00")) == ([(2,)], [(3,)])


def test_explain_runs_nothing(orders, capfd):
    text = mapfold.read("bad.csv").group(group_by="k", aggregate="sum(v) as s").top(by="s").explain()
    assert text.count("bad.csv") >= 2 and "stage 3" in text
    assert "once <result of words> is written" in orders.words().top(by="count").explain()
    assert capfd.readouterr() == ("", "")


def test_option_values(orders):
    assert fetch_rows(orders.group(group_by=["city", 1], aggregate=("count()",), having=None, limit=1)) == [
        ("Lagos", "u1", 2)
    ]
    assert fetch_rows(orders.select("amount", where=["amount > 10", "amount < 40"])) == [(25,)]
    sessions = orders.sessions(group_by="user", time="sold", gap=datetime.timedelta(hours=23))
    assert sessions.to_arrow().num_rows == 3
    assert fetch_rows(mapfold.read("users.csv", from_="lines").select(limit=1)) == [("user,name",)]
    Path("instant.csv").write_text("t\n2024-03-01T00:00:00Z\n")
    assert fetch_rows(mapfold.read("instant.csv", tz=ZoneInfo("Asia/Shanghai")).select("hour(t)")) == [(8,)]


@pytest.mark.parametrize(
    ("name", "text", "options", "columns"),
    [
        ("a.csv", "name,city\nAmara,Lagos\n", {}, ["name", "city"]),
        ("a.csv", "name,city\nAmara,Lagos\n", {"header": False}, ["c1", "c2"]),
        ("a.csv", "Amara,7\nInti,8\n", {}, ["c1", "c2"]),
        ("a.txt", "Amara\tLagos\nInti\tLima\n", {}, ["c1", "c2"]),
    ],
)
def test_header(name, text, options, columns):
    Path(name).write_text(text)
    assert mapfold.read(name, **options).to_arrow().column_names == columns


def test_columns_by_number_keep_the_first_row():
    Path("a.csv").write_text("Amara,Lagos\nInti,Lima\n")
    assert fetch_rows(mapfold.read("a.csv").select(2)) == [("Lagos",), ("Lima",)]


def test_paths_are_never_flags():
    Path("--limit=0.csv").write_text("k,v\na,1\n")
    Path("b.csv").write_text("k,v\nb,2\n")
    both = mapfold.read(["--limit=0.csv", Path("b.csv")])
    assert fetch_rows(both.join([b"b.csv"], on="k", left=True)) == [("a", 1, None), ("b", 2, 2)]
    assert fetch_rows(mapfold.sql("select sum(v) from t", {"t": ["--limit=0.csv", "b.csv"]})) == [(3,)]


def test_the_home_directory_is_expanded(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    mapfold.read("~/orders.csv").select("name", join="~/users.csv", on="user", limit=1).write("~/out.csv")
    assert Path("out.csv").read_text() == "name\nAmara\n"


def test_parameters_are_typed_literals():
    values = {
        "text": "it's'; --",
        "n": -3,
        "x": Decimal("1.50"),
        "flag": True,
        "nothing": None,
        "day": datetime.date(2024, 3, 2),
    }
    query = "select :text, 1-:n, :x, :flag, :nothing is null, count(*) from 'orders.csv' where sold = :day"
    assert fetch_rows(mapfold.sql(query, params=values)) == [("it's'; --", 4, Decimal("1.50"), True, True, 1)]
    query = "select amount from 'orders.csv' where amount in (:amounts) order by 1 limit :n"
    assert fetch_rows(mapfold.sql(query, params={"amounts": [40, 25], "n": 1})) == [(25,)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda table: table.group(agregate="count()"), 'group has no option "agregate"; did you mean "aggregate"'),
        (lambda table: table.top(), "required arguments were not provided: --by"),
        (lambda table: table.top(by="amount", n=0), "invalid value '0'"),
        (lambda table: table.select("1 +"), "1 \\+"),
        (lambda table: table.select(to="csv"), 'no option "to"'),
        (lambda table: table.top(by="amount", smallest="yes"), "True or False"),
        (lambda table: table.select("user").select(delimiter=";"), "first verb"),
        (
            lambda table: mapfold.sql("select 1", {"a": table.select(tz="UTC"), "b": table.select(tz="+08:00")}),
            "different values",
        ),
        (lambda table: table.select(where=table), "does not take a table"),
        (lambda table: table.to_arrow(memory="much"), "invalid value 'much'"),
        (lambda table: table.write("-"), "takes a path"),
        (lambda table: mapfold.read([]), "empty"),
        (lambda table: mapfold.sql("select :x", params={"x": float("nan")}), "not a finite"),
    ],
)
def test_usage_errors(orders, call, message):
    with pytest.raises(mapfold.UsageError, match=message):
        call(orders)


def test_the_longest_chain_runs_and_a_longer_one_is_refused(orders):
    for _ in range(256):
        orders = orders.select("amount + 1 as amount")
    assert fetch_rows(orders) == [(296,), (266,), (281,)]
    with pytest.raises(mapfold.UsageError, match="limit of 256 verbs"):
        orders.select()


def test_write(orders):
    orders.write("out.jsonl")
    assert json.loads(Path("out.jsonl").read_text().splitlines()[0])["amount"] == 40
    with pytest.raises(mapfold.Error, match="overwrite"):
        orders.select("user").write("out.jsonl")
    orders.select("user").write("out.jsonl", overwrite=True)
    assert Path("out.jsonl").read_text().startswith('{"user":"u1"}')
    orders.funnel(group_by="user", time="sold", step="amount > 5").write("funnel.html")
    assert "<html" in Path("funnel.html").read_text()
    mapfold.sql("select 1 as constant").describe().write("columns.html")
    assert "constant" in Path("columns.html").read_text()
