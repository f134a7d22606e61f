//! The two writers of a typed file. Both encode groups of rows in parallel, and append them in order.

use std::sync::{Arc, Mutex};

use super::pipeline::{GroupLimits, GroupPipeline};
use super::{TypeInference, TypedSchema};
use crate::Result;
use crate::block::packed;
use crate::buffer::Buffer;
use crate::format::FileWriter;
use crate::parallel::parallel_map_ordered;
use crate::storage::{SpillAllocator, SpillFile, Upload};
use crate::sync::lock;

/// A format whose schema precedes its rows, and whose groups of rows can be encoded independently.
pub trait TypedFormat: Send + Sync + 'static {
    /// The maximum size in bytes of a group's packed rows, apart from its last chunk.
    const MAX_GROUP_BYTES: usize;
    /// True if the format has a type for durations.
    const HAS_DURATIONS: bool = false;
    /// True if [`TypedFormat::check_row_count`] can fail. Rows are then counted as they are spooled.
    const HAS_ROW_LIMIT: bool = false;
    type File: Send;
    type Group: Send + 'static;

    /// Returns true if the whole output stays in memory, so that its rows need not be spilled until the schema is known.
    fn retains_rows(&self) -> bool {
        false
    }

    /// Fails if the file at `path` cannot hold `row_count` rows.
    fn check_row_count(&self, _path: &str, _row_count: usize) -> Result<()> {
        Ok(())
    }

    fn open_file(&self, schema: &TypedSchema, upload: Box<dyn Upload>) -> Result<Self::File>;
    /// Encodes one group. Each of `segments` holds whole packed rows.
    fn encode_group(&self, schema: &TypedSchema, segments: Vec<Buffer>) -> Result<Self::Group>;
    fn append_group(&self, schema: &TypedSchema, file: &mut Self::File, group: Self::Group) -> Result<()>;
    fn finish_file(&self, schema: &TypedSchema, file: Self::File) -> Result<()>;
}

/// Writes a file whose schema is final.
pub(super) struct DirectWriter<F: TypedFormat> {
    format: Arc<F>,
    schema: Arc<TypedSchema>,
    file: F::File,
    pipeline: GroupPipeline<F::Group>,
}

impl<F: TypedFormat> DirectWriter<F> {
    pub fn open(
        format: Arc<F>,
        limits: Arc<GroupLimits>,
        schema: TypedSchema,
        upload: Box<dyn Upload>,
    ) -> Result<Self> {
        let (file, schema) = (format.open_file(&schema, upload)?, Arc::new(schema));
        let (shared_format, shared_schema) = (format.clone(), schema.clone());
        let pipeline = GroupPipeline::new(limits, move |segments| shared_format.encode_group(&shared_schema, segments));
        Ok(DirectWriter { format, schema, file, pipeline })
    }
}

impl<F: TypedFormat> FileWriter for DirectWriter<F> {
    fn write(&mut self, chunk: &[u8]) -> Result<()> {
        self.write_buffer(&mut Buffer::copy_from(chunk))
    }

    fn write_buffer(&mut self, chunk: &mut Buffer) -> Result<()> {
        self.pipeline.append_rows(chunk, &mut |group| self.format.append_group(&self.schema, &mut self.file, group))
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.pipeline.flush(&mut |group| self.format.append_group(&self.schema, &mut self.file, group))?;
        self.format.finish_file(&self.schema, self.file)
    }
}

/// The segments of a group that waits for the schema.
enum StoredGroup {
    Memory(Mutex<Vec<Buffer>>),
    /// One file for each segment.
    Spilled(Vec<SpillFile>),
}

impl StoredGroup {
    fn take_segments(&self) -> Result<Vec<Buffer>> {
        let load_segment = |spill_file: &SpillFile| {
            let mut rows = Buffer::default();
            spill_file.read_into(&mut rows).map(|()| rows)
        };
        match self {
            StoredGroup::Memory(segments) => Ok(std::mem::take(&mut *lock(segments))),
            StoredGroup::Spilled(files) => files.iter().map(load_segment).collect(),
        }
    }
}

/// Stores each group, and encodes all of them once the last row has determined the schema.
pub(super) struct SpoolingWriter<F> {
    format: Arc<F>,
    limits: Arc<GroupLimits>,
    type_inference: Arc<TypeInference>,
    upload: Box<dyn Upload>,
    path: String,
    pipeline: GroupPipeline<StoredGroup>,
    stored_groups: Vec<StoredGroup>,
    /// Zero unless the format has a row limit.
    cell_count: usize,
}

impl<F: TypedFormat> SpoolingWriter<F> {
    pub fn new(
        format: Arc<F>,
        limits: Arc<GroupLimits>,
        type_inference: Arc<TypeInference>,
        upload: Box<dyn Upload>,
        path: &str,
    ) -> Self {
        let (allocator, retains_rows) = (SpillAllocator::default(), format.retains_rows());
        let pipeline = GroupPipeline::new(limits.clone(), move |segments| {
            if retains_rows {
                return Ok(StoredGroup::Memory(Mutex::new(segments)));
            }
            segments.iter().map(|rows| allocator.spill_bytes(rows)).collect::<Result<_>>().map(StoredGroup::Spilled)
        });
        SpoolingWriter {
            format,
            limits,
            type_inference,
            upload,
            path: path.to_owned(),
            pipeline,
            stored_groups: vec![],
            cell_count: 0,
        }
    }
}

impl<F: TypedFormat> FileWriter for SpoolingWriter<F> {
    fn write(&mut self, chunk: &[u8]) -> Result<()> {
        self.write_buffer(&mut Buffer::copy_from(chunk))
    }

    fn write_buffer(&mut self, chunk: &mut Buffer) -> Result<()> {
        chunk.truncate(self.type_inference.unseal_chunk(chunk)?.len());
        if F::HAS_ROW_LIMIT {
            let mut offset = 0;
            while offset < chunk.len() {
                packed::unpack_cell(chunk, &mut offset);
                self.cell_count += 1;
            }
            self.format.check_row_count(&self.path, self.cell_count / self.type_inference.fields.len().max(1))?;
        }
        self.pipeline.append_rows(chunk, &mut |group| {
            self.stored_groups.push(group);
            Ok(())
        })
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let SpoolingWriter { format, limits, type_inference, upload, path, mut pipeline, mut stored_groups, .. } =
            *self;
        let last_segments = pipeline.take_segments();
        pipeline.flush(&mut |group| {
            stored_groups.push(group);
            Ok(())
        })?;
        stored_groups.extend((!last_segments.is_empty()).then(|| StoredGroup::Memory(Mutex::new(last_segments))));
        let schema = TypedSchema::infer(&type_inference, false, &path);
        let mut file = format.open_file(&schema, upload)?;
        let encode_group = |_, group: &StoredGroup| format.encode_group(&schema, group.take_segments()?);
        parallel_map_ordered(limits.thread_count, &stored_groups, encode_group, |group| {
            format.append_group(&schema, &mut file, group)
        })?;
        format.finish_file(&schema, file)
    }
}
