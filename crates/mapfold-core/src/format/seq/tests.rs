use arrow_schema::DataType;
use encoding_rs::{GBK, UTF_8};

use super::writable::{read_vint, write_vint};
use super::*;
use crate::Result;
use crate::block::Block;
use crate::buffer::Buffer;
use crate::format::Field;
use crate::format::codec::Codec;
use crate::format::typed::CellParser;
use crate::format::typed::test_support::{
    self, make_content, make_fields, make_options, read_in_splits, read_rows, write_files,
};
use crate::storage::Content;
use crate::types::ParseOptions;

const COMPRESSION_MODES: [(Option<Codec>, bool); 3] =
    [(None, false), (Some(Codec::Deflate), true), (Some(Codec::Snappy), false)];

fn write_file(
    fields: &[Field],
    rows: &[impl AsRef<str>],
    (codec, record_compression): (Option<Codec>, bool),
    chunk_rows: usize,
) -> Vec<u8> {
    let encoder =
        create_encoder(fields, Compression::from_options(codec, record_compression), &make_options()).unwrap();
    write_files(&*encoder, rows, chunk_rows).unwrap().remove("").unwrap()
}

fn read_file_rows(file: &[u8]) -> Result<Vec<String>> {
    read_rows(open(make_content(file), "in", Some(UTF_8))?, "", None, 100)
}

fn read_writables(file: &[u8]) -> [Writable; 2] {
    RecordReader::open(make_content(file), "in").unwrap().header().writables()
}

fn generate_rows(row_count: usize) -> Vec<String> {
    (0..row_count).map(|row| format!("词{row}|{}", "x".repeat(row * 37 % 150))).collect()
}

#[test]
fn vint_encoding_matches_hadoop() {
    let cases: [(i64, &[u8]); 5] =
        [(127, b"\x7f"), (-112, b"\x90"), (128, b"\x8f\x80"), (-113, b"\x87\x70"), (65_536, b"\x8d\x01\0\0")];
    for (value, bytes) in cases {
        assert_eq!(read_vint(bytes), Some((value, bytes.len())));
    }
    for value in (0..64).flat_map(|shift| [i64::MAX >> shift, i64::MIN >> shift, 1 << shift]) {
        let mut bytes = Buffer::default();
        write_vint(value, &mut bytes);
        assert_eq!(read_vint(&bytes), Some((value, bytes.len())));
    }
}

#[test]
fn writable_formatting_matches_java() {
    let formatted = [2.0, 1e7, 1234.5, 1.5e-4, -0.0, f64::NEG_INFINITY, f64::NAN].map(format_java_float);
    assert_eq!(formatted, ["2.0", "1.0E7", "1234.5", "1.5E-4", "-0.0", "-Infinity", "NaN"]);
    let mut text = Buffer::default();
    assert!(Writable::Bytes.format_text(b"\0\0\0\x02A\xff", &mut text) && Writable::Null.format_text(b"", &mut text));
    assert!(!Writable::Int.format_text(b"abc", &mut text));
    assert_eq!(&*text, b"41 ff(null)");
}

#[test]
fn every_compression_mode_and_codec_round_trips() {
    let rows = generate_rows(12);
    for codec in Codec::ALL.into_iter().filter(|&codec| codec != Codec::Xz) {
        for record_compression in [false, true] {
            let file = write_file(&make_fields("k v"), &rows, (Some(codec), record_compression), 5);
            assert_eq!(read_file_rows(&file).unwrap(), rows, "{codec:?} {record_compression}");
        }
    }
    assert!(create_encoder(&make_fields("k"), Compression::Block(Codec::Xz), &make_options()).is_err());
}

#[test]
fn splits_and_streams_yield_each_record_once() {
    let rows = generate_rows(20);
    for mode in COMPRESSION_MODES {
        let file = write_file(&make_fields("k v"), &rows, mode, 3);
        for split_size in [1, 19, 20, 300, file.len()] {
            let open = || open(make_content(&file), "in", None).unwrap();
            assert_eq!(read_in_splits(open, file.len(), split_size), rows, "{mode:?} by {split_size}");
        }
        let stream_reader = open(Content::Stream(Box::new(std::io::Cursor::new(file))), "-", None).unwrap();
        assert_eq!(read_rows(stream_reader, "", None, 1).unwrap(), rows);
    }
}

#[test]
fn last_row_widens_writable_class_losslessly() {
    let value_class = |last_value: &str| {
        let file = write_file(
            &make_fields("k v"),
            &["a|Decimal 1", "b|Number 002", &format!("c|{last_value}")],
            COMPRESSION_MODES[2],
            1,
        );
        (read_writables(&file)[1], read_file_rows(&file).unwrap().join(" "))
    };
    let expected_long_rows = "a|Decimal 1 b|Decimal 2 c|Number -9223372036854775808";
    assert_eq!(value_class("Number -9223372036854775808"), (Writable::Long, expected_long_rows.into()));
    assert_eq!(value_class("Decimal 0.1"), (Writable::Double, "a|Float 1 b|Float 2 c|Float 0.1".into()));
    for last_value in ["Number 9223372036854775809", "Number 0.12345678901234567891", "n/a", ""] {
        let text = format!("a|1 b|002 c|{}", last_value.trim_start_matches("Number "));
        assert_eq!(value_class(last_value), (Writable::Text, text));
    }
    let numbers_after_text = write_file(&make_fields("k v"), &["a|x", "Decimal 1|Float 2.5"], COMPRESSION_MODES[0], 1);
    assert_eq!(read_file_rows(&numbers_after_text).unwrap(), ["a|x", "1|2.5"]);
}

#[test]
fn stored_types_are_preserved_when_values_fit() {
    let cases = [
        (DataType::Int8, "Decimal -128", Writable::Byte),
        (DataType::Int16, "Decimal -300", Writable::Short),
        (DataType::Int32, "Decimal 70000", Writable::Int),
        (DataType::Int32, "Decimal 2147483648", Writable::Long),
        (DataType::Float32, "Float 0.1", Writable::Float),
        (DataType::Float32, "Float 0.123456789012", Writable::Double),
        (DataType::Boolean, "Bool true", Writable::Boolean),
        (DataType::Binary, "bytes", Writable::Bytes),
        (DataType::Null, "∅", Writable::Null),
    ];
    for (stored, value, writable) in cases {
        let (field, row) = (Field { storage_type: Some(stored), ..Field::new("x") }, [format!("{value}|{value}")]);
        let file = write_file(&[field.clone(), field], &row, COMPRESSION_MODES[0], 1);
        assert_eq!((read_writables(&file), read_file_rows(&file).unwrap()), ([writable; 2], row.to_vec()));
    }
}

#[test]
fn extra_columns_are_joined_with_tabs() {
    assert_eq!(
        read_file_rows(&write_file(&make_fields("a b c"), &["k|Decimal 1.50|z"], COMPRESSION_MODES[0], 1)).unwrap(),
        ["k|1.50\tz"]
    );
    assert_eq!(read_file_rows(&write_file(&make_fields("a"), &["k"], COMPRESSION_MODES[2], 1)).unwrap(), ["k|∅"]);
    let encoder = create_encoder(&make_fields("a b c"), Compression::None, &make_options()).unwrap();
    assert!(write_files(&*encoder, &["k|x\ty|z"], 1).unwrap_err().to_string().contains("--to csv"));
}

#[test]
fn raw_records_round_trip_and_unknown_writables_are_hex() {
    let header =
        Header::new(Writable::Text.class_name(), "com.example.Visit", Compression::Block(Codec::Gzip)).unwrap();
    let mut writer = RecordWriter::new(Vec::new(), &header, "out").unwrap();
    writer.append(b"\x02\xb1\xb1", b"\0\xff").unwrap();
    let file = writer.finish().unwrap();
    let mut reader = RecordReader::open(make_content(&file), "in").unwrap();
    assert_eq!(reader.next_record().unwrap(), Some((&b"\x02\xb1\xb1"[..], &b"\0\xff"[..])));
    assert_eq!(reader.next_record().unwrap(), None);
    assert!(read_file_rows(&file).unwrap()[0].contains("not UTF-8 (name its --encoding"));
    assert_eq!(read_rows(open(make_content(&file), "in", Some(GBK)).unwrap(), "", None, 1).unwrap(), ["北|00ff"]);
}

#[test]
fn truncation_within_a_frame_is_an_error_that_names_the_file() {
    let rows = generate_rows(4);
    for mode in COMPRESSION_MODES {
        let (file, mut valid_prefix_count) = (write_file(&make_fields("k v"), &rows, mode, 2), 0);
        for len in 0..file.len() {
            match read_file_rows(&file[..len]) {
                Ok(actual_rows) => valid_prefix_count += usize::from(actual_rows == rows[..actual_rows.len()]),
                Err(error) => assert!(error.to_string().starts_with("in: the SequenceFile is truncated"), "{error}"),
            }
        }
        // A prefix is valid if it ends after the header, a block, a sync marker or a record (excluding the file's end).
        assert_eq!(valid_prefix_count, if mode == COMPRESSION_MODES[2] { 2 } else { 6 });
    }
}

#[test]
fn corrupt_files_never_panic() {
    for mode in COMPRESSION_MODES {
        let mut error_count = 0;
        for file in
            test_support::generate_corrupt_copies(&write_file(&make_fields("k v"), &generate_rows(4), mode, 2), 300)
        {
            let stream_result = RecordReader::open(make_content(&file), "in")
                .and_then(|reader| reader.stream_records(&mut |_, _| Ok(())));
            for error in [read_file_rows(&file).err(), stream_result.err()].into_iter().flatten() {
                assert!(error.to_string().starts_with("in:"), "{error}");
                error_count += 1;
            }
        }
        assert!(error_count > 100);
    }
}

#[test]
fn mapfile_index_points_to_first_record_of_each_key() {
    let rows: Vec<_> = (0..600).map(|row| format!("Decimal {}|v{row}", row / 3 - 50)).collect();
    let encoder = create_mapfile_encoder(&make_fields("k v"), Compression::None, &make_options()).unwrap();
    let files = write_files(&*encoder, &rows, 100).unwrap();
    assert_eq!(read_file_rows(&files["data"]).unwrap(), rows);
    let index = read_file_rows(&files["index"]).unwrap();
    assert_eq!(index.len(), 5);
    let header_len = index[0].rsplit(' ').next().unwrap().parse().unwrap();
    for (key, offset) in index.iter().map(|row| row.split_once("|Decimal ").unwrap()) {
        let rest = [&files["data"][..header_len], &files["data"][offset.parse().unwrap()..]].concat();
        assert_eq!(
            Some(&read_file_rows(&rest).unwrap()[0]),
            rows.iter().find(|row| row.starts_with(&format!("{key}|")))
        );
    }
}

#[test]
fn mapfile_requires_ascending_key_order() {
    let numbers = ["Decimal 10", "Float NaN", "Number 9", "Decimal -1.5", "Float -inf"];
    for keys in [numbers, ["9", "10", "é", "", "a\0"]] {
        let encoder = create_mapfile_encoder(&make_fields("k"), Compression::None, &make_options()).unwrap();
        assert!(write_files(&*encoder, &keys, 2).unwrap_err().to_string().contains("must be in ascending order"));
        let mut sorted = keys;
        sorted.sort_by_key(|notation| {
            let (mut block, mut key) = (Block::default(), Buffer::default());
            let cell = test_support::parse_cell(notation, &mut block);
            encode_mapfile_key(cell, &block.text, &CellParser::new(&ParseOptions::default()), &mut key);
            key.into_vec()
        });
        assert_eq!(read_file_rows(&write_files(&*encoder, &sorted, 2).unwrap()["data"]).unwrap().len(), keys.len());
    }
}
