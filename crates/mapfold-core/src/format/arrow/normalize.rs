//! Converts Arrow's many array layouts to the few that a Parquet file is read as, from which cells are built.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{
    AnyDictionaryArray, Array, ArrayRef, BinaryArray, ListArray, MapArray, StringArray, StructArray, UInt64Array,
    UnionArray, downcast_run_array,
};
use arrow_buffer::{ArrowNativeType, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, IntervalUnit, TimeUnit};
use arrow_select::take::take;

const MILLIS_PER_DAY: i64 = 86_400_000;

/// Returns the values of `array` in a canonical type, whose buffers hold only those values. A type without such an
/// equivalent is returned unchanged.
pub fn normalize_array(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    Ok(match array.data_type() {
        DataType::Utf8 if is_compact(array.as_string::<i32>()) => array.clone(),
        DataType::Utf8 => Arc::new(StringArray::from_iter(array.as_string::<i32>())),
        DataType::LargeUtf8 => Arc::new(StringArray::from_iter(array.as_string::<i64>())),
        DataType::Utf8View => Arc::new(StringArray::from_iter(array.as_string_view())),
        DataType::Binary => Arc::new(BinaryArray::from_iter(array.as_binary::<i32>())),
        DataType::LargeBinary => Arc::new(BinaryArray::from_iter(array.as_binary::<i64>())),
        DataType::BinaryView => Arc::new(BinaryArray::from_iter(array.as_binary_view())),
        DataType::Float16 => map_values::<Float16Type, Float32Type>(array, DataType::Float32, Into::into),
        &DataType::Decimal32(precision, scale) => {
            map_values::<Decimal32Type, Decimal128Type>(array, DataType::Decimal128(precision, scale), Into::into)
        }
        &DataType::Decimal64(precision, scale) => {
            map_values::<Decimal64Type, Decimal128Type>(array, DataType::Decimal128(precision, scale), Into::into)
        }
        // A saturated value is outside the supported years or times of day, and makes its row a bad row.
        DataType::Date64 => map_values::<Date64Type, Date32Type>(array, DataType::Date32, |millis| {
            millis.div_euclid(MILLIS_PER_DAY).try_into().unwrap_or(i32::MAX)
        }),
        DataType::Time32(TimeUnit::Second) => {
            let datatype = DataType::Time32(TimeUnit::Millisecond);
            map_values::<Time32SecondType, Time32MillisecondType>(array, datatype, |seconds| {
                seconds.saturating_mul(1000)
            })
        }
        DataType::Timestamp(unit, zone) => normalize_timestamps(array, *unit, zone.as_deref())?,
        DataType::Interval(IntervalUnit::YearMonth) => {
            let datatype = DataType::Interval(IntervalUnit::MonthDayNano);
            map_values::<IntervalYearMonthType, IntervalMonthDayNanoType>(array, datatype, |months| {
                IntervalMonthDayNano::new(months, 0, 0)
            })
        }
        DataType::Interval(IntervalUnit::DayTime) => {
            let datatype = DataType::Interval(IntervalUnit::MonthDayNano);
            map_values::<IntervalDayTimeType, IntervalMonthDayNanoType>(array, datatype, |interval| {
                IntervalMonthDayNano::new(0, interval.days, i64::from(interval.milliseconds) * 1_000_000)
            })
        }
        // `take` is built without optimization, so the common dictionary is expanded here.
        DataType::Dictionary(..) if let Some(strings) = expand_string_dictionary(array.as_any_dictionary()) => {
            Arc::new(strings)
        }
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            normalize_array(&take(dictionary.values(), dictionary.keys(), None)?)?
        }
        DataType::RunEndEncoded(..) => downcast_run_array! {
            array => take_normalized(array.values(), (0..array.len()).map(|row| array.get_physical_index(row)))?,
            _ => array.clone(),
        },
        DataType::Struct(fields) => {
            let children = array.as_struct().columns().iter().map(normalize_array).collect::<Result<Vec<_>, _>>()?;
            let fields = fields.iter().zip(&children).map(|(field, child)| create_field(field.name(), child));
            Arc::new(StructArray::try_new_with_length(fields.collect(), children, array.nulls().cloned(), array.len())?)
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            build_list(array, list.values(), |row| get_offset_range(list.value_offsets(), row))?
        }
        DataType::LargeList(_) => {
            let list = array.as_list::<i64>();
            build_list(array, list.values(), |row| get_offset_range(list.value_offsets(), row))?
        }
        DataType::ListView(_) => {
            let list = array.as_list_view::<i32>();
            build_list(array, list.values(), |row| get_sized_range(list.value_offset(row), list.value_size(row)))?
        }
        DataType::LargeListView(_) => {
            let list = array.as_list_view::<i64>();
            build_list(array, list.values(), |row| get_sized_range(list.value_offset(row), list.value_size(row)))?
        }
        &DataType::FixedSizeList(_, size) => {
            let size = size as usize;
            build_list(array, array.as_fixed_size_list().values(), |row| row * size..(row + 1) * size)?
        }
        DataType::Union(..) => normalize_union(array)?,
        DataType::Map(..) => normalize_map(array.as_map())?,
        _ => array.clone(),
    })
}

/// Returns the value of each row, if `dictionary` has strings.
fn expand_string_dictionary(dictionary: &dyn AnyDictionaryArray) -> Option<StringArray> {
    let values = dictionary.values();
    let get_value: &dyn Fn(usize) -> _ = match values.data_type() {
        _ if values.is_empty() => return None,
        DataType::Utf8 => &|index| values.as_string::<i32>().value(index),
        DataType::LargeUtf8 => &|index| values.as_string::<i64>().value(index),
        DataType::Utf8View => &|index| values.as_string_view().value(index),
        _ => return None,
    };
    let rows = dictionary.normalized_keys().into_iter().enumerate();
    Some(
        rows.map(|(row, index)| (dictionary.is_valid(row) && values.is_valid(index)).then(|| get_value(index)))
            .collect(),
    )
}

/// Returns true if the value buffer of `array` holds only its own values.
fn is_compact(array: &StringArray) -> bool {
    array.value_offsets()[0] == 0 && array.value_offsets()[array.len()] as usize == array.value_data().len()
}

fn normalize_union(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let compacted = take(array, &UInt64Array::from_iter_values(0..array.len() as u64), None)?;
    let (fields, type_ids, offsets, children) = compacted.as_union().clone().into_parts();
    let children = children.iter().map(normalize_array).collect::<Result<Vec<_>, _>>()?;
    let create_branch =
        |((type_id, field), child): ((i8, &FieldRef), _)| (type_id, create_field(field.name(), child).into());
    let fields = fields.iter().zip(&children).map(create_branch).collect();
    Ok(Arc::new(UnionArray::try_new(fields, type_ids, offsets, children)?))
}

fn map_values<Source: ArrowPrimitiveType, Target: ArrowPrimitiveType>(
    array: &ArrayRef,
    datatype: DataType,
    convert: impl Fn(Source::Native) -> Target::Native,
) -> ArrayRef {
    Arc::new(array.as_primitive::<Source>().unary::<_, Target>(convert).with_data_type(datatype))
}

/// Replaces any zone with UTC, in which the values are stored, and seconds with milliseconds.
fn normalize_timestamps(array: &ArrayRef, unit: TimeUnit, zone: Option<&str>) -> Result<ArrayRef, ArrowError> {
    let zone = zone.filter(|zone| !zone.is_empty()).map(|_| "UTC".into());
    if unit == TimeUnit::Second {
        let datatype = DataType::Timestamp(TimeUnit::Millisecond, zone);
        let to_millis = |seconds: i64| seconds.saturating_mul(1000);
        return Ok(map_values::<TimestampSecondType, TimestampMillisecondType>(array, datatype, to_millis));
    }
    Ok(arrow_array::make_array(array.to_data().into_builder().data_type(DataType::Timestamp(unit, zone)).build()?))
}

fn create_field(name: &str, array: &ArrayRef) -> Field {
    Field::new(name, array.data_type().clone(), true)
}

fn get_offset_range<Offset: ArrowNativeType>(offsets: &[Offset], row: usize) -> Range<usize> {
    offsets[row].as_usize()..offsets[row + 1].as_usize()
}

fn get_sized_range<Offset: ArrowNativeType>(start: Offset, size: Offset) -> Range<usize> {
    start.as_usize()..start.as_usize() + size.as_usize()
}

fn take_normalized(values: &dyn Array, indexes: impl Iterator<Item = usize>) -> Result<ArrayRef, ArrowError> {
    normalize_array(&take(values, &UInt64Array::from_iter_values(indexes.map(|index| index as u64)), None)?)
}

/// Returns the offsets and the normalized items of the rows of `parent`. `get_range` locates a row in `items`.
fn gather_items(
    parent: &dyn Array,
    items: &dyn Array,
    get_range: impl Fn(usize) -> Range<usize>,
) -> Result<(OffsetBuffer<i32>, ArrayRef), ArrowError> {
    let ranges = || (0..parent.len()).map(|row| if parent.is_valid(row) { get_range(row) } else { 0..0 });
    Ok((OffsetBuffer::from_lengths(ranges().map(|range| range.len())), take_normalized(items, ranges().flatten())?))
}

fn build_list(
    parent: &ArrayRef,
    items: &ArrayRef,
    get_range: impl Fn(usize) -> Range<usize>,
) -> Result<ArrayRef, ArrowError> {
    let (offsets, items) = gather_items(parent, items, get_range)?;
    Ok(Arc::new(ListArray::try_new(create_field("element", &items).into(), offsets, items, parent.nulls().cloned())?))
}

fn normalize_map(map: &MapArray) -> Result<ArrayRef, ArrowError> {
    let (offsets, entries) = gather_items(map, map.entries(), |row| get_offset_range(map.value_offsets(), row))?;
    let columns = entries.as_struct().columns().to_vec();
    let fields = vec![create_field("key", &columns[0]).with_nullable(false), create_field("value", &columns[1])];
    let entries = StructArray::try_new(fields.into(), columns, None)?;
    let field = Field::new("key_value", entries.data_type().clone(), false);
    Ok(Arc::new(MapArray::try_new(field.into(), offsets, entries, map.nulls().cloned(), false)?))
}
