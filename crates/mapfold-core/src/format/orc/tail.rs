//! Reads the tail of a file: the footer, the postscript, and the postscript's length in one byte.

use std::sync::Arc;

use prost::Message;

use super::compression::{Compression, DEFAULT_CHUNK_SIZE};
use super::file::{MAX_FOOTER_SIZE, OrcFile, build_orc_error};
use super::proto::{CPP_WRITER, Calendar, Footer, JAVA_WRITER, PostScript, StripeInformation, Type, TypeKind};
use super::schema::ColumnType;
use super::times::TimeConventions;
use crate::format::Field;
use crate::format::column::check_column_count;
use crate::format::typed::get_child_fields;
use crate::format::unsupported::refuse_transactional;
use crate::message::quote_value;
use crate::storage::ReadAt;
use crate::{Result, fail};

pub const MAGIC: &str = "ORC";
/// The first read covers this many bytes at the end of the file, which usually include the footer.
const TAIL_READ_SIZE: u64 = 16 << 10;
const MAX_CHUNK_SIZE: u64 = 16 << 20;
/// The precision and scale of a decimal of Hive 0.11, which declares none.
const DEFAULT_DECIMAL_TYPE: (Option<u32>, Option<u32>) = (Some(38), Some(18));
/// The leading columns in which a transactional table wraps its rows.
const TRANSACTION_COLUMNS: [&str; 5] = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction"];

/// Detects ORC from `head`, the first bytes of the file at `path`. Text may also begin with `ORC`, but has no NUL.
pub fn is_orc(head: &[u8], path: &str) -> bool {
    let is_hive_part = || path.rsplit('/').next().is_some_and(|name| name.starts_with("00"));
    head.starts_with(MAGIC.as_bytes()) && (head.contains(&0) || head.len() == MAGIC.len() && is_hive_part())
}

/// The contents of the footer.
pub struct FileMetadata {
    /// The top-level columns, as fields and as nodes of the schema.
    pub fields: Vec<Field>,
    pub columns: Vec<ColumnType>,
    /// By column id.
    pub types: Vec<Type>,
    /// The ids of the timestamp columns that may have negative nanoseconds, as pyarrow writes for times before 1970.
    pub signed_nanos_ids: Vec<usize>,
    /// They lie inside the file.
    pub stripes: Vec<StripeInformation>,
    /// A timestamp may have nanoseconds, which its storage type lacks.
    pub has_exact_types: bool,
    pub time_conventions: TimeConventions,
    /// The number of rows in a row group, or 0 if the file has no row indexes.
    pub row_index_stride: u64,
    /// Whether the bounds of strings are in byte order, which they are not before HIVE-8732.
    pub has_ordered_strings: bool,
}

pub fn read_tail(file: Arc<dyn ReadAt>, path: &str) -> Result<(OrcFile, FileMetadata)> {
    let size = file.size();
    let mut file = OrcFile::new(file, path);
    let tail_start = size.saturating_sub(TAIL_READ_SIZE);
    let tail = file.read_range(tail_start..size)?;
    // Hive writes only the magic bytes for an empty bucket.
    if tail.is_empty() || tail == MAGIC.as_bytes() {
        return Ok((file, convert_footer(Footer::default(), size, path)?));
    }
    let postscript_len = usize::from(tail[tail.len() - 1]);
    let postscript = tail.len().checked_sub(postscript_len + 1).and_then(|start| {
        let postscript = PostScript::decode(&tail[start..tail.len() - 1]).ok()?;
        // Hive 0.11 wrote no magic bytes here.
        (postscript.magic == MAGIC || postscript.magic.is_empty() && postscript.version == [0, 11])
            .then_some(postscript)
    });
    let Some(postscript) = postscript else {
        let magic = file.read_range(0..size.min(MAGIC.len() as u64))?;
        if magic == MAGIC.as_bytes() {
            fail!("{path}: the ORC file is truncated, or still being written: it has no footer");
        }
        fail!("{path}: this is not an ORC file: it begins with {}, not \"ORC\"", quote_value(&magic));
    };
    if postscript.version.first().is_some_and(|&major| major > 0) {
        fail!("{path}: the ORC file has an unreleased format version; write it as version 0.12");
    }
    let Ok(compression) = Compression::try_from(postscript.compression) else {
        fail!("{path}: the ORC file has Brotli or an unknown codec; write it with zlib, snappy, zstd, lz4 or lzo");
    };
    let chunk_size = postscript.compression_block_size.unwrap_or(DEFAULT_CHUNK_SIZE as u64);
    let footer_end = size - 1 - postscript_len as u64;
    if postscript.footer_length > footer_end.min(MAX_FOOTER_SIZE) || chunk_size > MAX_CHUNK_SIZE {
        return Err(build_orc_error(path, "a size in its postscript is out of range"));
    }
    file.set_compression(compression, chunk_size as usize)?;
    let footer_start = footer_end - postscript.footer_length;
    let stored_footer = match footer_start.checked_sub(tail_start) {
        Some(offset) => tail.slice(offset as usize..(footer_end - tail_start) as usize),
        None => file.read_range(footer_start..footer_end)?,
    };
    let footer: Footer = file.parse_footer(stored_footer)?;
    if footer.types.is_empty() {
        return Err(build_orc_error(path, "its footer has no schema"));
    }
    let has_ordered_strings = postscript.writer_version > 0;
    Ok((file, FileMetadata { has_ordered_strings, ..convert_footer(footer, footer_start, path)? }))
}

/// Validates `footer`, which begins at `footer_start`.
fn convert_footer(mut footer: Footer, footer_start: u64, path: &str) -> Result<FileMetadata> {
    if !footer.encryption.is_empty() {
        fail!("{path}: the ORC file has encrypted columns; write it unencrypted");
    }
    let is_inside_file = |stripe: &StripeInformation| {
        let lengths = [stripe.index_length, stripe.data_length, stripe.footer_length];
        lengths.into_iter().fold(stripe.offset, u64::saturating_add) <= footer_start
            && stripe.offset < footer_start
            && stripe.footer_length <= MAX_FOOTER_SIZE
    };
    if !footer.stripes.iter().all(is_inside_file) {
        return Err(build_orc_error(path, "a stripe lies outside the file"));
    }
    if footer.stripes.iter().try_fold(0u64, |sum, stripe| sum.checked_add(stripe.row_count)) != Some(footer.row_count) {
        return Err(build_orc_error(path, "the row counts of its stripes do not sum to its total"));
    }
    for declared in &mut footer.types {
        if declared.kind == TypeKind::Decimal as i32 && declared.precision() == 0 {
            (declared.precision, declared.scale) = DEFAULT_DECIMAL_TYPE;
        }
    }
    let (fields, columns) = if footer.types.is_empty() { Default::default() } else { convert_schema(&footer, path)? };
    let has_java_writer = footer.writer == JAVA_WRITER;
    let has_julian_dates = match Calendar::try_from(footer.calendar) {
        Ok(Calendar::JulianGregorian) => true,
        Ok(Calendar::ProlepticGregorian) => false,
        _ => has_java_writer,
    };
    let may_have_signed_nanos = |&id: &usize| {
        let range = footer.statistics.get(id).and_then(|statistics| statistics.timestamps);
        footer.writer == CPP_WRITER
            && footer.types[id].is_timestamp()
            && range.is_none_or(|range| range.utc_minimum() <= 0)
    };
    Ok(FileMetadata {
        fields,
        columns,
        signed_nanos_ids: (0..footer.types.len()).filter(may_have_signed_nanos).collect(),
        has_exact_types: !footer.types.iter().any(Type::is_timestamp),
        row_index_stride: footer.row_index_stride.into(),
        has_ordered_strings: false,
        types: footer.types,
        stripes: footer.stripes,
        time_conventions: TimeConventions { has_julian_dates, has_java_zones: has_java_writer },
    })
}

fn convert_schema(footer: &Footer, path: &str) -> Result<(Vec<Field>, Vec<ColumnType>)> {
    let root = ColumnType::parse(&footer.types, 0, 0).filter(|root| root.end_id == footer.types.len());
    let root = root.ok_or_else(|| build_orc_error(path, "its schema is invalid or has an unknown type"))?;
    if root.kind != TypeKind::Struct {
        fail!("{path}: the rows of the ORC file are not structs; write it as a table");
    }
    let convert_field = |field: &arrow_schema::FieldRef| Field {
        storage_type: Some(field.data_type().clone()),
        ..Field::new(field.name())
    };
    let fields: Vec<_> = get_child_fields(&root.logical_type).iter().map(convert_field).collect();
    check_column_count(fields.len(), path)?;
    if fields.iter().map(|field| field.name.as_str()).take(TRANSACTION_COLUMNS.len()).eq(TRANSACTION_COLUMNS) {
        refuse_transactional(path)?;
    }
    Ok((fields, root.children))
}
