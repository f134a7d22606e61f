//! Writes rows as an ORC file, with one stripe per group of rows. It has no row indexes and no value ranges.

use std::sync::Arc;

use arrow_array::{ArrayRef, StructArray};
use prost::Message;

use super::column_encoder::{EncodedStripe, encode_stripe};
use super::compression::{Compression, DEFAULT_CHUNK_SIZE, compress_stream};
use super::proto::{Calendar, ColumnStatistics, Footer, PostScript, StripeInformation};
use super::schema::{build_types, to_orc_leaf_type};
use super::tail::MAGIC;
use crate::buffer::Buffer;
use crate::error::IoContext;
use crate::format::codec::Codec;
use crate::format::column::check_unique_names;
use crate::format::typed::{TypedFormat, TypedOptions, TypedSchema, create_typed_encoder, map_leaf_types};
use crate::format::{Encoder, Field, InputMemory};
use crate::storage::Upload;
use crate::{Result, refuse};

/// The bytes that the schema and the arrays and metadata of one stripe take for each column, apart from its values.
const COLUMN_BYTES: usize = 1000;
/// An id that is registered for no library. Readers then assume none of the defects of old writers.
const WRITER_ID: u32 = 0xFFFF;
/// The first version number that a writer other than the Java library may use.
const WRITER_VERSION: u32 = 6;

/// Creates an ORC encoder. `codec` defaults to Snappy.
pub fn create_encoder(fields: &[Field], codec: Option<Codec>, options: &TypedOptions) -> Result<Box<dyn Encoder>> {
    let compression = match codec.unwrap_or(Codec::Snappy) {
        Codec::Snappy => Compression::Snappy,
        Codec::Deflate | Codec::Gzip => Compression::Zlib,
        Codec::Zstd => Compression::Zstd,
        Codec::Lz4 => Compression::Lz4,
        other => refuse!("ORC has no {} codec; it takes snappy, zstd, zlib or lz4", other.name()),
    };
    check_unique_names(fields, "ORC")?;
    InputMemory::current().retain_columns(fields.len(), COLUMN_BYTES, "the ORC output")?;
    let convert_field = |field: &Field| Field {
        storage_type: field.storage_type.as_ref().map(|datatype| map_leaf_types(datatype, to_orc_leaf_type)),
        ..field.clone()
    };
    Ok(create_typed_encoder(OrcFormat { compression }, &fields.iter().map(convert_field).collect::<Vec<_>>(), options))
}

struct OrcFormat {
    compression: Compression,
}

struct OrcFileWriter {
    upload: Box<dyn Upload>,
    footer: Footer,
}

impl TypedFormat for OrcFormat {
    const MAX_GROUP_BYTES: usize = 16 << 20;
    type File = OrcFileWriter;
    type Group = EncodedStripe;

    fn open_file(&self, schema: &TypedSchema, mut upload: Box<dyn Upload>) -> Result<OrcFileWriter> {
        schema.warn_about_inexact_numbers();
        upload.write_all(MAGIC.as_bytes()).at(&schema.path)?;
        let types = build_types(schema.arrow_schema.fields());
        let footer = Footer {
            header_length: MAGIC.len() as u64,
            content_length: MAGIC.len() as u64,
            statistics: vec![ColumnStatistics { has_null: Some(false), ..ColumnStatistics::default() }; types.len()],
            types,
            writer: WRITER_ID,
            calendar: Calendar::ProlepticGregorian.into(),
            software_version: concat!("mapfold ", env!("CARGO_PKG_VERSION")).into(),
            ..Footer::default()
        };
        Ok(OrcFileWriter { upload, footer })
    }

    fn encode_group(&self, schema: &TypedSchema, segments: Vec<Buffer>) -> Result<EncodedStripe> {
        let build_rows =
            |arrays| Arc::new(StructArray::new(schema.arrow_schema.fields().clone(), arrays, None)) as ArrayRef;
        let batches = schema.build_batches(segments).map(|arrays| arrays.map(build_rows));
        encode_stripe(&batches.collect::<Result<Vec<_>>>()?, self.compression, &schema.path)
    }

    fn append_group(&self, schema: &TypedSchema, file: &mut OrcFileWriter, stripe: EncodedStripe) -> Result<()> {
        let (footer, row_count) = (&mut file.footer, stripe.statistics[0].value_count);
        footer.stripes.push(StripeInformation {
            offset: footer.content_length,
            index_length: 0,
            data_length: stripe.data_length as u64,
            footer_length: (stripe.bytes.len() - stripe.data_length) as u64,
            row_count,
        });
        footer.content_length += stripe.bytes.len() as u64;
        footer.row_count += row_count;
        for (total, statistics) in footer.statistics.iter_mut().zip(stripe.statistics) {
            total.value_count += statistics.value_count;
            total.has_null = Some(total.has_null() || statistics.has_null());
        }
        file.upload.write_all(&stripe.bytes).at(&schema.path)
    }

    fn finish_file(&self, schema: &TypedSchema, mut file: OrcFileWriter) -> Result<()> {
        let mut tail = Vec::new();
        compress_stream(self.compression, &file.footer.encode_to_vec(), &mut tail).at(&schema.path)?;
        let postscript = PostScript {
            footer_length: tail.len() as u64,
            compression: self.compression.into(),
            compression_block_size: Some(DEFAULT_CHUNK_SIZE as u64),
            version: vec![0, 12],
            metadata_length: 0,
            writer_version: WRITER_VERSION,
            magic: MAGIC.into(),
        };
        tail.extend(postscript.encode_to_vec());
        tail.push(postscript.encoded_len() as u8);
        file.upload.write_all(&tail).at(&schema.path)?;
        file.upload.finish()
    }
}
