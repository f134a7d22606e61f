//! The [`Encoder`] of a [`TypedFormat`]. It writes rows directly if the schema is known when a file is opened, and
//! otherwise spools them until the last row has determined the schema.

use std::sync::Arc;

use arrow_schema::DataType;

use super::arrays::to_writable_type;
use super::groups::{DirectWriter, SpoolingWriter};
use super::pipeline::GroupLimits;
use super::{TypeInference, TypeProfile, TypedFormat, TypedOptions, TypedSchema, pack_rows};
use crate::Result;
use crate::block::Cell;
use crate::buffer::Buffer;
use crate::format::{Encoder, Field, FileWriter, RowProfiler};
use crate::storage::Upload;

pub fn create_typed_encoder(format: impl TypedFormat, fields: &[Field], options: &TypedOptions) -> Box<dyn Encoder> {
    Box::new(TypedEncoder::new(format, fields, options))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SchemaSource {
    /// Every field has an exact storage type.
    Declared,
    /// All rows are profiled before the first file is opened.
    ProfiledInAdvance,
    /// The output is one file, whose rows are profiled as they are spooled.
    Spooled,
}

/// The state shared by all files of one output.
struct TypedEncoder<F> {
    format: Arc<F>,
    type_inference: Arc<TypeInference>,
    limits: Arc<GroupLimits>,
    schema_source: SchemaSource,
}

impl<F: TypedFormat> TypedEncoder<F> {
    fn new(format: F, fields: &[Field], options: &TypedOptions) -> TypedEncoder<F> {
        let mut fields = fields.to_vec();
        fields.iter_mut().for_each(|field| field.storage_type = field.storage_type.as_ref().map(to_writable_type::<F>));
        let has_writable_type = |field: &Field| match &field.storage_type {
            // A time of day may be 24:00:00, which is read but can only be written as a string. So can an interval
            // with months.
            None | Some(DataType::Time32(_) | DataType::Time64(_) | DataType::Duration(_)) => false,
            Some(datatype) => TypeProfile::default().fits_type(datatype),
        };
        let schema_source = if options.is_profiled_in_advance {
            SchemaSource::ProfiledInAdvance
        } else if options.has_exact_types && fields.iter().all(has_writable_type) {
            SchemaSource::Declared
        } else {
            SchemaSource::Spooled
        };
        TypedEncoder {
            format: Arc::new(format),
            limits: Arc::new(GroupLimits::new(options, F::MAX_GROUP_BYTES, fields.len())),
            type_inference: Arc::new(TypeInference::new(fields, options)),
            schema_source,
        }
    }
}

impl<F: TypedFormat> Encoder for TypedEncoder<F> {
    fn encode(&self, text: &Buffer, columns: &[&[Cell]], out: &mut Buffer) -> Result<()> {
        pack_rows(text, columns, out)
    }

    fn finish_chunk(&self, chunk: &mut Buffer) -> Result<()> {
        if self.schema_source != SchemaSource::Spooled {
            return Ok(());
        }
        let profiles = self.type_inference.profile_rows(chunk);
        TypeInference::seal_chunk(chunk, &profiles)
    }

    fn create_profiler(&self) -> Option<Box<dyn RowProfiler + '_>> {
        Some(self.type_inference.create_profiler())
    }

    fn merge_profile(&self, profile: &[u8]) -> Result<()> {
        self.type_inference.unseal_chunk(profile).map(drop)
    }

    fn open(&self, create: &dyn Fn(&str) -> Result<Box<dyn Upload>>, path: &str) -> Result<Box<dyn FileWriter>> {
        let (format, limits, upload) = (self.format.clone(), self.limits.clone(), create("")?);
        if self.schema_source == SchemaSource::Spooled {
            return Ok(Box::new(SpoolingWriter::new(format, limits, self.type_inference.clone(), upload, path)));
        }
        let schema = TypedSchema::infer(&self.type_inference, self.schema_source == SchemaSource::Declared, path);
        Ok(Box::new(DirectWriter::open(format, limits, schema, upload)?))
    }
}
