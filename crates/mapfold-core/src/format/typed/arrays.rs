//! Converts cells to Arrow arrays of a type that their profile has shown to fit.

use std::fmt;
use std::sync::Arc;

use arrow_array::builder::BinaryBuilder;
use arrow_array::types::*;
use arrow_array::{ArrayRef, BooleanArray, ListArray, MapArray, NullArray, PrimitiveArray, StringArray, StructArray};
use arrow_buffer::{NullBuffer, OffsetBuffer, i256};
use arrow_schema::{DataType, TimeUnit};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::profile::{compute_ticks, convert_duration, parse_duration};
use super::{CellParser, TypeProfile, TypedFormat};
use crate::block::{Cell, Kind};
use crate::buffer::Buffer;
use crate::types::Number;

/// Builds an array of `datatype` from `cells`. Returns `None` if a nested value does not match the structure of
/// `datatype`, which a profile cannot detect.
pub fn build_array(datatype: &DataType, cells: &[Cell], text: &Buffer, cell_parser: &CellParser) -> Option<ArrayRef> {
    let builder = ArrayBuilder { datatype, cells, text, cell_parser };
    let parse_integer = |cell| cell_parser.parse_number(cell, text)?.to_integer();
    let parse_double = |cell| cell_parser.parse_number(cell, text).map(|number| number.to_f64());
    match *datatype {
        DataType::Null => Some(Arc::new(NullArray::new(cells.len()))),
        DataType::Boolean => {
            let booleans = cells.iter().map(|cell| cell.is_kind(Kind::Bool).then(|| cell.mantissa() == 1));
            Some(Arc::new(booleans.collect::<BooleanArray>()))
        }
        DataType::Int8 => builder.build_primitive::<Int8Type, _>(parse_integer),
        DataType::Int16 => builder.build_primitive::<Int16Type, _>(parse_integer),
        DataType::Int32 => builder.build_primitive::<Int32Type, _>(parse_integer),
        DataType::Int64 => builder.build_primitive::<Int64Type, _>(parse_integer),
        DataType::UInt8 => builder.build_primitive::<UInt8Type, _>(parse_integer),
        DataType::UInt16 => builder.build_primitive::<UInt16Type, _>(parse_integer),
        DataType::UInt32 => builder.build_primitive::<UInt32Type, _>(parse_integer),
        DataType::UInt64 => {
            builder.build_primitive::<UInt64Type, _>(|cell| builder.rescale_mantissa(cell, 0)?.to_i128())
        }
        DataType::Decimal128(_, scale) => {
            builder.build_primitive::<Decimal128Type, _>(|cell| builder.rescale_mantissa(cell, scale)?.to_i128())
        }
        DataType::Decimal256(_, scale) => {
            builder.build_primitive::<Decimal256Type, _>(|cell| builder.rescale_mantissa(cell, scale))
        }
        DataType::Float32 => builder.build_primitive::<Float32Type, _>(|cell| Some(parse_double(cell)? as f32)),
        DataType::Float64 => builder.build_primitive::<Float64Type, _>(parse_double),
        DataType::Date32 => builder.build_primitive::<Date32Type, _>(|cell| {
            if cell.is_kind(Kind::Date) {
                return Some(cell.days().into());
            }
            Some(cell_parser.parse_time_and_zone(cell, text)?.0.seconds / 86_400)
        }),
        DataType::Timestamp(TimeUnit::Millisecond, _) => builder.build_timestamps::<TimestampMillisecondType>(),
        DataType::Timestamp(TimeUnit::Microsecond, _) => builder.build_timestamps::<TimestampMicrosecondType>(),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => builder.build_timestamps::<TimestampNanosecondType>(),
        DataType::Time32(unit @ TimeUnit::Millisecond) => builder.build_times_of_day::<Time32MillisecondType>(unit),
        DataType::Time64(unit @ TimeUnit::Microsecond) => builder.build_times_of_day::<Time64MicrosecondType>(unit),
        DataType::Time64(unit @ TimeUnit::Nanosecond) => builder.build_times_of_day::<Time64NanosecondType>(unit),
        DataType::Duration(unit @ TimeUnit::Second) => builder.build_durations::<DurationSecondType>(unit),
        DataType::Duration(unit @ TimeUnit::Millisecond) => builder.build_durations::<DurationMillisecondType>(unit),
        DataType::Duration(unit @ TimeUnit::Microsecond) => builder.build_durations::<DurationMicrosecondType>(unit),
        DataType::Duration(unit @ TimeUnit::Nanosecond) => builder.build_durations::<DurationNanosecondType>(unit),
        DataType::Binary => Some(Arc::new(builder.build_binary().finish())),
        DataType::Utf8 => Some(Arc::new(StringArray::try_from_binary(builder.build_binary().finish()).ok()?)),
        DataType::List(_) | DataType::Struct(_) | DataType::Map(..) => builder.build_nested(),
        _ => None,
    }
}

/// Returns `datatype` with strings in place of unions, and of intervals and fixed-size binary, which are read as text
/// and not parsed back. Durations become strings too, unless format `F` has them.
pub fn to_writable_type<F: TypedFormat>(datatype: &DataType) -> DataType {
    map_leaf_types(datatype, |leaf| match leaf {
        DataType::Interval(_) | DataType::FixedSizeBinary(_) | DataType::Union(..) => DataType::Utf8,
        DataType::Duration(_) if !F::HAS_DURATIONS => DataType::Utf8,
        other => other.clone(),
    })
}

/// Returns `datatype` with `map_leaf` applied to each type in it that is not a list, struct or map.
pub fn map_leaf_types(datatype: &DataType, map_leaf: fn(&DataType) -> DataType) -> DataType {
    let field = |field: &arrow_schema::FieldRef| {
        Arc::new((**field).clone().with_data_type(map_leaf_types(field.data_type(), map_leaf)))
    };
    match datatype {
        DataType::List(item) => DataType::List(field(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        DataType::Map(entries, is_sorted) => DataType::Map(field(entries), *is_sorted),
        leaf => map_leaf(leaf),
    }
}

/// Returns the child fields of `datatype`: a list's item, a struct's fields, or a map's key and value.
pub fn get_child_fields(datatype: &DataType) -> &[arrow_schema::FieldRef] {
    match datatype {
        DataType::List(item) => std::slice::from_ref(item),
        DataType::Struct(fields) => fields,
        DataType::Map(entries, _) => get_child_fields(entries.data_type()),
        _ => &[],
    }
}

struct ArrayBuilder<'a> {
    datatype: &'a DataType,
    cells: &'a [Cell],
    text: &'a Buffer,
    cell_parser: &'a CellParser,
}

impl ArrayBuilder<'_> {
    fn build_primitive<T: ArrowPrimitiveType, V: TryInto<T::Native>>(
        &self,
        parse_value: impl Fn(Cell) -> Option<V>,
    ) -> Option<ArrayRef> {
        let mut values = Vec::with_capacity(self.cells.len());
        for &cell in self.cells {
            values.push(if cell.is_null() { T::Native::default() } else { parse_value(cell)?.try_into().ok()? });
        }
        Some(Arc::new(
            PrimitiveArray::<T>::new(values.into(), self.build_null_buffer()).with_data_type(self.datatype.clone()),
        ))
    }

    fn build_null_buffer(&self) -> Option<NullBuffer> {
        let is_valid = self.cells.iter().map(|cell| !cell.is_null());
        self.cells.iter().any(|cell| cell.is_null()).then(|| is_valid.collect())
    }

    /// Returns the mantissa of the number in `cell`, rescaled to `scale`.
    #[inline(always)]
    fn rescale_mantissa(&self, cell: Cell, scale: i8) -> Option<i256> {
        let number = self.cell_parser.parse_number(cell, self.text)?;
        if let Number::Small(mantissa, source_scale) = number
            && let Some(power) = 10i64.checked_pow((scale as u32).checked_sub(source_scale)?)
        {
            return Some(i256::from_i128(i128::from(mantissa) * i128::from(power)));
        }
        i256::from_string(&number.to_big_decimal()?.with_scale(scale.into()).as_bigint_and_scale().0.to_string())
    }

    fn build_timestamps<T: ArrowTimestampType>(&self) -> Option<ArrayRef> {
        self.build_primitive::<T, _>(|cell| {
            let is_utc = matches!(self.datatype, DataType::Timestamp(_, Some(_)));
            if T::UNIT == TimeUnit::Microsecond && cell.is_inline_time() && cell.is_utc() == is_utc {
                return Some(cell.micros());
            }
            let time = match self.datatype {
                DataType::Timestamp(_, None) => self.cell_parser.parse_time_and_zone(cell, self.text)?.0,
                _ => self.cell_parser.parse_instant(cell, self.text)?,
            };
            compute_ticks(time.seconds, time.nanos, T::UNIT)
        })
    }

    fn build_times_of_day<T: ArrowPrimitiveType<Native: TryFrom<i64>>>(&self, unit: TimeUnit) -> Option<ArrayRef> {
        self.build_primitive::<T, _>(|cell| {
            let time_of_day = jiff::fmt::temporal::DateTimeParser::new().parse_time(&self.text[cell.range()]).ok()?;
            let since_midnight = time_of_day.duration_since(jiff::civil::Time::MIN);
            compute_ticks(since_midnight.as_secs(), since_midnight.subsec_nanos() as u32, unit)
        })
    }

    fn build_durations<T: ArrowPrimitiveType<Native = i64>>(&self, unit: TimeUnit) -> Option<ArrayRef> {
        self.build_primitive::<T, i64>(|cell| convert_duration(parse_duration(&self.text[cell.range()])?, unit))
    }

    fn build_binary(&self) -> BinaryBuilder {
        let size = self.cells.iter().map(|cell| if cell.is_span() { cell.len() } else { 8 }).sum();
        let (mut builder, scratch) = (BinaryBuilder::with_capacity(self.cells.len(), size), &mut [0; 40]);
        for cell in self.cells {
            builder.append_option((!cell.is_kind(Kind::Null)).then_some(cell.format_value(self.text, scratch)));
        }
        builder
    }

    /// Builds a list, struct or map array by parsing each cell's JSON into child cells.
    fn build_nested(&self) -> Option<ArrayRef> {
        let fields = get_child_fields(self.datatype);
        let (mut text, mut children, mut lengths) = (Buffer::default(), vec![Vec::new(); fields.len()], Vec::new());
        for (row, cell) in self.cells.iter().enumerate() {
            let previous_len = children.first()?.len();
            let json = if cell.is_null() { None } else { Some(&self.text[cell.range()]) };
            let mut push_value = |child: usize, value: &str, is_string: bool| {
                children[child].push(parse_child_cell(fields[child].data_type(), value, is_string, &mut text)?);
                Some(())
            };
            let mut push_json = |child: usize, json: &RawValue| match json.get().starts_with('"') {
                true => push_value(child, &serde_json::from_str::<String>(json.get()).ok()?, true),
                false => push_value(child, json.get(), false),
            };
            match (self.datatype, json) {
                (_, None) => {}
                (DataType::List(_), Some(json)) => {
                    let items: Vec<&RawValue> = serde_json::from_slice(json).ok()?;
                    items.into_iter().try_for_each(|item| push_json(0, item))?;
                }
                (DataType::Map(..), Some(json)) => {
                    let members = parse_members(json)?;
                    members.iter().try_for_each(|(_, value)| push_json(1, value))?;
                    members.iter().try_for_each(|(key, _)| push_value(0, key, true))?;
                }
                (_, Some(json)) => {
                    let find_field_index = |name: &str| fields.iter().position(|field| field.name() == name);
                    parse_members(json)?
                        .iter()
                        .try_for_each(|(name, value)| push_json(find_field_index(name)?, value))?;
                }
            }
            if let DataType::Struct(_) = self.datatype {
                children.iter().all(|cells| cells.len() <= row + 1).then_some(())?;
                children.iter_mut().for_each(|cells| cells.resize(row + 1, Cell::NULL));
            }
            lengths.push(children[0].len() - previous_len);
        }
        let child = |(field, cells): (&arrow_schema::FieldRef, &Vec<Cell>)| {
            let datatype = field.data_type();
            let profile = TypeProfile::from_cells(cells, &text, datatype, self.cell_parser);
            profile.fits_type(datatype).then(|| build_array(datatype, cells, &text, self.cell_parser))?
        };
        let mut arrays = fields.iter().zip(&children).map(child).collect::<Option<Vec<_>>>()?;
        let offsets = OffsetBuffer::from_lengths(lengths);
        Some(match self.datatype {
            DataType::List(item) => {
                Arc::new(ListArray::try_new(item.clone(), offsets, arrays.pop()?, self.build_null_buffer()).ok()?)
            }
            DataType::Map(entries, _) => {
                let pairs = StructArray::try_new(fields.into(), arrays, None).ok()?;
                Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, self.build_null_buffer(), false).ok()?)
            }
            _ => Arc::new(StructArray::try_new(fields.into(), arrays, self.build_null_buffer()).ok()?),
        })
    }
}

/// Converts the JSON `value` back to the cell of `datatype` that the reader produced it from.
fn parse_child_cell(datatype: &DataType, value: &str, is_string: bool, text: &mut Buffer) -> Option<Cell> {
    let kind = match datatype {
        _ if value == "null" && !is_string => return Some(Cell::NULL),
        DataType::Boolean => return value.parse().ok().map(Cell::bool),
        DataType::Date32 | DataType::Timestamp(..) => Kind::Time,
        _ if datatype.is_floating() => Kind::Float,
        _ if datatype.is_numeric() => Kind::Number,
        _ if datatype.is_nested() => Kind::Json,
        _ => Kind::Text,
    };
    text.append(value.as_bytes());
    Some(Cell::span(kind, text.len() - value.len(), value.len()))
}

/// Returns the members of the object `json` in order, including duplicate keys.
fn parse_members(json: &[u8]) -> Option<Vec<(String, &RawValue)>> {
    struct MemberVisitor;

    impl<'a> Visitor<'a> for MemberVisitor {
        type Value = Vec<(String, &'a RawValue)>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| object.next_entry().transpose()).collect()
        }
    }
    serde_json::Deserializer::from_slice(json).deserialize_map(MemberVisitor).ok()
}
