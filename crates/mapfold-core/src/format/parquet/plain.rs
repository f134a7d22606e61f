//! Converts values in Parquet's PLAIN encoding to cells. Data pages, dictionary pages and statistics all use it.

use arrow_schema::{DataType, TimeUnit};
use fearless_simd::{Level, dispatch};
use parquet::basic::Type as Physical;
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::ColumnDescriptor;

use super::cells::ArrayConverter;
use crate::block::{Cell, Kind};
use crate::format::ROW_LIMIT;
use crate::format::typed::{make_decimal_cell, make_float_cell, widen_f32};

/// The size of the length that precedes each byte array.
const LENGTH_PREFIX_SIZE: usize = 4;

/// The type of a leaf column whose values are converted without Arrow arrays.
#[derive(Clone)]
pub(super) struct PlainType {
    pub physical_type: Physical,
    pub logical_type: DataType,
    /// The size of each value in bytes, or `None` for byte arrays.
    pub width: Option<usize>,
}

fn truncation_error() -> ParquetError {
    ParquetError::General("a page ends before its last value".into())
}

/// Consumes a byte array from the front of `data`.
#[inline(always)]
pub(super) fn split_byte_array<'a>(data: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (len, rest) = data.split_first_chunk::<LENGTH_PREFIX_SIZE>()?;
    let value;
    (value, *data) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
    Some(value)
}

impl PlainType {
    /// Returns `None` if `leaf` is repeated, or has a type that only the Arrow reader decodes.
    pub fn new(leaf: &ColumnDescriptor, logical_type: &DataType) -> Option<PlainType> {
        use DataType as T;
        let width = match (leaf.physical_type(), logical_type) {
            (_, T::Null | T::Decimal256(..) | T::Decimal128(_, ..0)) => return None,
            _ if leaf.max_rep_level() > 0 || logical_type.is_nested() => return None,
            (Physical::INT32, _) | (Physical::FLOAT, T::Float32) => Some(4),
            (Physical::INT64, _) | (Physical::DOUBLE, T::Float64) => Some(8),
            (Physical::BYTE_ARRAY, T::Utf8 | T::Binary) => None,
            (Physical::FIXED_LEN_BYTE_ARRAY, T::Decimal128(..)) if (1..=16).contains(&leaf.type_length()) => {
                Some(leaf.type_length() as usize)
            }
            (Physical::FIXED_LEN_BYTE_ARRAY, T::Utf8 | T::Timestamp(..) | T::FixedSizeBinary(_))
                if leaf.type_length() > 0 =>
            {
                Some(leaf.type_length() as usize)
            }
            _ => return None,
        };
        Some(PlainType { physical_type: leaf.physical_type(), logical_type: logical_type.clone(), width })
    }

    /// Consumes `count` values from the front of `data`.
    pub fn skip_values(&self, data: &mut &[u8], count: usize) -> Result<()> {
        match self.width {
            Some(width) => data.split_off(..count.saturating_mul(width)).map(drop),
            None => (0..count).try_for_each(|_| split_byte_array(data).map(drop)),
        }
        .ok_or_else(truncation_error)
    }

    /// Consumes `count` values from the front of `data`, and appends to `out` a cell for each, or only for those at
    /// the indexes `selection`. For byte arrays those must be ascending.
    pub fn read_values(
        &self,
        data: &mut &[u8],
        count: usize,
        selection: Option<&[u32]>,
        converter: &mut ArrayConverter,
        out: &mut Vec<Cell>,
    ) -> Result<()> {
        let Some(width) = self.width else {
            return self.read_byte_arrays(data, count, selection, converter, out).ok_or_else(truncation_error);
        };
        let bytes = data.split_off(..count.saturating_mul(width)).ok_or_else(truncation_error)?;
        let values = FixedWidthValues { bytes, selection, converter, out };
        match self.physical_type {
            Physical::INT32 if self.logical_type == DataType::UInt32 => {
                values.convert_integers(&self.logical_type, |bytes| u32::from_le_bytes(bytes).into())
            }
            Physical::INT32 => values.convert_integers(&self.logical_type, |bytes| i32::from_le_bytes(bytes).into()),
            Physical::INT64 => values.convert_integers(&self.logical_type, i64::from_le_bytes),
            Physical::FLOAT => {
                values.convert(|converter, bytes| make_float_cell(widen_f32(f32::from_le_bytes(bytes)), converter.text))
            }
            Physical::DOUBLE => values.convert_inline(
                |bytes| Cell::double(f64::from_le_bytes(bytes)),
                |converter, bytes| make_float_cell(f64::from_le_bytes(bytes), converter.text),
            ),
            _ => values.convert_byte_strings(width, &self.logical_type),
        }
        Ok(())
    }

    fn read_byte_arrays(
        &self,
        data: &mut &[u8],
        count: usize,
        selection: Option<&[u32]>,
        converter: &mut ArrayConverter,
        out: &mut Vec<Cell>,
    ) -> Option<()> {
        let (first_index, text_start, page) = (out.len(), converter.text.len(), *data);
        // If every length is an ASCII byte, the values are UTF-8 if and only if the copied range is.
        let mut has_ascii_lengths = false;
        if selection.is_none() && page.len() <= ROW_LIMIT && text_start + page.len() <= i32::MAX as usize {
            out.resize(first_index + count, Cell::NULL);
            let (mut offset, mut length_bits) = (0, 0);
            for cell in &mut out[first_index..] {
                let len = u32::from_le_bytes(*page.get(offset..)?.first_chunk()?) as usize;
                *cell = Cell::text(text_start + offset + LENGTH_PREFIX_SIZE, len & Cell::MAX_LEN);
                offset += LENGTH_PREFIX_SIZE + len;
                length_bits |= len;
            }
            converter.text.append(data.split_off(..offset)?);
            has_ascii_lengths = length_bits < 0x80;
        } else {
            let mut selected_indexes = selection.map(|selection| selection.iter().peekable());
            for index in 0..count as u32 {
                let value = split_byte_array(data)?;
                if selected_indexes.as_mut().is_none_or(|indexes| indexes.next_if_eq(&&index).is_some()) {
                    out.push(converter.build_cell(Kind::Text, |text| text.append(value)));
                }
            }
        }
        let copied_range = has_ascii_lengths.then_some(text_start..converter.text.len());
        converter.decode_binary_cells(&mut out[first_index..], &self.logical_type, copied_range);
        Some(())
    }
}

/// Consecutive values of one size, and the destination of their cells.
struct FixedWidthValues<'a, 'b> {
    bytes: &'a [u8],
    selection: Option<&'a [u32]>,
    converter: &'a mut ArrayConverter<'b>,
    out: &'a mut Vec<Cell>,
}

impl FixedWidthValues<'_, '_> {
    #[inline(always)]
    fn convert<const WIDTH: usize>(self, convert_value: impl Fn(&mut ArrayConverter, [u8; WIDTH]) -> Cell) {
        let (values, converter) = (self.bytes.as_chunks::<WIDTH>().0, self.converter);
        match self.selection {
            None => self.out.extend(values.iter().map(|&value| convert_value(converter, value))),
            Some(indexes) => {
                self.out.extend(indexes.iter().map(|&index| convert_value(converter, values[index as usize])))
            }
        }
    }

    /// Like [`FixedWidthValues::convert`], but with SIMD if `to_inline_cell` accepts every value.
    #[inline(always)]
    fn convert_inline<const WIDTH: usize>(
        self,
        to_inline_cell: impl Fn([u8; WIDTH]) -> Option<Cell>,
        convert_value: impl Fn(&mut ArrayConverter, [u8; WIDTH]) -> Cell,
    ) {
        let (values, first_index) = (self.bytes.as_chunks::<WIDTH>().0, self.out.len());
        if self.selection.is_none() {
            let mut failures = 0;
            self.out.resize(first_index + values.len(), Cell::EMPTY);
            dispatch!(Level::new(), _simd => for (cell, &value) in self.out[first_index..].iter_mut().zip(values) {
                let inline_cell = to_inline_cell(value);
                failures |= u64::from(inline_cell.is_none());
                *cell = inline_cell.unwrap_or(Cell::EMPTY);
            });
            if failures == 0 {
                return;
            }
            self.out.truncate(first_index);
        }
        self.convert(convert_value);
    }

    fn convert_integers<const WIDTH: usize>(self, logical_type: &DataType, load: impl Fn([u8; WIDTH]) -> i64) {
        match *logical_type {
            DataType::Date32 => self.convert_inline(
                |bytes| Cell::date(load(bytes)),
                |converter, bytes| converter.convert_date(load(bytes)),
            ),
            DataType::Timestamp(TimeUnit::Microsecond, ref zone) => {
                let is_utc = zone.is_some();
                self.convert_inline(
                    |bytes| Cell::timestamp(load(bytes), is_utc),
                    |converter, bytes| converter.convert_timestamp(load(bytes), TimeUnit::Microsecond, is_utc),
                )
            }
            DataType::Timestamp(unit, ref zone) => {
                self.convert(|converter, bytes| converter.convert_timestamp(load(bytes), unit, zone.is_some()))
            }
            DataType::Time32(unit) | DataType::Time64(unit) => {
                self.convert(|converter, bytes| converter.convert_time_of_day(load(bytes), unit))
            }
            DataType::UInt64 => {
                self.convert(|converter, bytes| make_decimal_cell((load(bytes) as u64).into(), 0, converter.text))
            }
            DataType::Decimal128(_, scale) => self.convert_inline(
                |bytes| Cell::decimal(load(bytes), scale as u32),
                |converter, bytes| make_decimal_cell(load(bytes).into(), scale as u32, converter.text),
            ),
            _ => self.convert_inline(
                |bytes| Cell::decimal(load(bytes), 0),
                |converter, bytes| make_decimal_cell(load(bytes).into(), 0, converter.text),
            ),
        }
    }

    /// Converts FIXED_LEN_BYTE_ARRAY values. A decimal's mantissa is big-endian two's complement.
    fn convert_byte_strings(self, width: usize, logical_type: &DataType) {
        let mut convert_value = |index: usize| {
            let rest = &self.bytes[index * width..];
            let DataType::Decimal128(_, scale) = *logical_type else {
                return self.converter.convert_fixed_length(&rest[..width], logical_type);
            };
            let word = rest.first_chunk().copied().unwrap_or_else(|| {
                let mut padded = [0; 16];
                padded[..width].copy_from_slice(&rest[..width]);
                padded
            });
            make_decimal_cell(i128::from_be_bytes(word) >> (128 - 8 * width), scale as u32, self.converter.text)
        };
        match self.selection {
            None => self.out.extend((0..self.bytes.len() / width).map(convert_value)),
            Some(indexes) => self.out.extend(indexes.iter().map(|&index| convert_value(index as usize))),
        }
    }
}
