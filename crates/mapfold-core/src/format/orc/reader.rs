//! Reads an ORC file as rows. A morsel is a stripe.
//!
//! A row's location is its row number in the file. A split owns the stripes that begin in its byte range.

use std::ops::Range;
use std::sync::Arc;

use super::file::OrcFile;
use super::proto::StripeInformation;
use super::scan::ScanPlan;
use super::stripe::{StripeLayout, reserve_stripe_memory};
use super::tail::{FileMetadata, read_tail};
use crate::block::Block;
use crate::buffer::Buffer;
use crate::format::arrow::BlockConverter;
use crate::format::parquet::make_seekable;
use crate::format::semaphore::{BytePermit, ByteSemaphore};
use crate::format::typed::Charset;
use crate::format::{Field, Morsel, MorselReader, ReadProjection, Reader, Split, SplitStatistics};
use crate::storage::Content;
use crate::{Result, fail};

const MAX_RETAINED_TEXT_BYTES: usize = 4 << 20;

/// Opens an ORC file. `charset` is the encoding of binary columns. `names` replace the names of a file that has none.
pub fn open(content: Content, path: &str, charset: Charset, names: &[String]) -> Result<Box<dyn Reader>> {
    let (file, mut metadata) = read_tail(make_seekable(content, path)?, path)?;
    if metadata.fields.iter().all(has_positional_name) {
        metadata.fields.iter_mut().zip(names).for_each(|(field, name)| field.name.clone_from(name));
    }
    Ok(Box::new(OrcReader { file, metadata, charset }))
}

/// Returns true for `_col0`, `_col1` and so on, which old versions of Hive wrote in place of the table's names.
fn has_positional_name(field: &Field) -> bool {
    field.name.strip_prefix("_col").is_some_and(|index| index.parse::<u32>().is_ok())
}

struct OrcReader {
    file: OrcFile,
    metadata: FileMetadata,
    charset: Charset,
}

struct StripePosition {
    stripe: StripeInformation,
    rows_before: u64,
}

impl OrcReader {
    /// Returns the non-empty stripes that begin in `byte_range`.
    fn find_stripes(&self, byte_range: Range<u64>) -> Vec<StripePosition> {
        let (mut owned_stripes, mut rows_before) = (Vec::new(), 0);
        for &stripe in &self.metadata.stripes {
            if stripe.row_count > 0 && byte_range.contains(&stripe.offset) {
                owned_stripes.push(StripePosition { stripe, rows_before });
            }
            rows_before += stripe.row_count;
        }
        owned_stripes
    }

    /// Fails if only this file of the input lacks names, since its columns would match none of the others'.
    fn check_names_match(&self, merged_fields: &[Field]) -> Result<()> {
        if self.metadata.fields.iter().all(has_positional_name) && !merged_fields.iter().all(has_positional_name) {
            fail!(
                "{}: its columns are named _col0, _col1 and so on, but other files have real names; list the table's \
                 columns with --columns",
                self.file.path
            );
        }
        Ok(())
    }
}

impl Reader for OrcReader {
    fn fields(&self) -> &[Field] {
        &self.metadata.fields
    }

    fn has_exact_types(&self) -> bool {
        self.metadata.has_exact_types
    }

    fn supports_schema_merging(&self) -> bool {
        true
    }

    fn is_splittable(&self) -> bool {
        true
    }

    fn compute_split_statistics(&self, byte_range: Range<u64>) -> Result<SplitStatistics> {
        let line_count = self.find_stripes(byte_range).iter().map(|position| position.stripe.row_count).sum();
        Ok(SplitStatistics { line_count, ..SplitStatistics::default() })
    }

    fn into_morsels(
        self: Box<Self>,
        projection: &ReadProjection,
        split: Option<Split>,
        _morsel_size: usize,
    ) -> Result<Box<dyn MorselReader>> {
        let stripes = self.find_stripes(split.map_or(0..u64::MAX, |split| split.bytes));
        // An empty file may have no columns at all.
        let projection = if stripes.is_empty() { &ReadProjection::default() } else { projection };
        projection.merged_fields.as_deref().map_or(Ok(()), |fields| self.check_names_match(fields))?;
        let OrcReader { file, metadata, charset } = *self;
        let converter = BlockConverter::new(&metadata.fields, projection, &file.path, charset)?;
        Ok(Box::new(StripeReader {
            plan: Arc::new(ScanPlan::new(file, metadata, converter)),
            stripes: stripes.into_iter(),
            semaphore: ByteSemaphore::new(projection.memory.total_bytes),
        }))
    }
}

struct StripeReader {
    plan: Arc<ScanPlan>,
    stripes: std::vec::IntoIter<StripePosition>,
    /// Limits the stripes of this file that are read at once.
    semaphore: Arc<ByteSemaphore>,
}

impl MorselReader for StripeReader {
    fn next_morsel(&mut self, _block: &mut Block) -> Result<Option<Box<dyn Morsel>>> {
        let Some(position) = self.stripes.next() else { return Ok(None) };
        let (file, read_modes) = (&self.plan.file, &self.plan.read_modes);
        let layout = StripeLayout::read(file, &position.stripe, read_modes)?;
        let byte_count = layout.estimate_memory(file, read_modes)?;
        reserve_stripe_memory(file, byte_count)?;
        let _permit = self.semaphore.acquire_bytes(byte_count as usize);
        Ok(Some(Box::new(StripeMorsel { plan: self.plan.clone(), position, layout, _permit })))
    }
}

struct StripeMorsel {
    plan: Arc<ScanPlan>,
    position: StripePosition,
    layout: StripeLayout,
    _permit: BytePermit,
}

impl Morsel for StripeMorsel {
    fn size(&self) -> u64 {
        let stripe = &self.position.stripe;
        stripe.index_length + stripe.data_length + stripe.footer_length
    }

    fn read(self: Box<Self>, block: &mut Block, on_block: &mut dyn FnMut(&mut Block) -> Result<()>) -> Result<()> {
        let StripePosition { stripe, rows_before } = self.position;
        let result = self.plan.read_stripe(&self.layout, rows_before..rows_before + stripe.row_count, block, on_block);
        // The permit for the dictionaries ends with the stripe.
        if block.text.memory_usage() > MAX_RETAINED_TEXT_BYTES {
            block.text = Buffer::default();
        }
        result
    }
}
