use std::sync::Arc;

use arrow_schema::{DataType, TimeUnit};
use encoding_rs::UTF_8;
use parquet::basic::Encoding;
use parquet::data_type::{ByteArray, ByteArrayType, Int96, Int96Type};
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::writer::SerializedFileWriter;

use super::*;
use crate::Result;
use crate::format::codec::Codec;
use crate::format::typed::test_support::{
    generate_corrupt_copies, make_content, make_fields, make_options, read_in_splits, read_rows, write_files,
};
use crate::format::{Field, Reader};
use crate::storage::Content;

const DUCKDB_FILE: &[u8] = include_bytes!("../../../../../tests/data/duckdb.parquet");

fn open_reader(file: &[u8]) -> Result<Box<dyn Reader>> {
    open(make_content(file), "in", Some(UTF_8))
}

fn read_file_rows(file: &[u8], columns: &str) -> Result<Vec<String>> {
    read_rows(open_reader(file)?, columns, None, 1)
}

fn write_file(fields: &[Field], rows: &[impl AsRef<str>], codec: Option<Codec>) -> Result<Vec<u8>> {
    let mut files = write_files(&*create_encoder(fields, codec, &make_options())?, rows, 1)?;
    Ok(files.remove("").unwrap())
}

#[test]
fn duckdb_types_are_read_as_typed_cells() {
    let first_row = [
        "Decimal 7|北京|Decimal 1.50|Float 0.1|Number 18446744073709551615|Bool true|Time 9999-12-31",
        "Time 1969-12-31 23:59:59.25|Time 2020-01-01 19:04:05Z|12:30:00.5|P14M3DT2.000S",
        r#"01234567-89ab-cdef-0123-456789abcdef|Json ["a\"",null]"#,
        r#"Json {"user":{"id":5,"score":"NaN"},"on":["2020-01-02"]}|Json {"k":1,"x.y":2}"#,
    ];
    let rows = [first_row.join("|"), "Decimal 8||∅|∅|∅|∅|∅|∅|∅|∅|∅|∅|Json []|∅|∅".into()];
    assert!(is_parquet(DUCKDB_FILE) && !is_parquet(b"PAR1,PAR2\n"));
    assert_eq!(read_file_rows(DUCKDB_FILE, "").unwrap(), rows);
    let stream_reader = open(Content::Stream(Box::new(DUCKDB_FILE)), "-", None).unwrap();
    assert_eq!(read_rows(stream_reader, "", None, 1).unwrap(), rows);
}

#[test]
fn paths_select_nested_values() {
    let rows = read_file_rows(DUCKDB_FILE, "req.user.id tags[0] tags[5] req.on[0] counts.x.y counts.none ID").unwrap();
    assert_eq!(rows, ["Decimal 5|a\"|∅|Time 2020-01-02|Decimal 2|∅|Decimal 7", "∅|∅|∅|∅|∅|∅|Decimal 8"]);
    assert!(
        read_file_rows(DUCKDB_FILE, "req.usr")
            .unwrap_err()
            .to_string()
            .starts_with("in: there is no column \"req.usr\"")
    );
}

#[test]
fn rows_can_be_counted_without_a_column() {
    assert_eq!(read_file_rows(DUCKDB_FILE, " ").unwrap(), ["", ""]);
}

#[test]
fn stored_types_round_trip_with_every_codec() {
    let (fields, rows) =
        (open_reader(DUCKDB_FILE).unwrap().fields().to_vec(), read_file_rows(DUCKDB_FILE, "").unwrap());
    for codec in [None, Some(Codec::Gzip), Some(Codec::Zstd), Some(Codec::Lz4)] {
        let copy = write_file(&fields, &rows, codec).unwrap();
        assert_eq!(read_file_rows(&copy, "").unwrap(), rows);
        let copied_fields = open_reader(&copy).unwrap().fields().to_vec();
        let changed_names: Vec<_> =
            copied_fields.iter().filter(|field| !fields.contains(field)).map(|field| &field.name).collect();
        assert_eq!(changed_names, ["span"]);
    }
    assert!(write_file(&fields, &rows, Some(Codec::Bzip2)).is_err());
    let request_field = &fields[13..14];
    assert!(write_file(request_field, &[r#"Json {"other":1}"#], None).unwrap_err().to_string().contains("text(x)"));
}

#[test]
fn last_row_widens_column_type_losslessly() {
    let timestamp_type = |zone: Option<&str>| DataType::Timestamp(TimeUnit::Microsecond, zone.map(Arc::from));
    let cases = [
        ("Decimal 1|Number +007|∅", DataType::Int64, "Decimal 1|Decimal 7|∅"),
        ("Decimal 1|Number 2.50", DataType::Decimal128(18, 2), "Decimal 1.00|Decimal 2.50"),
        ("Decimal 1|Number 9223372036854775808", DataType::Decimal128(38, 0), "Decimal 1|Number 9223372036854775808"),
        ("Decimal 1|Float 0.5|Number 1e300", DataType::Float64, "Float 1|Float 0.5|Float 1e300"),
        ("Float 0.5|Number 9007199254740993", DataType::Utf8, "0.5|9007199254740993"),
        ("Decimal 1|007||∅", DataType::Utf8, "1|007||∅"),
        ("∅", DataType::Utf8, "∅"),
        ("Bool true|∅", DataType::Boolean, "Bool true|∅"),
        ("Time 1969/1/2", DataType::Date32, "Time 1969-01-02"),
        (
            "Time 20200102|Time 9999-12-31 01:02:03",
            timestamp_type(None),
            "Time 2020-01-02 00:00:00|Time 9999-12-31 01:02:03",
        ),
        ("Time 30/May/2013:17:38:20 +0800", timestamp_type(Some("UTC")), "Time 2013-05-30 09:38:20Z"),
    ];
    for (values, datatype, expected) in cases {
        let file = write_file(&make_fields("x"), &values.split('|').collect::<Vec<_>>(), None).unwrap();
        assert_eq!(open_reader(&file).unwrap().fields()[0].storage_type, Some(datatype), "{values}");
        assert_eq!(read_file_rows(&file, "").unwrap().join("|"), expected);
    }
}

/// Builds a file with one row group per element of `times`, given as Julian day and nanoseconds.
fn build_int96_file(times: &[(u32, u32)]) -> Vec<u8> {
    let schema = parquet::schema::parser::parse_message_type("message m { required int96 t; }").unwrap();
    let mut file = SerializedFileWriter::new(Vec::new(), schema.into(), Default::default()).unwrap();
    for &(day, nanos) in times {
        let mut group = file.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<Int96Type>().write_batch(&[Int96::from(vec![nanos, 0, day])], None, None).unwrap();
        column.close().unwrap();
        group.close().unwrap();
    }
    file.into_inner().unwrap()
}

#[test]
fn int96_timestamps_preserve_range_and_nanoseconds_for_any_split_size() {
    let file = build_int96_file(&[(2_440_588, 1), (5_373_484, 0), (9_000_000, 0)]);
    let out_of_range_row = "! column 1 holds a time outside the years 0 to 9999";
    for split_size in [7, 100, file.len()] {
        let rows = read_in_splits(|| open_reader(&file).unwrap(), file.len(), split_size);
        assert_eq!(rows, ["Time 1970-01-01 00:00:00.000000001Z", "Time 9999-12-31 00:00:00Z", out_of_range_row]);
    }
}

/// Builds a file with one uncompressed page of optional strings: `values`, then a null.
fn build_delta_file(values: &[String], encoding: Encoding, version: WriterVersion) -> Vec<u8> {
    let schema = parquet::schema::parser::parse_message_type("message m { optional binary s (UTF8); }").unwrap();
    let properties = WriterProperties::builder().set_dictionary_enabled(false).set_encoding(encoding);
    let properties = properties.set_writer_version(version).build();
    let mut file = SerializedFileWriter::new(Vec::new(), schema.into(), properties.into()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let levels: Vec<_> = values.iter().map(|_| 1).chain([0]).collect();
    let values: Vec<_> = values.iter().map(|value| ByteArray::from(value.as_str())).collect();
    column.typed::<ByteArrayType>().write_batch(&values, Some(&levels), None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    file.into_inner().unwrap()
}

#[test]
fn delta_encoded_length_counts_are_validated() {
    for (encoding, list_count) in [(Encoding::DELTA_LENGTH_BYTE_ARRAY, 1), (Encoding::DELTA_BYTE_ARRAY, 2)] {
        for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
            for value_count in [0, 1, 2, 33, 34, 129, 130, 300] {
                let values: Vec<_> =
                    (0..value_count).map(|index| "ab".repeat(index * 7 % 11) + &index.to_string()).collect();
                let file = build_delta_file(&values, encoding, version);
                assert_eq!(read_file_rows(&file, "").unwrap(), [&values[..], &["∅".into()]].concat());

                // A length list begins with its block size (128) and its miniblock count (4).
                let list_offsets: Vec<_> = memchr::memmem::find_iter(&file, b"\x80\x01\x04").collect();
                assert!(list_offsets.len() >= list_count);
                for list_offset in &list_offsets[..list_count] {
                    let mut copy = file.clone();
                    copy[list_offset + 3..list_offset + 9].copy_from_slice(b"\xff\xff\xff\xff\xff\x7f");
                    let error = read_file_rows(&copy, "").unwrap_err().to_string();
                    assert!(value_count < 33 || error.contains("more values than it can hold"), "{error}");
                }
            }
        }
    }
}

#[test]
fn page_with_impossible_uncompressed_size_is_rejected() {
    let mut file = write_file(&make_fields("a"), &["x"], None).unwrap();
    file[7..11].copy_from_slice(b"\x80\x80\x80\x10");
    assert!(read_file_rows(&file, "").unwrap_err().to_string().contains("invalid uncompressed size"));
}

#[test]
fn oversized_fixed_length_is_rejected_before_allocation() {
    let mut file = build_int96_file(&[(0, 0)]);
    // Change the leaf's type to FIXED_LEN_BYTE_ARRAY, and insert a length of 2 GiB before its repetition and name.
    let leaf_offset = file.windows(7).position(|bytes| bytes == b"\x15\x06\x25\x00\x18\x01t").unwrap();
    file.splice(leaf_offset..leaf_offset + 3, *b"\x15\x0e\x15\xfe\xff\xff\xff\x0f\x15");
    let length_offset = file.len() - 8;
    let footer_len = u32::from_le_bytes(*file[length_offset..].first_chunk().unwrap()) + 6;
    file[length_offset..length_offset + 4].copy_from_slice(&footer_len.to_le_bytes());
    assert!(read_file_rows(&file, "").unwrap_err().to_string().contains("rows larger than the limit of 64 MiB"));
}

#[test]
fn every_truncation_is_an_error_that_names_the_file() {
    for len in 0..DUCKDB_FILE.len() {
        let error = read_file_rows(&DUCKDB_FILE[..len], "").unwrap_err().to_string();
        assert!(error.starts_with("in: the Parquet file is truncated"), "{error}");
    }
}

#[test]
fn corrupt_files_never_panic() {
    let written_file = write_file(&make_fields("a b"), &["x|Decimal 1", "∅|Decimal 2"], None).unwrap();
    let corrupted_files = generate_corrupt_copies(DUCKDB_FILE, 200).chain(generate_corrupt_copies(&written_file, 400));
    let errors: Vec<_> = corrupted_files.filter_map(|copy| read_file_rows(&copy, "").err()).collect();
    assert!(errors.len() > 200);
    errors.iter().for_each(|error| assert!(error.to_string().starts_with("in: "), "{error}"));
}

#[test]
fn brotli_pages_are_read_at_any_compression_ratio() {
    let file = include_bytes!("../../../../../tests/data/seeds/brotli.parquet");
    let expected = ["Decimal 1|a".to_owned(), "Decimal 2|∅".to_owned(), format!("Decimal 3|{}", "x".repeat(200_000))];
    assert!(read_file_rows(file, "").unwrap() == expected);
}

#[test]
fn unannotated_repeated_field_is_a_list_and_the_total_row_count_may_be_zero() {
    let schema = "message m { repeated group phone { required binary kind (UTF8); } }";
    let schema = parquet::schema::parser::parse_message_type(schema).unwrap();
    let mut file = SerializedFileWriter::new(Vec::new(), schema.into(), Default::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let values = ["home", "work"].map(ByteArray::from);
    column.typed::<ByteArrayType>().write_batch(&values, Some(&[1, 1, 0]), Some(&[0, 1, 0])).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let mut file = file.into_inner().unwrap();
    // The total row count, 2, precedes the list of one row group.
    let row_count_offset = memchr::memmem::rfind(&file, b"\x16\x04\x19\x1c").unwrap() + 1;
    file[row_count_offset] = 0;
    assert_eq!(read_file_rows(&file, "").unwrap(), [r#"Json [{"kind":"home"},{"kind":"work"}]"#, "Json []"]);
}
