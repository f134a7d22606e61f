//! Converts Arrow arrays to cells. Lists, structs and maps become JSON.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, GenericByteArray, UnionArray};
use arrow_schema::{DataType, IntervalUnit, TimeUnit};
use encoding_rs::UTF_8;

use crate::block::{Block, Cell, Kind};
use crate::buffer::Buffer;
use crate::format::typed::{
    Charset, decode_text_cell, get_child_fields, make_decimal_cell, make_float_cell, make_hex_cell, widen_f32,
};
use crate::format::{ROW_LIMIT, ReadProjection};
use crate::types::number::{BigDecimal, Number};

pub struct ArrayConverter<'a> {
    pub text: &'a mut Buffer,
    /// The encoding of binary columns. String columns are always UTF-8.
    pub charset: Charset,
    /// True if any cell is [`Kind::Unwritable`]. Such a cell holds an error message that follows the column's name.
    pub has_errors: bool,
}

impl ArrayConverter<'_> {
    /// Appends to `out` a cell for each value of `array`. `logical_type` is the type that the `schema` module assigned.
    pub fn convert_array(&mut self, array: &ArrayRef, logical_type: &DataType, out: &mut Vec<Cell>) {
        let first_index = out.len();
        match *array.data_type() {
            DataType::Null => out.resize(first_index + array.len(), Cell::NULL),
            DataType::Boolean => out.extend(array.as_boolean().values().iter().map(Cell::bool)),
            DataType::Int8 => self.convert_decimals::<Int8Type>(array, 0, out),
            DataType::Int16 => self.convert_decimals::<Int16Type>(array, 0, out),
            DataType::Int32 => self.convert_decimals::<Int32Type>(array, 0, out),
            DataType::Int64 => self.convert_decimals::<Int64Type>(array, 0, out),
            DataType::UInt8 => self.convert_decimals::<UInt8Type>(array, 0, out),
            DataType::UInt16 => self.convert_decimals::<UInt16Type>(array, 0, out),
            DataType::UInt32 => self.convert_decimals::<UInt32Type>(array, 0, out),
            DataType::UInt64 => self.convert_decimals::<UInt64Type>(array, 0, out),
            DataType::Decimal128(_, scale @ 0..) => self.convert_decimals::<Decimal128Type>(array, scale as u32, out),
            DataType::Decimal256(_, scale @ 0..) => {
                self.convert_primitives::<Decimal256Type>(array, out, |converter, mantissa| {
                    let mantissa = bigdecimal::num_bigint::BigInt::from_signed_bytes_be(&mantissa.to_be_bytes());
                    converter.build_cell(Kind::Number, |text| {
                        Number::from(BigDecimal::new(mantissa, scale.into())).write(text)
                    })
                })
            }
            DataType::Float16 => self.convert_primitives::<Float16Type>(array, out, |converter, float| {
                make_float_cell(widen_f32(float.into()), converter.text)
            }),
            DataType::Float32 => self.convert_primitives::<Float32Type>(array, out, |converter, float| {
                make_float_cell(widen_f32(float), converter.text)
            }),
            DataType::Float64 => self.convert_primitives::<Float64Type>(array, out, |converter, float| {
                make_float_cell(float, converter.text)
            }),
            DataType::Date32 => {
                self.convert_primitives::<Date32Type>(array, out, |converter, days| converter.convert_date(days.into()))
            }
            DataType::Timestamp(TimeUnit::Millisecond, _) => {
                self.convert_timestamps::<TimestampMillisecondType>(array, out)
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                self.convert_timestamps::<TimestampMicrosecondType>(array, out)
            }
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                self.convert_timestamps::<TimestampNanosecondType>(array, out)
            }
            DataType::Time32(unit @ TimeUnit::Millisecond) => {
                self.convert_times_of_day::<Time32MillisecondType>(array, unit, out)
            }
            DataType::Time64(unit @ TimeUnit::Microsecond) => {
                self.convert_times_of_day::<Time64MicrosecondType>(array, unit, out)
            }
            DataType::Time64(unit @ TimeUnit::Nanosecond) => {
                self.convert_times_of_day::<Time64NanosecondType>(array, unit, out)
            }
            DataType::Duration(unit) => {
                let data = array.to_data();
                out.extend(
                    data.buffer::<i64>(0)[..array.len()].iter().map(|&ticks| self.convert_duration(ticks, unit)),
                );
            }
            DataType::Interval(IntervalUnit::MonthDayNano) => {
                self.convert_primitives::<IntervalMonthDayNanoType>(array, out, |converter, interval| {
                    converter.convert_interval(interval.months.into(), interval.days.into(), interval.nanoseconds)
                })
            }
            DataType::Utf8 => self.convert_byte_array(array.as_string::<i32>(), out),
            DataType::Binary => {
                let (array, text_start) = (array.as_binary::<i32>(), self.text.len());
                self.convert_byte_array(array, out);
                // Valid UTF-8 can be cut into invalid values only inside a character.
                let values = array.value_data();
                let starts_character = |&offset: &i32| values.get(offset as usize).is_none_or(|byte| byte >> 6 != 2);
                let has_whole_characters = array.value_offsets().iter().all(starts_character);
                let whole_range = has_whole_characters.then_some(text_start..self.text.len());
                self.decode_binary_cells(&mut out[first_index..], logical_type, whole_range);
            }
            DataType::FixedSizeBinary(_) => {
                let values = array.as_fixed_size_binary().iter();
                out.extend(
                    values
                        .map(|bytes| bytes.map_or(Cell::NULL, |bytes| self.convert_fixed_length(bytes, logical_type))),
                );
            }
            DataType::List(_) | DataType::Struct(_) | DataType::Map(..) => {
                self.convert_nested(array, logical_type, out)
            }
            DataType::Union(..) => self.convert_union(array.as_union(), logical_type, out),
            ref other => {
                let error_cell = self.build_error_cell(&format!("has the unsupported type {other}"));
                out.resize(first_index + array.len(), error_cell);
            }
        }
        if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
            out[first_index..]
                .iter_mut()
                .zip(nulls)
                .for_each(|(cell, is_valid)| *cell = if is_valid { *cell } else { Cell::NULL });
        }
    }

    #[inline(always)]
    fn convert_primitives<T: ArrowPrimitiveType>(
        &mut self,
        array: &ArrayRef,
        out: &mut Vec<Cell>,
        convert: impl Fn(&mut Self, T::Native) -> Cell,
    ) {
        out.extend(array.as_primitive::<T>().values().iter().map(|&value| convert(self, value)));
    }

    fn convert_decimals<T: ArrowPrimitiveType<Native: Into<i128>>>(
        &mut self,
        array: &ArrayRef,
        scale: u32,
        out: &mut Vec<Cell>,
    ) {
        // Without a call in the loop, it is vectorized.
        let (mantissas, first_index) = (array.as_primitive::<T>().values(), out.len());
        let to_inline_cell = |mantissa: T::Native| Cell::decimal(mantissa.into().try_into().ok()?, scale);
        let mut has_wide_values = false;
        out.extend(mantissas.iter().map(|&mantissa| {
            let cell = to_inline_cell(mantissa);
            has_wide_values |= cell.is_none();
            cell.unwrap_or(Cell::EMPTY)
        }));
        if has_wide_values {
            out.truncate(first_index);
            out.extend(mantissas.iter().map(|&mantissa| make_decimal_cell(mantissa.into(), scale, self.text)));
        }
    }

    fn convert_timestamps<T: ArrowTimestampType>(&mut self, array: &ArrayRef, out: &mut Vec<Cell>) {
        let is_utc = array.as_primitive::<T>().timezone().is_some();
        self.convert_primitives::<T>(array, out, |converter, ticks| {
            converter.convert_timestamp(ticks, T::UNIT, is_utc)
        });
    }

    fn convert_times_of_day<T: ArrowPrimitiveType<Native: Into<i64>>>(
        &mut self,
        array: &ArrayRef,
        unit: TimeUnit,
        out: &mut Vec<Cell>,
    ) {
        self.convert_primitives::<T>(array, out, |converter, ticks| converter.convert_time_of_day(ticks.into(), unit));
    }

    /// Decodes the text `cells`, which hold the stored bytes of a column of `logical_type`. If `whole_range` is set, it
    /// is a range of the text that is UTF-8 only if every cell is.
    pub(super) fn decode_binary_cells(
        &mut self,
        cells: &mut [Cell],
        logical_type: &DataType,
        whole_range: Option<Range<usize>>,
    ) {
        let Some(charset) = self.charset.map(|charset| if *logical_type == DataType::Utf8 { UTF_8 } else { charset })
        else {
            return;
        };
        if charset == UTF_8 && whole_range.is_some_and(|range| simdutf8::basic::from_utf8(&self.text[range]).is_ok()) {
            return;
        }
        for cell in cells.iter_mut().filter(|cell| cell.is_kind(Kind::Text)) {
            *cell = decode_text_cell(*cell, Some(charset), self.text)
                .unwrap_or_else(|reason| self.build_error_cell(&reason));
        }
    }

    /// Appends a text cell for each value of `array`, copying the value buffer in one operation if it is within limits.
    fn convert_byte_array<T: ByteArrayType<Offset = i32>>(&mut self, array: &GenericByteArray<T>, out: &mut Vec<Cell>) {
        let (base, offsets, values) = (self.text.len(), array.value_offsets(), array.value_data());
        let is_too_long = || offsets.windows(2).any(|bounds| (bounds[1] - bounds[0]) as usize > ROW_LIMIT);
        if values.len() > ROW_LIMIT && is_too_long() || base + values.len() > i32::MAX as usize {
            let values = (0..array.len()).map(|row| array.value(row).as_ref());
            return out.extend(values.map(|value: &[u8]| self.build_cell(Kind::Text, |text| text.append(value))));
        }
        self.text.append(values);
        out.extend(
            offsets.windows(2).map(|bounds| Cell::text(base + bounds[0] as usize, (bounds[1] - bounds[0]) as usize)),
        );
    }

    /// Returns a cell of `kind` for the bytes that `write` appends, or an error cell if they exceed the size limit.
    #[inline(always)]
    pub(super) fn build_cell(&mut self, kind: Kind, write: impl FnOnce(&mut Buffer)) -> Cell {
        let start = self.text.len();
        write(self.text);
        if self.text.len() - start > ROW_LIMIT || self.text.len() > i32::MAX as usize {
            self.text.truncate(start);
            return self.build_error_cell(&format!("is over the limit of {} MiB", ROW_LIMIT >> 20));
        }
        Cell::span(kind, start, self.text.len() - start)
    }

    #[cold]
    pub(super) fn build_error_cell(&mut self, reason: &str) -> Cell {
        self.has_errors = true;
        self.text.append(reason.as_bytes());
        Cell::span(Kind::Unwritable, self.text.len() - reason.len(), reason.len())
    }

    /// Converts fixed-length `bytes`: an INT96 timestamp, an interval, a UUID, or otherwise hexadecimal text.
    pub(super) fn convert_fixed_length(&mut self, bytes: &[u8], logical_type: &DataType) -> Cell {
        let read_integer =
            |range: Range<usize>| bytes[range].iter().rev().fold(0, |bits, &byte| bits << 8 | i64::from(byte));
        match (logical_type, bytes.len()) {
            (DataType::Timestamp(_, zone), 12) => {
                self.convert_int96(read_integer(8..12), read_integer(0..8), zone.is_some())
            }
            (DataType::Interval(_), 12) => {
                self.convert_interval(read_integer(0..4), read_integer(4..8), read_integer(8..12) * 1_000_000)
            }
            _ => {
                let raw = self.build_cell(Kind::Text, |text| text.append(bytes));
                let hex = if raw.is_kind(Kind::Text) { make_hex_cell(raw, self.text) } else { raw };
                if (logical_type, bytes.len()) != (&DataType::Utf8, 16) {
                    return hex;
                }
                self.build_cell(Kind::Text, |text| {
                    for part in [0..8, 8..12, 12..16, 16..20, 20..32] {
                        text.append(&b"-"[..part.start.min(1)]);
                        text.append_within(hex.start() + part.start..hex.start() + part.end);
                    }
                })
            }
        }
    }

    /// Appends the value of each row's branch.
    fn convert_union(&mut self, array: &UnionArray, logical_type: &DataType, out: &mut Vec<Cell>) {
        let mut branches = vec![Vec::new(); 1 << u8::BITS];
        for (type_id, field) in array.fields().iter() {
            let declared_field = match logical_type {
                DataType::Union(fields, _) => fields.iter().find(|(id, _)| *id == type_id).map(|(_, field)| field),
                _ => None,
            };
            let cells = &mut branches[usize::from(type_id as u8)];
            self.convert_array(array.child(type_id), declared_field.unwrap_or(field).data_type(), cells);
        }
        out.extend(
            (0..array.len()).map(|row| branches[usize::from(array.type_id(row) as u8)][array.value_offset(row)]),
        );
    }

    /// Converts the child arrays of `array`, then combines each row's child cells into JSON.
    fn convert_nested(&mut self, array: &ArrayRef, logical_type: &DataType, out: &mut Vec<Cell>) {
        let (children, offsets) = match array.data_type() {
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                (std::slice::from_ref(list.values()), list.value_offsets())
            }
            DataType::Map(..) => (array.as_map().entries().columns(), array.as_map().value_offsets()),
            _ => (array.as_struct().columns(), &[][..]),
        };
        let fields = get_child_fields(logical_type);
        let mut child_converter =
            ArrayConverter { text: &mut Buffer::default(), charset: self.charset, has_errors: false };
        let mut cells = vec![Vec::new(); children.len()];
        (0..children.len()).for_each(|child_index| {
            child_converter.convert_array(
                &children[child_index],
                fields[child_index].data_type(),
                &mut cells[child_index],
            )
        });
        let names: Vec<_> =
            fields.iter().map(|field| format!("{}:", serde_json::Value::from(&**field.name()))).collect();
        let brackets = if let DataType::List(_) = logical_type { b"[]" } else { b"{}" };
        for row in 0..array.len() {
            let items =
                offsets.get(row..row + 2).map_or(0..cells.len(), |bounds| bounds[0] as usize..bounds[1] as usize);
            let mut result = Ok(());
            let json = self.build_cell(Kind::Json, |json| {
                json.push(brackets[0]);
                result = items.clone().try_for_each(|item| {
                    json.append(&b","[..usize::from(item > items.start)]);
                    match logical_type {
                        DataType::List(_) => write_json(cells[0][item], false, child_converter.text, json),
                        DataType::Map(..) => {
                            write_json(cells[0][item], true, child_converter.text, json)?;
                            json.push(b':');
                            write_json(cells[1][item], false, child_converter.text, json)
                        }
                        _ => {
                            json.append(names[item].as_bytes());
                            write_json(cells[item][row], false, child_converter.text, json)
                        }
                    }
                });
                json.push(brackets[1]);
            });
            out.push(result.map_or_else(|reason| self.build_error_cell(&reason), |()| json));
        }
    }
}

/// Rejects each row of `block` whose cell in `column` is a conversion error.
#[cold]
pub fn reject_invalid_rows(projection: &ReadProjection, column: usize, block: &mut Block) {
    for row in 0..block.row_count() {
        if block.columns[column][row].is_kind(Kind::Unwritable) {
            let error_cell = std::mem::replace(&mut block.columns[column][row], Cell::NULL);
            let reason = String::from_utf8_lossy(block.get_bytes(error_cell));
            block.reject_row(row, format!("{} {reason}", projection.columns[column]));
        }
    }
}

/// Appends `cell` to `json`. Keys, times and non-finite floats are written as strings.
fn write_json(cell: Cell, is_key: bool, text: &Buffer, json: &mut Buffer) -> Result<(), String> {
    let scratch = &mut [0; 40];
    let formatted = cell.format_value(text, scratch);
    let is_string = match cell.kind() {
        Kind::Unwritable => return Err(String::from_utf8_lossy(formatted).into_owned()),
        Kind::Date | Kind::Timestamp => true,
        Kind::Float => is_key || !formatted.last().is_some_and(u8::is_ascii_digit),
        kind => is_key || matches!(kind, Kind::Text | Kind::Time),
    };
    if is_string {
        let string =
            str::from_utf8(formatted).map_err(|_| "holds bytes that are not UTF-8, as nested values must be")?;
        return serde_json::to_writer(json, string).map_err(|error| error.to_string());
    }
    json.append(if cell.is_kind(Kind::Null) { b"null" } else { formatted });
    Ok(())
}
