//! Writes rows as a SequenceFile: the first column is the key, and the remaining columns are the value.
//!
//! Each row is encoded as a packed key and value; a single [`Kind::Encoded`] cell is a whole row. A chunk is framed
//! when it is sealed, and written directly to the file, if its classes are final: all rows were profiled in advance, or
//! both keys and values are text. Other chunks are spooled, because a later row may still change the classes.

use std::io::Write;
use std::sync::Arc;

use arrow_schema::DataType;

use super::frame_encoder::FrameEncoder;
use super::header::{Compression, Header};
use super::mapfile::MapFileWriter;
use super::writable::Writable;
use crate::block::{Cell, Kind, packed};
use crate::buffer::Buffer;
use crate::error::IoContext;
use crate::format::typed::{Spool, TypeInference, TypeProfile, TypedOptions, pack_cell};
use crate::format::{Encoder, Field, FileWriter, RowProfiler};
use crate::message::quote_value;
use crate::storage::Upload;
use crate::{Result, fail};

/// The packed bytes that one thread encodes as frames at a time.
pub const GROUP_SIZE: u64 = 1 << 20;
/// Limits memory use, since each thread holds a few groups.
const MAX_THREADS: usize = 8;

// The tag in the last byte of a sealed chunk's payload: packed rows, or frames.
const PACKED_TAG: u8 = 0;
const FRAMED_TAG: u8 = 1;

pub fn create_encoder(fields: &[Field], compression: Compression, options: &TypedOptions) -> Result<Box<dyn Encoder>> {
    Ok(Box::new(KeyValueEncoder {
        state: Arc::new(OutputState::new(fields, compression, options)?),
        is_mapfile: false,
    }))
}

/// Creates a MapFile encoder. Rows must arrive in the order of [`encode_mapfile_key`](super::encode_mapfile_key).
pub fn create_mapfile_encoder(
    fields: &[Field],
    compression: Compression,
    options: &TypedOptions,
) -> Result<Box<dyn Encoder>> {
    let mut state = OutputState::new(fields, compression, options)?;
    // Rows are sorted before any type is inferred, so text keys must remain text.
    state.type_inference.keep_text(0);
    Ok(Box::new(KeyValueEncoder { state: Arc::new(state), is_mapfile: true }))
}

/// The state shared by all files of one output.
pub struct OutputState {
    /// Infers the types of the key and the value.
    pub type_inference: TypeInference,
    pub thread_count: usize,
    /// A header template with empty class names.
    header: Header,
}

impl OutputState {
    fn new(fields: &[Field], compression: Compression, options: &TypedOptions) -> Result<OutputState> {
        let value = |stored| Field { storage_type: Some(stored), ..Field::new("value") };
        let pair = match fields {
            [] => fail!("a SequenceFile needs a column for its key"),
            [key] => vec![key.clone(), value(DataType::Null)],
            [_, _] => fields.to_vec(),
            [key, ..] => vec![key.clone(), value(DataType::Utf8)],
        };
        let (type_inference, header) = (TypeInference::new(pair, options), Header::new("", "", compression)?);
        Ok(OutputState { type_inference, thread_count: options.thread_count.min(MAX_THREADS), header })
    }

    /// Selects the Writable that represents all of `profile` without loss. `field_index` is 0 (key) or 1 (value).
    fn select_writable(&self, field_index: usize, profile: &TypeProfile) -> Writable {
        let stored = self.type_inference.fields[field_index].storage_type.clone();
        let numeric_types = [DataType::Int64, DataType::Float64].into_iter().filter(|_| profile.is_numeric());
        let fits = |datatype: &DataType| {
            let is_text = matches!(datatype, DataType::Utf8 | DataType::Binary);
            is_text || profile.fits_type(datatype) && (datatype.is_null() || !profile.has_nulls())
        };
        stored
            .into_iter()
            .chain(numeric_types)
            .filter(fits)
            .find_map(|datatype| Writable::from_datatype(&datatype))
            .unwrap_or(Writable::Text)
    }

    /// Returns a header with the classes inferred from all profiled rows.
    pub fn infer_header(&self, path: &str) -> Header {
        let profiles = self.type_inference.profiles();
        let class = |field_index: usize| {
            let (writable, profile) =
                (self.select_writable(field_index, &profiles[field_index]), &profiles[field_index]);
            if writable == Writable::Text && profile.is_numeric() {
                let reason = match profile.has_nulls() {
                    true => "some are missing, and numeric Writables are not nullable",
                    false => "neither a LongWritable nor a DoubleWritable holds them all exactly",
                };
                self.type_inference.warn_written_as_text(field_index, path, reason);
            }
            writable.class_name().to_owned()
        };
        Header { key_class: class(0), value_class: class(1), ..self.header.clone() }
    }

    /// Serializes each packed key and value of `rows` as `writables`, and passes the bytes to `on_record`.
    pub fn serialize_records(
        &self,
        rows: &Buffer,
        writables: [Writable; 2],
        mut on_record: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut offset, mut record) = (0, Buffer::default());
        while offset < rows.len() {
            record.clear();
            writables[0].serialize_cell(
                packed::unpack_cell(rows, &mut offset),
                rows,
                &self.type_inference.cell_parser,
                &mut record,
            );
            let key_len = record.len();
            writables[1].serialize_cell(
                packed::unpack_cell(rows, &mut offset),
                rows,
                &self.type_inference.cell_parser,
                &mut record,
            );
            on_record(&record[..key_len], &record[key_len..])?;
        }
        Ok(())
    }

    fn encode_frames(&self, rows: &Buffer, writables: [Writable; 2]) -> Result<Buffer> {
        let mut frame_encoder = FrameEncoder::new(&self.header);
        self.serialize_records(rows, writables, |key, value| frame_encoder.push_record(key, value))?;
        frame_encoder.finish()
    }

    /// Returns the payload of the sealed `chunk`, and true if it holds frames rather than packed rows.
    pub fn unseal_chunk<'a>(&self, chunk: &'a [u8]) -> Result<(&'a [u8], bool)> {
        let payload = self.type_inference.unseal_chunk(chunk)?;
        Ok(payload.split_last().map_or((payload, false), |(&tag, bytes)| (bytes, tag == FRAMED_TAG)))
    }
}

struct KeyValueEncoder {
    state: Arc<OutputState>,
    is_mapfile: bool,
}

impl Encoder for KeyValueEncoder {
    fn encode(&self, text: &Buffer, columns: &[&[Cell]], out: &mut Buffer) -> Result<()> {
        let mut joined = Buffer::default();
        for (row, &key) in columns[0].iter().enumerate() {
            pack_cell(key, text, out)?;
            match &columns[1..] {
                [] if key.is_kind(Kind::Encoded) => {}
                [] => pack_cell(Cell::NULL, text, out)?,
                [values] => pack_cell(values[row], text, out)?,
                rest => pack_cell(join_cells(text, rest, row, &mut joined)?, &joined, out)?,
            }
        }
        Ok(())
    }

    fn finish_chunk(&self, chunk: &mut Buffer) -> Result<()> {
        let (state, mut tag) = (&self.state, PACKED_TAG);
        let is_profiled = state.type_inference.is_profiled_in_advance;
        let profiles =
            if is_profiled { state.type_inference.profiles() } else { state.type_inference.profile_rows(chunk) };
        let writables = [0, 1].map(|field_index| state.select_writable(field_index, &profiles[field_index]));
        let is_final = |field_index: usize| match writables[field_index] {
            Writable::Text => {
                profiles[field_index].has_text()
                    || state.type_inference.fields[field_index].storage_type == Some(DataType::Utf8)
            }
            writable => writable == Writable::Bytes,
        };
        if !self.is_mapfile && (is_profiled || is_final(0) && is_final(1)) {
            (*chunk, tag) = (state.encode_frames(chunk, writables)?, FRAMED_TAG);
        }
        chunk.push(tag);
        TypeInference::seal_chunk(chunk, &profiles)
    }

    fn create_profiler(&self) -> Option<Box<dyn RowProfiler + '_>> {
        Some(self.state.type_inference.create_profiler())
    }

    fn merge_profile(&self, profile: &[u8]) -> Result<()> {
        self.state.type_inference.unseal_chunk(profile).map(drop)
    }

    fn open(&self, create: &dyn Fn(&str) -> Result<Box<dyn Upload>>, path: &str) -> Result<Box<dyn FileWriter>> {
        let (state, path, spool) = (self.state.clone(), path.to_owned(), Spool::default());
        Ok(match self.is_mapfile {
            true => Box::new(MapFileWriter { state, data: create("data")?, index: create("index")?, path, spool }),
            false => Box::new(SequenceFileWriter { state, upload: create("")?, path, spool, writables: None }),
        })
    }
}

/// Joins the cells of `row` with tabs into `joined`, and returns a span of that buffer.
#[inline]
fn join_cells(text: &Buffer, columns: &[&[Cell]], row: usize, joined: &mut Buffer) -> Result<Cell> {
    joined.clear();
    for cells in columns {
        let scratch = &mut [0; 40];
        let field = cells[row].format_value(text, scratch);
        if field.contains(&b'\t') {
            fail!(
                "the value {} contains a tab, the column delimiter in a SequenceFile's value (use --to csv)",
                quote_value(field)
            );
        }
        joined.append(field);
        joined.push(b'\t');
    }
    if joined.len() > Cell::MAX_LEN {
        fail!("a row of {} bytes is too long for a SequenceFile's value", joined.len());
    }
    Ok(Cell::text(0, joined.len() - 1))
}

struct SequenceFileWriter {
    state: Arc<OutputState>,
    upload: Box<dyn Upload>,
    path: String,
    spool: Spool,
    /// The key and value types, set once the header is written.
    writables: Option<[Writable; 2]>,
}

impl SequenceFileWriter {
    /// Writes the header and then the spooled rows.
    fn write_header_and_spool(&mut self) -> Result<()> {
        let (state, header) = (&self.state, self.state.infer_header(&self.path));
        let writables = *self.writables.insert(header.writables());
        self.upload.write_all(&header.to_bytes()).at(&self.path)?;
        std::mem::take(&mut self.spool).convert_groups(
            state.thread_count,
            GROUP_SIZE,
            |_, group| {
                let mut frame_encoder = FrameEncoder::new(&header);
                group.read_segments(|rows| {
                    state.serialize_records(rows, writables, |key, value| frame_encoder.push_record(key, value))
                })?;
                frame_encoder.finish()
            },
            |frames| self.upload.write_all(&frames).at(&self.path),
        )
    }
}

impl FileWriter for SequenceFileWriter {
    fn write(&mut self, chunk: &[u8]) -> Result<()> {
        let (bytes, is_framed) = self.state.unseal_chunk(chunk)?;
        match self.writables {
            None if !is_framed => return self.spool.append_rows(bytes),
            None => self.write_header_and_spool()?,
            Some(writables) if !is_framed => {
                return self
                    .upload
                    .write_all(&self.state.encode_frames(&bytes.to_vec().into(), writables)?)
                    .at(&self.path);
            }
            Some(_) => {}
        }
        self.upload.write_all(bytes).at(&self.path)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        if self.writables.is_none() {
            self.write_header_and_spool()?;
        }
        self.upload.finish()
    }
}
