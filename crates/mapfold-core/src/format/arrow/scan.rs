//! Binds a projection to the schema of an IPC stream or of record batches in memory.

use arrow_array::RecordBatch;
use arrow_schema::{FieldRef, SchemaRef};

use super::blocks::{BlockConverter, convert_field};
use super::messages::corrupt_data_error;
use crate::Result;
use crate::block::Block;
use crate::format::column::check_column_count;
use crate::format::typed::{Charset, UNTYPED_TEXT_KEY};
use crate::format::{Field, ReadProjection};
use crate::unwind::catch_panic;

/// The columns of an input of record batches.
pub(super) struct ArrowSchema {
    schema: SchemaRef,
    pub fields: Vec<Field>,
    path: String,
    /// The encoding of binary columns.
    charset: Charset,
}

impl ArrowSchema {
    pub fn new(schema: SchemaRef, path: &str, charset: Charset) -> Result<ArrowSchema> {
        check_column_count(schema.fields().len(), path)?;
        let convert = |field: &FieldRef| match field.metadata().contains_key(UNTYPED_TEXT_KEY) {
            true => Ok(Field::new(field.name())),
            false => convert_field(field),
        };
        let fields = call_guarded(path, || Ok(schema.fields().iter().map(convert).collect::<Result<_, _>>()?))?;
        Ok(ArrowSchema { schema, fields, path: path.to_owned(), charset })
    }
}

/// Runs `call`, a call into the Arrow crates, which may panic on corrupt data. Errors and panics become errors that name
/// `path`.
pub(super) fn call_guarded<T>(path: &str, call: impl FnOnce() -> Result<T, Box<dyn std::error::Error>>) -> Result<T> {
    let result = catch_panic(call).map_err(|_| corrupt_data_error(path, "its structure is inconsistent"))?;
    result.map_err(|error| corrupt_data_error(path, &error.to_string()))
}

/// The schema and the projection, shared by all morsels of one scan.
pub(super) struct ArrowScan {
    pub schema: SchemaRef,
    pub path: String,
    pub converter: BlockConverter,
}

impl ArrowScan {
    pub fn new(schema: ArrowSchema, projection: &ReadProjection) -> Result<ArrowScan> {
        let ArrowSchema { schema, fields, path, charset } = schema;
        Ok(ArrowScan { converter: BlockConverter::new(&fields, projection, &path, charset)?, schema, path })
    }

    /// Calls `on_block` with the rows of `batch`, which has the columns at the converter's `root_indexes`.
    pub fn read_batch(
        &self,
        batch: &RecordBatch,
        rows_before: u64,
        block: &mut Block,
        on_block: &mut dyn FnMut(&mut Block) -> Result<()>,
    ) -> Result<()> {
        self.converter.emit_batch(batch, rows_before, &|reason| corrupt_data_error(&self.path, reason), block, on_block)
    }
}
