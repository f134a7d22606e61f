//! Writes rows as an Arrow IPC stream, with one record batch per segment of rows.

use arrow_array::RecordBatch;
use arrow_ipc::writer::{
    DictionaryTracker, EncodedData, IpcDataGenerator, IpcWriteContext, IpcWriteOptions, write_message,
};
use arrow_schema::ArrowError;

use super::messages::END_MARKER;
use crate::buffer::Buffer;
use crate::error::IoContext;
use crate::format::codec::Codec;
use crate::format::column::check_unique_names;
use crate::format::typed::{TypedFormat, TypedOptions, TypedSchema, create_typed_encoder};
use crate::format::{Encoder, Field, InputMemory};
use crate::storage::Upload;
use crate::{Error, Result};

/// The bytes that the schema and a record batch take for each column, apart from its values.
const COLUMN_BYTES: usize = 1000;

/// Creates an Arrow encoder. `codec` compresses the whole stream, as it does a text file.
pub fn create_encoder(fields: &[Field], codec: Option<Codec>, options: &TypedOptions) -> Result<Box<dyn Encoder>> {
    check_unique_names(fields, "Arrow")?;
    InputMemory::current().retain_columns(fields.len(), COLUMN_BYTES, "the Arrow output")?;
    Ok(create_typed_encoder(ArrowFormat { codec }, fields, options))
}

struct ArrowFormat {
    codec: Option<Codec>,
}

impl ArrowFormat {
    fn compress_bytes(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        match self.codec {
            Some(codec) => codec.compress(&bytes),
            None => Ok(bytes),
        }
    }
}

impl TypedFormat for ArrowFormat {
    const MAX_GROUP_BYTES: usize = 1 << 20;
    const HAS_DURATIONS: bool = true;
    type File = Box<dyn Upload>;
    type Group = Vec<u8>;

    fn open_file(&self, schema: &TypedSchema, mut upload: Box<dyn Upload>) -> Result<Self::File> {
        schema.warn_about_inexact_numbers();
        let mut bytes = Vec::new();
        let message = IpcDataGenerator::default().schema_to_bytes_with_dictionary_tracker(
            &schema.arrow_schema,
            &mut DictionaryTracker::new(false),
            &IpcWriteOptions::default(),
        );
        append_message(message, &mut bytes).map_err(|error| build_write_error(schema, error))?;
        self.append_group(schema, &mut upload, self.compress_bytes(bytes)?)?;
        Ok(upload)
    }

    fn encode_group(&self, schema: &TypedSchema, segments: Vec<Buffer>) -> Result<Vec<u8>> {
        let (mut bytes, mut context) = (Vec::new(), IpcWriteContext::default());
        for arrays in schema.build_batches(segments) {
            let (mut dictionaries, options) = (DictionaryTracker::new(false), IpcWriteOptions::default());
            RecordBatch::try_new(schema.arrow_schema.clone(), arrays?)
                .and_then(|batch| IpcDataGenerator::default().encode(&batch, &mut dictionaries, &options, &mut context))
                .and_then(|(_, message)| append_message(message, &mut bytes))
                .map_err(|error| build_write_error(schema, error))?;
        }
        self.compress_bytes(bytes)
    }

    fn append_group(&self, schema: &TypedSchema, upload: &mut Self::File, bytes: Vec<u8>) -> Result<()> {
        upload.write_all(&bytes).at(&schema.path)
    }

    fn finish_file(&self, schema: &TypedSchema, mut upload: Self::File) -> Result<()> {
        self.append_group(schema, &mut upload, self.compress_bytes(END_MARKER.to_vec())?)?;
        upload.finish()
    }
}

fn append_message(message: EncodedData, out: &mut Vec<u8>) -> Result<(), ArrowError> {
    write_message(out, message, &IpcWriteOptions::default()).map(drop)
}

fn build_write_error(schema: &TypedSchema, error: ArrowError) -> Error {
    Error::Io(format!("{}: cannot be written as Arrow: {error}", schema.path))
}
