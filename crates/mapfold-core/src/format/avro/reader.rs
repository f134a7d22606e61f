//! Reads an Avro file as rows. A morsel is one or more blocks.
//!
//! A row's location is its record number in the file. A split owns the blocks that begin in its byte range.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow_avro::reader::Decoder;

use super::compression::{BlockCodec, BlockDecompressor};
use super::container::{Container, StoredBlock, build_avro_error};
use super::encoding::RecordProjector;
use super::schema::{MAX_DECIMAL_DIGITS, RecordSchema};
use crate::block::Block;
use crate::format::arrow::{BlockConverter, MAX_BLOCK_BYTES, convert_field};
use crate::format::column::check_column_count;
use crate::format::semaphore::{BytePermit, ByteSemaphore};
use crate::format::typed::Charset;
use crate::format::{Field, Morsel, MorselReader, ReadProjection, Reader, Split, SplitStatistics};
use crate::storage::Content;
use crate::sync::lock;
use crate::unwind::catch_panic;
use crate::{Error, Result};

/// The compression ratio that is assumed before a block has been read.
const ASSUMED_COMPRESSION_RATIO: usize = 6;
/// Only records of nulls take no bytes. A block with more of them than this is corrupt.
const MAX_EMPTY_RECORDS: u64 = 1 << 20;

/// Opens an Avro container file. `charset` is the encoding of `bytes` columns.
pub fn open(content: Content, path: &str, charset: Charset) -> Result<Box<dyn Reader>> {
    let (container, header) = Container::open(content, path)?;
    let (codec, schema) = (BlockCodec::parse(&header.codec_name, path)?, RecordSchema::parse(&header.schema, path)?);
    let arrow_schema = schema.create_decoder(None, 1, path)?.schema();
    check_column_count(arrow_schema.fields().len(), path)?;
    let fields =
        call_guarded(path, || Ok(arrow_schema.fields().iter().map(convert_field).collect::<Result<_, _>>()?))?;
    Ok(Box::new(AvroReader { container, codec, schema, fields, charset }))
}

/// Runs `call`, a call into the Arrow crates. Errors and panics become errors that name `path`.
fn call_guarded<T>(path: &str, call: impl FnOnce() -> Result<T, Box<dyn std::error::Error>>) -> Result<T> {
    let result = catch_panic(call).map_err(|_| build_avro_error(path, "its structure is inconsistent"))?;
    result.map_err(|error| match error.to_string().rsplit("rror: ").next().unwrap_or_default() {
        reason if reason.ends_with("in 32 bytes without overflow") => Error::Data(format!(
            "{path}: an Avro decimal exceeds the limit of {MAX_DECIMAL_DIGITS} digits; write it as a string"
        )),
        reason => build_avro_error(path, reason),
    })
}

struct AvroReader {
    container: Container,
    codec: BlockCodec,
    schema: RecordSchema,
    fields: Vec<Field>,
    charset: Charset,
}

impl Reader for AvroReader {
    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn has_exact_types(&self) -> bool {
        true
    }

    fn supports_schema_merging(&self) -> bool {
        true
    }

    fn is_splittable(&self) -> bool {
        self.container.file.is_some()
    }

    fn compute_split_statistics(&self, byte_range: Range<u64>) -> Result<SplitStatistics> {
        let (mut container, mut statistics) = (self.container.open_range(byte_range)?, SplitStatistics::default());
        while let Some(block) = container.as_mut().map_or(Ok(None), Container::read_block)? {
            statistics.line_count += block.record_count;
        }
        Ok(statistics)
    }

    fn into_morsels(
        self: Box<Self>,
        projection: &ReadProjection,
        split: Option<Split>,
        morsel_size: usize,
    ) -> Result<Box<dyn MorselReader>> {
        let AvroReader { container, codec, schema, fields, charset } = *self;
        let (byte_range, row_count) = split.map_or((0..u64::MAX, 0), |split| (split.bytes, split.lines_before));
        let (path, container) = (container.path.clone(), container.open_range(byte_range)?.unwrap_or(container));
        let converter = BlockConverter::new(&fields, projection, &path, charset)?;
        let batch_len = converter.max_block_rows().min(4 * MAX_BLOCK_BYTES / schema.row_bytes);
        // A projection is invalid if it omits the field that defines a named type.
        let is_projected = converter.root_indexes.len() < fields.len()
            && schema.create_decoder(Some(&converter.root_indexes), batch_len, &path).is_ok();
        let projector =
            RecordProjector::new(&schema.field_encodings, is_projected.then_some(&converter.root_indexes[..]));
        let idle_decoders = Mutex::default();
        let scan =
            Arc::new(AvroScan { path, codec, schema, converter, batch_len, projector, is_projected, idle_decoders });
        let semaphore = ByteSemaphore::new(projection.memory.total_bytes);
        Ok(Box::new(BlockReader {
            container,
            scan,
            morsel_size,
            row_count,
            semaphore,
            last_morsel_bytes: 0,
            error: None,
        }))
    }
}

/// The schema and the projection, shared by all morsels of one scan.
struct AvroScan {
    path: String,
    codec: BlockCodec,
    schema: RecordSchema,
    converter: BlockConverter,
    batch_len: usize,
    projector: RecordProjector,
    /// True if `projector` drops the fields that are not projected.
    is_projected: bool,
    /// A decoder takes about as long to create as a morsel takes to read.
    idle_decoders: Mutex<Vec<(Decoder, BlockDecompressor)>>,
}

impl AvroScan {
    fn acquire_decoder(&self) -> Result<(Decoder, BlockDecompressor)> {
        if let Some(idle) = lock(&self.idle_decoders).pop() {
            return Ok(idle);
        }
        let field_indexes = self.is_projected.then_some(&self.converter.root_indexes[..]);
        Ok((self.schema.create_decoder(field_indexes, self.batch_len, &self.path)?, BlockDecompressor::default()))
    }
}

struct BlockReader {
    container: Container,
    scan: Arc<AvroScan>,
    morsel_size: usize,
    /// The number of records in the file before the next block.
    row_count: u64,
    /// Limits the blocks of this file that are decoded at once.
    semaphore: Arc<ByteSemaphore>,
    /// The memory of the previous morsel, which predicts that of the next.
    last_morsel_bytes: usize,
    /// An error that is reported after the blocks before it, so that it does not depend on the morsel size.
    error: Option<Error>,
}

impl MorselReader for BlockReader {
    fn next_morsel(&mut self, _block: &mut Block) -> Result<Option<Box<dyn Morsel>>> {
        let mut permit = self.semaphore.acquire_bytes(self.last_morsel_bytes);
        let (mut blocks, mut size, rows_before) = (Vec::new(), 0, self.row_count);
        while size < self.morsel_size && self.error.is_none() {
            match self.container.read_block() {
                Ok(Some(block)) => {
                    size += block.bytes.len() + size_of::<StoredBlock>();
                    self.row_count += block.record_count;
                    blocks.push(block);
                }
                Ok(None) => break,
                Err(error) => self.error = Some(error),
            }
        }
        if blocks.is_empty() {
            return self.error.clone().map_or(Ok(None), Err);
        }
        self.last_morsel_bytes = size * if self.scan.codec == BlockCodec::None { 1 } else { ASSUMED_COMPRESSION_RATIO };
        permit.set_byte_count(self.last_morsel_bytes);
        Ok(Some(Box::new(BlockMorsel { scan: self.scan.clone(), blocks, rows_before, _permit: permit })))
    }
}

struct BlockMorsel {
    scan: Arc<AvroScan>,
    blocks: Vec<StoredBlock>,
    rows_before: u64,
    _permit: BytePermit,
}

impl Morsel for BlockMorsel {
    fn size(&self) -> u64 {
        self.blocks.iter().map(|block| block.bytes.len() as u64).sum()
    }

    fn read(self: Box<Self>, block: &mut Block, on_block: &mut dyn FnMut(&mut Block) -> Result<()>) -> Result<()> {
        let (scan, path, mut rows_before) = (&*self.scan, &self.scan.path, self.rows_before);
        let mut emit_batch = |decoder: &mut Decoder| {
            let Some(mut batch) = call_guarded(path, || Ok(decoder.flush()?))? else { return Ok(()) };
            if !scan.is_projected {
                batch = call_guarded(path, || Ok(batch.project(&scan.converter.root_indexes)?))?;
            }
            let first_row = rows_before;
            rows_before += batch.num_rows() as u64;
            scan.converter.emit_batch(&batch, first_row, &|reason| build_avro_error(path, reason), block, on_block)
        };
        let ((mut decoder, mut decompressor), mut batch_bytes) = (scan.acquire_decoder()?, 0);
        let mut scratch = Vec::new();
        let mut read_block = |stored: &StoredBlock, decoder: &mut Decoder| {
            let mut records = decompressor.decompress_block(scan.codec, &stored.bytes, path)?;
            let mut remaining_count = stored.record_count;
            let count_error = || build_avro_error(path, "a block does not have the number of records that it declares");
            if remaining_count > MAX_EMPTY_RECORDS.max(records.len() as u64) {
                return Err(count_error());
            }
            while remaining_count > 0 {
                call_guarded(path, || {
                    while remaining_count > 0 && !decoder.batch_is_full() && batch_bytes < MAX_BLOCK_BYTES {
                        let record = scan.projector.project_record(&mut records, &mut scratch);
                        batch_bytes += decoder.decode(record.ok_or("a length or a union index is out of range")?)?;
                        remaining_count -= 1;
                    }
                    Ok(())
                })?;
                if remaining_count > 0 {
                    emit_batch(decoder)?;
                    batch_bytes = 0;
                }
            }
            if records.is_empty() { Ok(()) } else { Err(count_error()) }
        };
        self.blocks.iter().try_for_each(|stored| read_block(stored, &mut decoder))?;
        emit_batch(&mut decoder)?;
        decompressor.release_memory();
        lock(&scan.idle_decoders).push((decoder, decompressor));
        Ok(())
    }
}
