"""Converts the arguments of the public functions to the values that the extension takes."""

import os
import sys
from collections.abc import Iterable, Mapping, Sized
from typing import TYPE_CHECKING, Any
lazy import datetime
lazy import decimal
lazy import importlib
lazy import numbers

from ._errors import UsageError
from ._native import Query

if TYPE_CHECKING:
    from ._native import _Options, _Parameter, _Value

_PATH_TYPES = (str, bytes, os.PathLike)
_PATH_OPTIONS = {"join", "left_join", "rejects", "tmp_dir", "staging", "cluster_log"}
# The libraries whose tables are in memory. Other objects with a length, such as database relations, compute their rows.
_FRAME_LIBRARIES = {"pandas", "polars", "pyarrow"}


class QueryHolder:
    """The base class of `Table`."""

    __slots__ = ("_query",)

    def __init__(self, query: Query) -> None:
        self._query = query


def _find_loaded_module(name: str) -> Any:
    """Returns the module `name` if the program imports it, or None. Waits if another thread is still importing it."""
    return sys.modules.get(name) and importlib.import_module(name)


def _is_table(source: object) -> bool:
    polars = _find_loaded_module("polars")
    return hasattr(source, "__arrow_c_stream__") or (polars is not None and isinstance(source, polars.LazyFrame))


def convert_path(path: Any) -> str:
    """Expands `~`, as the shell does for the command."""
    return os.path.expanduser(os.fsdecode(path))


def list_paths(source: Any) -> list[str] | None:
    """Returns the paths of `source`, or None if it is a table."""
    if isinstance(source, _PATH_TYPES):
        return [convert_path(source)]
    if _is_table(source):
        return None
    if isinstance(source, Iterable) and not isinstance(source, Mapping) and not hasattr(source, "read"):
        # A set has no order of its own, and the order of the inputs decides ties.
        paths = list(source)
        if all(isinstance(path, _PATH_TYPES) for path in paths):
            paths = [convert_path(path) for path in paths]
            return sorted(paths) if isinstance(source, set | frozenset) else paths
    raise TypeError(
        "a source is a path, a list of paths, a mapfold.Table, or an object with __arrow_c_stream__ such as a "
        f"DataFrame; got {type(source).__name__}"
    )


def read_source(source: Any, options: _Options) -> Query:
    if isinstance(source, QueryHolder):
        return source._query.apply_verb("select", None, options) if options else source._query
    if (paths := list_paths(source)) is not None:
        return Query.read_files(paths, options)
    name = f"<{type(source).__name__}>"
    if (pandas := _find_loaded_module("pandas")) and isinstance(source, pandas.DataFrame):
        from ._pandas_input import snapshot_frame

        source = snapshot_frame(source)
    if (polars := _find_loaded_module("polars")) and isinstance(source, polars.DataFrame | polars.LazyFrame):
        frame = source.lazy().collect()
        source = frame.cast({name: _convert_polars_type(polars, dtype) for name, dtype in frame.schema.items()})
    is_resident = isinstance(source, Sized) and any(
        base.__module__.partition(".")[0] in _FRAME_LIBRARIES for base in type(source).__mro__
    )
    return Query.read_stream(source.__arrow_c_stream__(), name, source if is_resident else None, options)


def _convert_polars_type(polars: Any, dtype: Any) -> Any:
    """Replaces the types that Polars does not export as standard Arrow."""
    if isinstance(dtype, polars.List):
        return polars.List(_convert_polars_type(polars, dtype.inner))
    if isinstance(dtype, polars.Array):
        return polars.Array(_convert_polars_type(polars, dtype.inner), dtype.size)
    if isinstance(dtype, polars.Struct):
        return polars.Struct({field.name: _convert_polars_type(polars, field.dtype) for field in dtype.fields})
    if dtype in (polars.Int128, polars.UInt128):
        return polars.Decimal(38, 0)
    return polars.String if dtype == polars.Null else dtype


def convert_table(source: Any) -> _Value:
    """Returns a single path unchanged, so that it is read with the options of the verb's input."""
    return convert_path(source) if isinstance(source, _PATH_TYPES) else read_source(source, [])


def convert_options(options: Mapping[str, object]) -> _Options:
    """Drops the options that are None, and the underscore that a Python keyword needs, as in `from_`."""
    return [
        (keyword.removesuffix("_"), value if isinstance(value, bool) else _list_values(keyword, value))
        for keyword, value in options.items()
        if value is not None
    ]


def _list_values(keyword: str, value: object) -> list[_Value]:
    if isinstance(value, _PATH_TYPES):
        return [convert_path(value) if keyword in _PATH_OPTIONS else os.fsdecode(value)]
    if _is_table(value) and (keyword in _PATH_OPTIONS or not isinstance(value, Sized)):
        return [read_source(value, [])]
    if isinstance(value, Mapping):
        return [f"{name}={_format_scalar(keyword, item)}" for name, item in value.items()]
    if isinstance(value, Iterable):
        return [converted for item in value for converted in _list_values(keyword, item)]
    return [_format_scalar(keyword, value)]


def _format_scalar(keyword: str, value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, _PATH_TYPES):
        return os.fsdecode(value)
    if isinstance(value, numbers.Number):
        return str(value)
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():f}".rstrip("0").removesuffix(".") + "s"
    if isinstance(value, datetime.tzinfo):
        return str(value)
    raise TypeError(f"the option {keyword} takes text, numbers or a list of them; got {type(value).__name__}")


def _create_interval(nanoseconds: int) -> _Parameter:
    days, remainder = divmod(abs(nanoseconds), 86_400 * 10**9)
    return {"interval": f"{days} days {remainder} ns{' ago' if nanoseconds < 0 else ''}"}


def _convert_numpy_time(numpy: Any, name: str, value: Any) -> _Parameter:
    if numpy.isnat(value):
        return None
    unit, step = numpy.datetime_data(value.dtype)
    if isinstance(value, numpy.datetime64):
        return str(numpy.datetime_as_string(value, {"Y": "D", "M": "D", "h": "s"}.get(unit)))
    if unit in ("Y", "M"):
        return {"interval": f"{value.astype('timedelta64[M]').astype(int)} months"}
    if unit not in ("W", "D", "h", "m", "s", "ms", "us", "ns"):
        raise UsageError(f"the parameter {name} is a timedelta64 with the unit {unit!r}; use one from 'Y' to 'ns'")
    unit_nanoseconds = int(numpy.timedelta64(step, unit).astype("timedelta64[ns]").astype(int))
    return _create_interval(int(value.astype(int)) * unit_nanoseconds)


def convert_parameter(name: str, value: object) -> _Parameter:
    if value is None or isinstance(value, bool | str):
        return value
    if (pandas := _find_loaded_module("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if (numpy := _find_loaded_module("numpy")) and isinstance(value, numpy.datetime64 | numpy.timedelta64):
        return _convert_numpy_time(numpy, name, value)
    if isinstance(value, datetime.timedelta):
        microseconds = (value.days * 86_400 + value.seconds) * 10**6 + value.microseconds
        return _create_interval(1000 * microseconds + getattr(value, "nanoseconds", 0))
    if isinstance(value, numbers.Real | decimal.Decimal):
        text = str(int(value)) if isinstance(value, numbers.Integral) else str(value)
        if not text.removeprefix("-")[0].isdigit() or "/" in text:
            raise UsageError(f"the parameter {name} is {text}, which is not a finite decimal number")
        return (text,)
    if isinstance(value, datetime.date | datetime.time):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes | Mapping):
        if items := [convert_parameter(name, item) for item in value]:
            return items
        raise UsageError(f"the parameter {name} is an empty list")
    # NumPy's booleans are neither `bool` nor numbers.
    if numpy and isinstance(value, numpy.bool_):
        return bool(value)
    raise TypeError(
        f"the parameter {name} is text, a number, a time, a duration, None or a list of them; "
        f"got {type(value).__name__}"
    )
