//! Reads a file's footer and assigns each column its logical type.
//!
//! The crate overflows on INT96 timestamps after the year 2262 and drops the months of intervals. Both are therefore
//! read as 12 raw bytes, and only the logical type says how to interpret them.

use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, IntervalUnit, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type, TypePtr};

use super::footer::{Footer, MAX_FOOTER_BYTES};
use super::source::{call_guarded, corrupt_file_error};
use crate::format::column::check_column_count;
use crate::format::typed::Charset;
use crate::format::{Field, InputMemory};
use crate::message::quote_value;
use crate::storage::ReadAt;
use crate::{Result, fail};

pub(super) struct FileSchema {
    /// Has no row groups. Those are decoded from `footer` one at a time.
    pub metadata: Arc<ParquetMetaData>,
    /// The top-level columns. `storage_type` is always set.
    pub fields: Vec<Field>,
    pub footer: Footer,
}

impl FileSchema {
    /// Loads the schema of `file`. If `charset` is `None`, strings are read as binary, which the crate does not
    /// validate.
    pub fn load(file: &dyn ReadAt, path: &str, charset: Charset) -> Result<FileSchema> {
        let footer_bytes = read_footer(file, path)?;
        let schema = call_guarded(path, || {
            let footer = Footer::parse(footer_bytes)?;
            let schema_bytes = footer.copy_without_row_groups();
            let mut metadata = ParquetMetaDataReader::decode_metadata(&schema_bytes)?;
            let declared_schema = metadata.file_metadata().schema_descr_ptr();
            if declared_schema.columns().iter().any(|leaf| get_raw_type(leaf.self_type(), charset).is_some()) {
                let raw_schema = SchemaDescriptor::new(with_raw_leaves(&declared_schema.root_schema_ptr(), charset)?);
                let options = ParquetMetaDataOptions::new().with_schema(Arc::new(raw_schema));
                metadata = ParquetMetaDataReader::decode_metadata_with_options(&schema_bytes, Some(&options))?;
            }
            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let (int96_zone, metadata) = (get_int96_zone(metadata.file_metadata()), Arc::new(metadata));
            let arrow_metadata = ArrowReaderMetadata::try_new(metadata.clone(), options)?;
            let mut leaves = declared_schema.columns().iter();
            let field = |field: &FieldRef| Field {
                storage_type: Some(resolve_logical_type(field.data_type(), &mut leaves, int96_zone)),
                ..Field::new(field.name())
            };
            Ok(FileSchema { fields: arrow_metadata.schema().fields().iter().map(field).collect(), metadata, footer })
        })?;
        check_column_count(schema.fields.len(), path)?;
        let metadata = &schema.metadata;
        let mut groups = schema.footer.row_groups.iter();
        let row_count = groups
            .try_fold(0i64, |row_count, group| row_count.checked_add(group.row_count).filter(|&sum| sum >= row_count));
        // Some writers leave the total at 0.
        if row_count.is_none_or(|row_count| ![0, row_count].contains(&metadata.file_metadata().num_rows())) {
            return Err(corrupt_file_error(path, "the row counts of its row groups do not sum to its total"));
        }
        Ok(schema)
    }
}

/// Returns the time zone of the file's INT96 timestamps, which the type does not declare. Spark stores and reads them
/// as UTC, as do the writers that produce files for it. Impala stores wall-clock times.
fn get_int96_zone(metadata: &FileMetaData) -> Option<&'static str> {
    (!metadata.created_by().is_some_and(|writer| writer.starts_with("impala"))).then_some("UTC")
}

/// Reads the footer. A file ends with its footer, the footer's length and `PAR1`.
fn read_footer(file: &dyn ReadAt, path: &str) -> Result<Vec<u8>> {
    let read_range = |start: u64, len: u64| {
        let mut bytes = vec![0; len as usize];
        file.read_at(start, &mut bytes).map(|()| bytes)
    };
    let size = file.size();
    let len = match read_range(size.saturating_sub(8), size.min(8))?[..] {
        [a, b, c, d, b'P', b'A', b'R', b'1'] => u64::from(u32::from_le_bytes([a, b, c, d])),
        [_, _, _, _, b'P', b'A', b'R', b'E'] => fail!("{path}: the Parquet file is encrypted; write it unencrypted"),
        _ => match read_range(0, size.min(4))? {
            magic if b"PAR1".starts_with(&magic) => {
                fail!("{path}: the Parquet file is truncated, or still being written: it has no footer")
            }
            magic => fail!("{path}: this is not a Parquet file: it begins with {}, not \"PAR1\"", quote_value(&magic)),
        },
    };
    if len + 12 > size || len > MAX_FOOTER_BYTES {
        return Err(corrupt_file_error(path, "the length of its footer is out of range"));
    }
    let subject = format_args!("{path}: a Parquet footer of {} MiB", len.div_ceil(1 << 20));
    InputMemory::current().reserve_unit(len, subject, "write the file with larger row groups")?;
    read_range(size - 8 - len, len)
}

fn is_string(leaf: &Type) -> bool {
    matches!(leaf.get_basic_info().converted_type(), ConvertedType::UTF8 | ConvertedType::JSON | ConvertedType::ENUM)
}

/// Returns the physical type and length to read `leaf` with, if it must be read as raw bytes.
fn get_raw_type(leaf: &Type, charset: Charset) -> Option<(Physical, i32)> {
    let is_interval = leaf.get_basic_info().converted_type() == ConvertedType::INTERVAL;
    if is_interval || leaf.get_physical_type() == Physical::INT96 {
        return Some((Physical::FIXED_LEN_BYTE_ARRAY, 12));
    }
    (charset.is_none() && is_string(leaf)).then_some((Physical::BYTE_ARRAY, -1))
}

fn with_raw_leaves(node: &TypePtr, charset: Charset) -> Result<TypePtr, ParquetError> {
    Ok(Arc::new(match &**node {
        Type::GroupType { basic_info, fields } => {
            let fields = fields.iter().map(|field| with_raw_leaves(field, charset)).collect::<Result<_, _>>()?;
            Type::GroupType { basic_info: basic_info.clone(), fields }
        }
        leaf => {
            let Some((physical_type, len)) = get_raw_type(leaf, charset) else { return Ok(node.clone()) };
            let raw_type = Type::primitive_type_builder(leaf.name(), physical_type).with_length(len);
            raw_type.with_repetition(leaf.get_basic_info().repetition()).build()?
        }
    }))
}

/// Returns the logical type for a column that the crate reads as `read_type`. `leaves` yields the file's declared leaf
/// columns, starting at the first under `read_type`. Every field except a map's key is nullable.
fn resolve_logical_type(
    read_type: &DataType,
    leaves: &mut std::slice::Iter<ColumnDescPtr>,
    int96_zone: Option<&str>,
) -> DataType {
    let mut field = |name: &str, read_type: &DataType| {
        Arc::new(arrow_schema::Field::new(name, resolve_logical_type(read_type, leaves, int96_zone), true))
    };
    match read_type {
        DataType::List(item) => return DataType::List(field("element", item.data_type())),
        DataType::Struct(fields) => {
            return DataType::Struct(fields.iter().map(|child| field(child.name(), child.data_type())).collect());
        }
        DataType::Map(entries, _) => {
            if let DataType::Struct(pair) = entries.data_type() {
                let key = field("key", pair[0].data_type()).as_ref().clone().with_nullable(false);
                let pair = [Arc::new(key), field("value", pair[1].data_type())];
                return DataType::Map(arrow_schema::Field::new_struct("key_value", pair, false).into(), false);
            }
        }
        _ => {}
    }
    match (read_type, leaves.next()) {
        (_, Some(leaf)) if leaf.physical_type() == Physical::INT96 => {
            DataType::Timestamp(TimeUnit::Microsecond, int96_zone.map(Arc::from))
        }
        (_, Some(leaf)) if leaf.converted_type() == ConvertedType::INTERVAL => {
            DataType::Interval(IntervalUnit::MonthDayNano)
        }
        (_, Some(leaf)) if is_string(leaf.self_type()) || leaf.logical_type_ref() == Some(&LogicalType::Uuid) => {
            DataType::Utf8
        }
        (DataType::Float16, _) => DataType::Float32,
        _ => read_type.clone(),
    }
}
