//! Decodes a top-level column of numbers, times or strings as its chunks are read. Only the presence stream has an entry
//! for a null.

use std::sync::Arc;

use arrow_array::types::{ArrowPrimitiveType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int64Type};
use arrow_array::{ArrayRef, BinaryArray, PrimitiveArray, TimestampMicrosecondArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::DataType;

use super::arrays::ArrayImporter;
use super::proto::{StreamKind, TypeKind};
use super::rle_decoder::{self, IntegerDecoder, RunDecoder, sum_lengths};
use super::rle_encoder::Signedness;
use super::schema::ColumnType;
use super::stream::{Positions, Stream};
use super::stripe::StripeSource;
use super::times::{TimeConventions, TimestampConverter, decode_stored_timestamp};
use crate::Result;
use crate::block::Cell;
use crate::format::parquet::{ArrayConverter, insert_nulls};

/// Dictionary entries up to this length are not looked up to measure a batch.
const SHORT_ENTRY_LEN: usize = 64;
/// The number of dictionary entries that are decoded at a time.
const DICTIONARY_STEP: usize = 4096;

pub struct FlatDecoder<'a> {
    logical_type: &'a DataType,
    /// `None` if the stripe has no nulls in this column.
    presence: Option<RunDecoder<'a, bool>>,
    values: ValueDecoder<'a>,
}

enum ValueDecoder<'a> {
    Integer(IntegerDecoder<'a>),
    Float(Stream<'a>),
    Date { days: IntegerDecoder<'a>, conventions: TimeConventions },
    Timestamp { seconds: IntegerDecoder<'a>, nanos: IntegerDecoder<'a>, converter: &'a TimestampConverter },
    Decimal { mantissas: RunDecoder<'a, i128>, scales: IntegerDecoder<'a>, scale: i8 },
    Bytes { data: Stream<'a>, lengths: IntegerDecoder<'a> },
    Dictionary { indexes: IntegerDecoder<'a>, dictionary: Dictionary },
}

/// The entries of a dictionary, as cells of the text that the stripe's blocks begin with.
struct Dictionary {
    entries: Vec<Cell>,
    max_entry_len: usize,
    has_errors: bool,
}

fn count_present(presence: &[bool]) -> usize {
    presence.iter().map(|&is_present| u32::from(is_present)).sum::<u32>() as usize
}

fn build_primitives<T: ArrowPrimitiveType>(values: impl Iterator<Item = T::Native>) -> PrimitiveArray<T> {
    PrimitiveArray::new(Vec::from_iter(values).into(), None)
}

/// The sum of `lengths` must be less than 2^31.
fn read_byte_array(lengths: &[i64], data: &mut Stream) -> Result<ArrayRef> {
    let offsets = OffsetBuffer::<i32>::from_lengths(lengths.iter().map(|&len| len as usize));
    let bytes = data.read_bytes(offsets[lengths.len()] as usize)?;
    Ok(Arc::new(BinaryArray::new(offsets, bytes.into(), None)))
}

impl Dictionary {
    fn read(column_type: &ColumnType, source: &StripeSource, converter: &mut ArrayConverter) -> Result<Dictionary> {
        let (id, mut entries, mut max_entry_len) = (column_type.id, Vec::new(), 0);
        let mut lengths = source.open_integers(id, StreamKind::Length, Signedness::Unsigned);
        let mut data = source.open_stream(id, StreamKind::DictionaryData);
        let entry_count = source.layout.get_encoding(id).dictionary_size() as usize;
        converter.has_errors = false;
        while entries.len() < entry_count {
            let lengths = lengths.read_values(DICTIONARY_STEP.min(entry_count - entries.len()))?;
            let text_len = converter.text.len() + sum_lengths(lengths);
            if text_len > i32::MAX as usize / 2 {
                return Err(data.build_error("its dictionaries exceed 1 GiB"));
            }
            source.reserve_memory(text_len + size_of_val(&*entries))?;
            max_entry_len = lengths.iter().fold(max_entry_len, |max_len, &len| max_len.max(len as usize));
            converter.convert_array(&read_byte_array(lengths, &mut data)?, &column_type.logical_type, &mut entries);
        }
        Ok(Dictionary { entries, max_entry_len, has_errors: converter.has_errors })
    }
}

impl<'a> FlatDecoder<'a> {
    /// [`ColumnType::is_flat`] must be true. The entries of a dictionary are appended to the text of `converter`.
    pub fn open(
        column_type: &'a ColumnType,
        source: &StripeSource<'a>,
        importer: &'a ArrayImporter,
        converter: &mut ArrayConverter,
    ) -> Result<FlatDecoder<'a>> {
        use {StreamKind as S, TypeKind as T};
        let (id, logical_type) = (column_type.id, &column_type.logical_type);
        let open_stream = |kind| source.open_stream(id, kind);
        let open_signed = |kind| source.open_integers(id, kind, Signedness::Signed);
        let open_unsigned = |kind| source.open_integers(id, kind, Signedness::Unsigned);
        let values = match column_type.kind {
            T::Short | T::Int | T::Long => ValueDecoder::Integer(open_signed(S::Data)),
            T::Float | T::Double => ValueDecoder::Float(open_stream(S::Data)),
            T::Date => ValueDecoder::Date { days: open_signed(S::Data), conventions: importer.conventions },
            T::Timestamp | T::TimestampInstant => ValueDecoder::Timestamp {
                seconds: open_signed(S::Data),
                nanos: open_unsigned(S::Secondary),
                converter: importer.get_timestamp_converter(column_type.kind),
            },
            _ if let DataType::Decimal128(_, scale) = *logical_type => ValueDecoder::Decimal {
                mantissas: RunDecoder::new(open_stream(S::Data), rle_decoder::decode_mantissas),
                scales: open_signed(S::Secondary),
                scale,
            },
            _ if source.layout.get_encoding(id).has_dictionary() => ValueDecoder::Dictionary {
                indexes: open_unsigned(S::Data),
                dictionary: Dictionary::read(column_type, source, converter)?,
            },
            _ => ValueDecoder::Bytes { data: open_stream(S::Data), lengths: open_unsigned(S::Length) },
        };
        let open_presence = || RunDecoder::new(open_stream(S::Present), rle_decoder::decode_boolean_run);
        let presence = (!source.layout.find_stream(id, S::Present).is_empty()).then(open_presence);
        Ok(FlatDecoder { logical_type, presence, values })
    }

    /// Returns the number of positions that [`FlatDecoder::seek`] consumes, if each stream has `stream_position_count`.
    pub fn count_positions(&self, stream_position_count: usize) -> usize {
        let run_position_count = stream_position_count + 1;
        let presence_count = if self.presence.is_some() { run_position_count + 1 } else { 0 };
        presence_count
            + match self.values {
                ValueDecoder::Float(_) => stream_position_count,
                ValueDecoder::Timestamp { .. } => 2 * run_position_count,
                ValueDecoder::Decimal { .. } | ValueDecoder::Bytes { .. } => stream_position_count + run_position_count,
                _ => run_position_count,
            }
    }

    /// Moves to the first row of the row group that has `positions`.
    pub fn seek(&mut self, positions: &mut Positions) -> Result<()> {
        if let Some(presence) = &mut self.presence {
            presence.seek_stream(positions)?;
            presence.skip_values(positions, u8::BITS as usize)?;
            presence.skip_values(positions, 1)?;
        }
        match &mut self.values {
            ValueDecoder::Float(data) => data.seek(positions),
            ValueDecoder::Integer(decoder)
            | ValueDecoder::Date { days: decoder, .. }
            | ValueDecoder::Dictionary { indexes: decoder, .. } => decoder.seek(positions),
            ValueDecoder::Timestamp { seconds, nanos, .. } => seconds.seek(positions).and(nanos.seek(positions)),
            ValueDecoder::Decimal { mantissas, scales, .. } => {
                mantissas.seek_stream(positions).and(scales.seek(positions))
            }
            ValueDecoder::Bytes { data, lengths } => data.seek(positions).and(lengths.seek(positions)),
        }
    }

    fn count_values(&mut self, row_count: usize) -> Result<usize> {
        self.presence.as_mut().map_or(Ok(row_count), |presence| presence.peek_values(row_count).map(count_present))
    }

    /// Returns the approximate size in bytes of the text of the next `row_count` rows.
    pub fn measure_rows(&mut self, row_count: usize) -> Result<usize> {
        let count = self.count_values(row_count)?;
        Ok(match &mut self.values {
            ValueDecoder::Bytes { lengths, .. } => sum_lengths(lengths.peek_values(count)?),
            ValueDecoder::Dictionary { indexes, dictionary } if dictionary.max_entry_len > SHORT_ENTRY_LEN => {
                let indexes = indexes.peek_values(count)?.iter();
                indexes.filter_map(|&index| dictionary.entries.get(index as usize)).map(|entry| entry.len()).sum()
            }
            _ => 0,
        })
    }

    /// Fills the empty `cells` with the next `row_count` rows, whose measured size must be less than 2 GiB.
    pub fn read_cells(
        &mut self,
        row_count: usize,
        converter: &mut ArrayConverter,
        cells: &mut Vec<Cell>,
    ) -> Result<()> {
        let count = self.count_values(row_count)?;
        self.read_values(count, converter, cells)?;
        if let Some(presence) = &mut self.presence {
            let presence = presence.read_values(row_count)?;
            insert_nulls(cells, 0, if count < row_count { presence } else { &[] }, true, Cell::NULL);
        }
        Ok(())
    }

    fn read_values(&mut self, count: usize, converter: &mut ArrayConverter, cells: &mut Vec<Cell>) -> Result<()> {
        let array: ArrayRef = match &mut self.values {
            ValueDecoder::Integer(decoder) if matches!(self.logical_type, DataType::Timestamp(..)) => {
                Arc::new(TimestampMicrosecondArray::from(decoder.read_values(count)?.to_vec()))
            }
            ValueDecoder::Integer(decoder) => {
                Arc::new(build_primitives::<Int64Type>(decoder.read_values(count)?.iter().copied()))
            }
            ValueDecoder::Float(data) if *self.logical_type == DataType::Float32 => {
                let (floats, _) = data.read_bytes(count * size_of::<f32>())?.as_chunks();
                Arc::new(build_primitives::<Float32Type>(floats.iter().copied().map(f32::from_le_bytes)))
            }
            ValueDecoder::Float(data) => {
                let (floats, _) = data.read_bytes(count * size_of::<f64>())?.as_chunks();
                Arc::new(build_primitives::<Float64Type>(floats.iter().copied().map(f64::from_le_bytes)))
            }
            ValueDecoder::Date { days, conventions } => {
                let convert_days = |&days: &i64| conventions.convert_days(days).try_into().unwrap_or(i32::MAX);
                Arc::new(build_primitives::<Date32Type>(days.read_values(count)?.iter().map(convert_days)))
            }
            ValueDecoder::Timestamp { seconds, nanos, converter } => {
                let parts = seconds.read_values(count)?.iter().zip(nanos.read_values(count)?);
                converter.build_array(parts.map(|(&seconds, &nanos)| decode_stored_timestamp(seconds, nanos)), None)
            }
            ValueDecoder::Decimal { mantissas, scales, scale } => {
                let mut values = mantissas.read_values(count)?.to_vec();
                for (value, &own_scale) in values.iter_mut().zip(scales.read_values(count)?) {
                    if own_scale != i64::from(*scale) {
                        let reason = "a decimal does not fit the type of its column";
                        *value = rescale_mantissa(*value, own_scale, *scale)
                            .ok_or_else(|| mantissas.stream.build_error(reason))?;
                    }
                }
                let array = PrimitiveArray::<Decimal128Type>::new(values.into(), None);
                Arc::new(array.with_data_type(self.logical_type.clone()))
            }
            ValueDecoder::Bytes { data, lengths } => read_byte_array(lengths.read_values(count)?, data)?,
            ValueDecoder::Dictionary { indexes, dictionary: Dictionary { entries, has_errors, .. } } => {
                let (entries, mut is_valid) = (entries.as_slice(), true);
                cells.extend(indexes.read_values(count)?.iter().map(|&index| {
                    is_valid &= (index as usize) < entries.len();
                    entries.get(index as usize).copied().unwrap_or(Cell::NULL)
                }));
                converter.has_errors |= *has_errors;
                return is_valid.ok_or_else(|| indexes.stream.build_error("an index lies outside its dictionary"));
            }
        };
        converter.convert_array(&array, self.logical_type, cells);
        Ok(())
    }
}

/// Converts a mantissa from `own_scale` to `scale`. Returns `None` if that overflows or loses digits.
fn rescale_mantissa(mantissa: i128, own_scale: i64, scale: i8) -> Option<i128> {
    let factor = 10i128.checked_pow(own_scale.abs_diff(scale.into()).try_into().ok()?)?;
    if own_scale < scale.into() {
        mantissa.checked_mul(factor)
    } else {
        (mantissa % factor == 0).then(|| mantissa / factor)
    }
}
