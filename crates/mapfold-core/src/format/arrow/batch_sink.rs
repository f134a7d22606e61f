//! Passes a job's result as record batches to the program that embeds the engine.

use std::fmt::Debug;
use std::io::Read;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_schema::{ArrowError, SchemaRef};

use crate::buffer::Buffer;
use crate::format::column::check_unique_names;
use crate::format::typed::{TypedFormat, TypedOptions, TypedSchema, create_typed_encoder};
use crate::format::{Encoder, Field};
use crate::storage::Upload;
use crate::{Error, Result};

/// Receives the schema of a result, and then its batches in order. An error fails the job.
pub trait BatchSink: Debug + Send + Sync {
    /// Returns true if the receiver holds the whole result in memory, so that nothing is gained by spilling it.
    fn retains_batches(&self) -> bool;
    fn send_schema(&self, schema: SchemaRef) -> Result<()>;
    fn send_batch(&self, batch: RecordBatch) -> Result<()>;
}

/// Creates an encoder that sends its rows to `sink`, and writes no bytes.
pub fn create_batch_encoder(
    fields: &[Field],
    sink: Arc<dyn BatchSink>,
    options: &TypedOptions,
) -> Result<Box<dyn Encoder>> {
    check_unique_names(fields, "Arrow")?;
    Ok(create_typed_encoder(BatchFormat { sink }, fields, options))
}

/// Sends the batches of the IPC `stream`, which a job has written, to `sink`.
pub fn send_stream(stream: impl Read, sink: &dyn BatchSink) -> Result<()> {
    let mut reader = StreamReader::try_new_buffered(stream, None).map_err(convert_error)?;
    sink.send_schema(reader.schema())?;
    reader.try_for_each(|batch| sink.send_batch(batch.map_err(convert_error)?))
}

fn convert_error(error: ArrowError) -> Error {
    Error::Io(format!("the result cannot be converted to Arrow: {error}"))
}

struct BatchFormat {
    sink: Arc<dyn BatchSink>,
}

impl TypedFormat for BatchFormat {
    const MAX_GROUP_BYTES: usize = 1 << 20;
    const HAS_DURATIONS: bool = true;
    type File = ();
    type Group = Vec<RecordBatch>;

    fn retains_rows(&self) -> bool {
        self.sink.retains_batches()
    }

    fn open_file(&self, schema: &TypedSchema, _: Box<dyn Upload>) -> Result<()> {
        schema.warn_about_inexact_numbers();
        self.sink.send_schema(schema.arrow_schema.clone())
    }

    fn encode_group(&self, schema: &TypedSchema, segments: Vec<Buffer>) -> Result<Vec<RecordBatch>> {
        let create_batch = |arrays| RecordBatch::try_new(schema.arrow_schema.clone(), arrays).map_err(convert_error);
        schema.build_batches(segments).map(|arrays| create_batch(arrays?)).collect()
    }

    fn append_group(&self, _: &TypedSchema, (): &mut (), batches: Vec<RecordBatch>) -> Result<()> {
        batches.into_iter().try_for_each(|batch| self.sink.send_batch(batch))
    }

    fn finish_file(&self, _: &TypedSchema, (): ()) -> Result<()> {
        Ok(())
    }
}
