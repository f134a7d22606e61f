//! Decodes the columns that are not flat, through the `orc-rust` crate.

use arrow_array::ArrayRef;
use orc_rust::array_decoder::{ArrayBatchDecoder, array_decoder_factory};

use super::arrays::{ArrayImporter, choose_decoded_type};
use super::file::call_guarded;
use super::item_counts::check_item_count;
use super::proto::{StreamInformation, StreamKind, StripeFooter, TypeKind};
use super::rle_encoder::Signedness;
use super::schema::ColumnType;
use super::stripe::StripeSource;
use super::tail::FileMetadata;
use crate::Result;

type Decoders = Vec<Box<dyn ArrayBatchDecoder>>;

/// Decodes several top-level columns.
pub struct GeneralDecoder<'a> {
    path: &'a str,
    /// Each column, and whether the stored seconds of its timestamps are decoded separately as well.
    columns: Vec<(&'a ColumnType, bool)>,
    decoders: Decoders,
    seconds_decoders: Decoders,
}

impl<'a> GeneralDecoder<'a> {
    /// Opens the top-level columns at `root_indexes`.
    pub fn open(source: &StripeSource<'a>, metadata: &'a FileMetadata, root_indexes: &[usize]) -> Result<Self> {
        let needs_seconds = |&index: &usize| {
            let ColumnType { id, end_id, .. } = metadata.columns[index];
            metadata.signed_nanos_ids.iter().any(|signed_id| (id..end_id).contains(signed_id))
        };
        let seconds_indexes: Vec<_> = root_indexes.iter().copied().filter(needs_seconds).collect();
        Ok(GeneralDecoder {
            path: &source.file.path,
            columns: root_indexes.iter().map(|index| (&metadata.columns[*index], needs_seconds(index))).collect(),
            decoders: open_decoders(source, metadata, root_indexes, false)?,
            seconds_decoders: open_decoders(source, metadata, &seconds_indexes, true)?,
        })
    }

    /// Returns an array of the next `row_count` rows for each column.
    pub fn read_arrays(&mut self, row_count: usize, importer: &ArrayImporter) -> Result<Vec<ArrayRef>> {
        call_guarded(self.path, || {
            let (mut arrays, mut seconds_decoders) = (Vec::new(), self.seconds_decoders.iter_mut());
            for (decoder, &(column_type, needs_seconds)) in self.decoders.iter_mut().zip(&self.columns) {
                let seconds = match needs_seconds.then(|| seconds_decoders.next()).flatten() {
                    Some(decoder) => Some(decoder.next_batch(row_count, None)?.to_data()),
                    None => None,
                };
                let data = decoder.next_batch(row_count, None)?.to_data();
                arrays.push(importer.import_array(&data, seconds.as_ref(), column_type)?);
            }
            Ok(arrays)
        })
    }
}

/// Returns a decoder for each of the top-level columns at `root_indexes`. If `reads_seconds` is true, it reads timestamps
/// as their stored seconds.
fn open_decoders(
    source: &StripeSource,
    metadata: &FileMetadata,
    root_indexes: &[usize],
    reads_seconds: bool,
) -> Result<Decoders> {
    if root_indexes.is_empty() {
        return Ok(Vec::new());
    }
    let (file, mut types, mut is_read) = (source.file, metadata.types.clone(), vec![false; metadata.types.len()]);
    for declared in types.iter_mut().filter(|declared| reads_seconds && declared.is_timestamp()) {
        declared.kind = TypeKind::Long.into();
    }
    for column in root_indexes.iter().map(|&index| &metadata.columns[index]) {
        is_read[column.id..column.end_id].fill(true);
    }
    // The crate panics on some time zones, so the footer has none.
    let mut footer = StripeFooter { encodings: source.layout.encodings.clone(), ..StripeFooter::default() };
    let mut streams = Vec::new();
    for (id, kind, range) in source.layout.iter_data_streams().filter(|&(id, ..)| is_read[id]) {
        if kind == StreamKind::Length && [TypeKind::List, TypeKind::Map].map(i32::from).contains(&types[id].kind) {
            check_item_count(source.open_integers(id, kind, Signedness::Unsigned))?;
        }
        let stream = source.read_stored_bytes(range)?;
        file.check_chunks(&stream)?;
        footer.streams.push(StreamInformation { kind: kind.into(), column_id: id as u32, length: 0 });
        streams.push(stream);
    }
    let stripe = file.assemble_stripe(&file.describe_schema(types)?, &footer, streams)?;
    let open_decoder = |&index: &usize| {
        let column = &stripe.columns()[index];
        array_decoder_factory(column, &choose_decoded_type(&column.data_type().to_arrow_data_type()), &stripe)
    };
    call_guarded(&file.path, || Ok(root_indexes.iter().map(open_decoder).collect::<Result<_, _>>()?))
}
