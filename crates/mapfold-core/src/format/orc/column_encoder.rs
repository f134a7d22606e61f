//! Encodes Arrow arrays as the streams of one stripe.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray};
use arrow_schema::{DataType, TimeUnit};
use prost::Message;

use super::compression::{Compression, compress_stream};
use super::proto::{ColumnEncoding, ColumnStatistics, EncodingKind, StreamInformation, StreamKind, StripeFooter};
use super::rle_encoder::{Signedness, encode_booleans, encode_bytes, encode_integers, encode_varint};
use super::times::encode_timestamp;
use crate::error::IoContext;
use crate::format::typed::{get_child_fields, get_fraction_digits};
use crate::{Error, Result, fail};

/// A dictionary is abandoned once it has this many entries more than half of the values so far.
const DICTIONARY_ALLOWANCE: usize = 16 << 10;

pub struct EncodedStripe {
    /// The streams, followed by the footer.
    pub bytes: Vec<u8>,
    pub data_length: usize,
    /// By column id. The count of the root is the number of rows.
    pub statistics: Vec<ColumnStatistics>,
}

struct StripeEncoder<'a> {
    path: &'a str,
    compression: Compression,
    bytes: Vec<u8>,
    footer: StripeFooter,
    statistics: Vec<ColumnStatistics>,
}

/// Encodes `batches`, which are non-empty struct arrays of rows. `path` is used in error messages.
pub fn encode_stripe(batches: &[ArrayRef], compression: Compression, path: &str) -> Result<EncodedStripe> {
    let footer = StripeFooter { writer_time_zone: "GMT".into(), ..StripeFooter::default() };
    let mut encoder = StripeEncoder { path, compression, bytes: Vec::new(), footer, statistics: Vec::new() };
    encoder.encode_column(batches)?;
    let StripeEncoder { mut bytes, footer, statistics, .. } = encoder;
    let data_length = bytes.len();
    compress_stream(compression, &footer.encode_to_vec(), &mut bytes).at(path)?;
    Ok(EncodedStripe { bytes, data_length, statistics })
}

fn iter_primitives<T: ArrowPrimitiveType>(arrays: &[ArrayRef]) -> impl Iterator<Item = T::Native> {
    arrays.iter().flat_map(|array| array.as_primitive::<T>().values()).copied()
}

/// Encodes `values` a few thousand at a time, to bound the memory that they take as 64-bit integers.
fn encode_integer_stream(mut values: impl Iterator<Item = i64>, signedness: Signedness) -> Vec<u8> {
    let (mut stream, mut batch) = (Vec::new(), Vec::new());
    loop {
        batch.clear();
        batch.extend(values.by_ref().take(8192));
        if batch.is_empty() {
            return stream;
        }
        encode_integers(&batch, signedness, &mut stream);
    }
}

fn encode_signed<T: ArrowPrimitiveType<Native: Into<i64>>>(arrays: &[ArrayRef]) -> Vec<u8> {
    encode_integer_stream(iter_primitives::<T>(arrays).map(Into::into), Signedness::Signed)
}

fn encode_lengths(lengths: impl Iterator<Item = usize>) -> Vec<u8> {
    encode_integer_stream(lengths.map(|len| len as i64), Signedness::Unsigned)
}

/// Returns the distinct `values` in ascending order, and the index of each value among them. Returns `None` if most
/// values are distinct.
fn build_dictionary<'a>(values: impl Iterator<Item = &'a [u8]>) -> Option<(Vec<&'a [u8]>, Vec<u32>)> {
    let (mut ids, mut indexes) = (foldhash::HashMap::default(), Vec::new());
    for value in values {
        let next_id = ids.len() as u32;
        indexes.push(*ids.entry(value).or_insert(next_id));
        (ids.len() <= indexes.len() / 2 + DICTIONARY_ALLOWANCE).then_some(())?;
    }
    (!ids.is_empty() && ids.len() <= indexes.len() / 2).then_some(())?;
    let (mut ranks, mut entries) = (vec![0; ids.len()], Vec::from_iter(ids));
    entries.sort_unstable();
    (0..).zip(&entries).for_each(|(rank, &(_, id))| ranks[id as usize] = rank);
    indexes.iter_mut().for_each(|index| *index = ranks[*index as usize]);
    Some((entries.into_iter().map(|(entry, _)| entry).collect(), indexes))
}

/// Returns the array of the child at `index`, for only the rows of `parent`.
fn get_child_array(parent: &ArrayRef, index: usize) -> ArrayRef {
    let (items, offsets) = match parent.data_type() {
        DataType::List(_) => (parent.as_list::<i32>().values(), parent.as_list::<i32>().value_offsets()),
        DataType::Map(..) => (parent.as_map().entries().column(index), parent.as_map().value_offsets()),
        _ => return parent.as_struct().column(index).clone(),
    };
    items.slice(offsets[0] as usize, (offsets[parent.len()] - offsets[0]) as usize)
}

impl StripeEncoder<'_> {
    /// Appends a stream of the most recently added column.
    fn append_stream(&mut self, kind: StreamKind, bytes: &[u8]) -> Result<()> {
        let (start, column_id) = (self.bytes.len(), self.statistics.len() as u32 - 1);
        compress_stream(self.compression, bytes, &mut self.bytes).at(self.path)?;
        let length = (self.bytes.len() - start) as u64;
        self.footer.streams.push(StreamInformation { kind: kind.into(), column_id, length });
        Ok(())
    }

    /// Adds the next column, whose values are the concatenation of `arrays`, and then its descendants.
    fn encode_column(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        let value_count = arrays.iter().map(|array| (array.len() - array.null_count()) as u64).sum();
        let has_null = arrays.iter().any(|array| array.null_count() > 0);
        self.statistics.push(ColumnStatistics { value_count, has_null: Some(has_null), ..ColumnStatistics::default() });
        if has_null {
            let presence = arrays.iter().flat_map(|array| (0..array.len()).map(|row| array.is_valid(row)));
            self.append_stream(StreamKind::Present, &encode_booleans(presence))?;
        }
        let remove_nulls = |array: &ArrayRef| match array.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => arrow_select::filter::filter(array, &BooleanArray::new(nulls.inner().clone(), None)),
            None => Ok(array.clone()),
        };
        let arrays: Result<Vec<_>, _> = arrays.iter().map(remove_nulls).collect();
        let arrays = arrays.map_err(|error| Error::Io(format!("{}: cannot be written as ORC: {error}", self.path)))?;
        let encoding = self.encode_values(&arrays)?;
        self.footer.encodings.push(encoding);
        for index in 0..get_child_fields(arrays[0].data_type()).len() {
            self.encode_column(&arrays.iter().map(|array| get_child_array(array, index)).collect::<Vec<_>>())?;
        }
        Ok(())
    }

    /// Appends the streams for `arrays`, which have no nulls.
    fn encode_values(&mut self, arrays: &[ArrayRef]) -> Result<ColumnEncoding> {
        use StreamKind::{Data, Length, Secondary};
        let datatype = arrays[0].data_type();
        let streams = match *datatype {
            DataType::Boolean => {
                vec![(Data, encode_booleans(arrays.iter().flat_map(|array| array.as_boolean().values())))]
            }
            DataType::Int8 => {
                let bytes: Vec<_> = iter_primitives::<Int8Type>(arrays).map(i8::cast_unsigned).collect();
                vec![(Data, encode_bytes(&bytes))]
            }
            DataType::Int16 => vec![(Data, encode_signed::<Int16Type>(arrays))],
            DataType::Int32 => vec![(Data, encode_signed::<Int32Type>(arrays))],
            DataType::Int64 => vec![(Data, encode_signed::<Int64Type>(arrays))],
            DataType::Date32 => vec![(Data, encode_signed::<Date32Type>(arrays))],
            DataType::Float32 => {
                vec![(Data, iter_primitives::<Float32Type>(arrays).flat_map(f32::to_le_bytes).collect())]
            }
            DataType::Float64 => {
                vec![(Data, iter_primitives::<Float64Type>(arrays).flat_map(f64::to_le_bytes).collect())]
            }
            DataType::Decimal128(_, scale) => {
                let (mut mantissas, values) = (Vec::new(), || iter_primitives::<Decimal128Type>(arrays));
                values().for_each(|value| encode_varint((value << 1 ^ value >> 127) as u128, &mut mantissas));
                let scales = encode_integer_stream(values().map(|_| scale.into()), Signedness::Signed);
                vec![(Data, mantissas), (Secondary, scales)]
            }
            DataType::Timestamp(TimeUnit::Millisecond, _) => {
                self.encode_timestamps::<TimestampMillisecondType>(arrays)?
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                self.encode_timestamps::<TimestampMicrosecondType>(arrays)?
            }
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                self.encode_timestamps::<TimestampNanosecondType>(arrays)?
            }
            DataType::Utf8 | DataType::Binary => return self.encode_strings(arrays),
            DataType::List(_) => {
                vec![(
                    Length,
                    encode_lengths(arrays.iter().flat_map(|array| array.as_list::<i32>().offsets().lengths())),
                )]
            }
            DataType::Map(..) => {
                vec![(Length, encode_lengths(arrays.iter().flat_map(|array| array.as_map().offsets().lengths())))]
            }
            DataType::Struct(_) => Vec::new(),
            _ => fail!("{}: ORC has no type for {datatype}; convert the column with text(x)", self.path),
        };
        streams.iter().try_for_each(|(kind, bytes)| self.append_stream(*kind, bytes))?;
        let has_no_integers =
            datatype.is_floating() || matches!(datatype, DataType::Boolean | DataType::Int8 | DataType::Struct(_));
        let kind = if has_no_integers { EncodingKind::Direct } else { EncodingKind::DirectV2 };
        Ok(ColumnEncoding { kind: kind.into(), dictionary_size: None })
    }

    fn encode_timestamps<T: ArrowTimestampType>(&self, arrays: &[ArrayRef]) -> Result<Vec<(StreamKind, Vec<u8>)>> {
        let ticks_per_second = 10i64.pow(get_fraction_digits(T::UNIT));
        let values = iter_primitives::<T>(arrays).map(|ticks| encode_timestamp(ticks, ticks_per_second));
        let Some((seconds, nanos)) = values.collect::<Option<(Vec<_>, Vec<_>)>>() else {
            fail!(
                "{}: ORC cannot store a time between 1969-12-31 23:59:59.001 and 1970; convert the column with text(x), \
                 or write Parquet",
                self.path
            );
        };
        Ok(vec![
            (StreamKind::Data, encode_integer_stream(seconds.into_iter(), Signedness::Signed)),
            (StreamKind::Secondary, encode_integer_stream(nanos.into_iter(), Signedness::Unsigned)),
        ])
    }

    fn encode_strings(&mut self, arrays: &[ArrayRef]) -> Result<ColumnEncoding> {
        let to_binary = |array: &Arc<dyn Array>| match array.as_string_opt::<i32>() {
            Some(strings) => BinaryArray::from(strings.clone()),
            None => array.as_binary::<i32>().clone(),
        };
        let binary_arrays: Vec<_> = arrays.iter().map(to_binary).collect();
        let values = || binary_arrays.iter().flat_map(|array| (0..array.len()).map(|row| array.value(row)));
        // Other readers accept no dictionary for a binary column.
        let is_string = *arrays[0].data_type() == DataType::Utf8;
        let Some((entries, indexes)) = is_string.then(|| build_dictionary(values())).flatten() else {
            let mut bytes = Vec::new();
            values().for_each(|value| bytes.extend_from_slice(value));
            self.append_stream(StreamKind::Data, &bytes)?;
            self.append_stream(StreamKind::Length, &encode_lengths(values().map(<[u8]>::len)))?;
            return Ok(ColumnEncoding { kind: EncodingKind::DirectV2.into(), dictionary_size: None });
        };
        self.append_stream(StreamKind::Data, &encode_lengths(indexes.into_iter().map(|index| index as usize)))?;
        self.append_stream(StreamKind::Length, &encode_lengths(entries.iter().map(|entry| entry.len())))?;
        self.append_stream(StreamKind::DictionaryData, &entries.concat())?;
        Ok(ColumnEncoding { kind: EncodingKind::DictionaryV2.into(), dictionary_size: Some(entries.len() as u32) })
    }
}
