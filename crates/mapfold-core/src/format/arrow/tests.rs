use std::sync::Arc;

use arrow_array::builder::{Int32Builder, MapBuilder, StringBuilder};
use arrow_array::types::{Int8Type, Int32Type};
use arrow_array::*;
use arrow_ipc::writer::{FileWriter, StreamWriter};
use encoding_rs::UTF_8;

use super::*;
use crate::Result;
use crate::format::typed::test_support::{
    generate_corrupt_copies, make_content, make_fields, make_options, read_rows, write_files,
};
use crate::storage::Content;

const FEATHER_FILES: [&[u8]; 2] = [
    include_bytes!("../../../../../tests/data/pyarrow-lz4.feather"),
    include_bytes!("../../../../../tests/data/pyarrow-zstd.feather"),
];

fn read_data(data: &[u8], columns: &str) -> Result<Vec<String>> {
    read_rows(open(make_content(data), data, "in", Some(UTF_8))?, columns, None, 1)
}

fn write_stream(names: &str, rows: &[&str]) -> Vec<u8> {
    let encoder = create_encoder(&make_fields(names), None, &make_options()).unwrap();
    write_files(&*encoder, rows, 1).unwrap().remove("").unwrap()
}

/// Returns `batch`, repeated twice, in the stream format and in the file format.
fn write_with_arrow_ipc(batch: &RecordBatch) -> [Vec<u8>; 2] {
    let mut stream = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    let mut file = FileWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    (0..2).for_each(|_| stream.write(batch).and(file.write(batch)).unwrap());
    [stream.into_inner().unwrap(), file.into_inner().unwrap()]
}

fn build_batch() -> RecordBatch {
    let mut map = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    map.keys().append_value("k");
    map.values().append_value(3);
    map.append(true).and(map.append(false)).unwrap();
    let lists = [Some(vec![Some(1), None]), None];
    let columns: [(&str, ArrayRef); 9] = [
        ("view", Arc::new(StringViewArray::from(vec![Some("longer than twelve bytes"), None]))),
        ("large", Arc::new(LargeStringArray::from(vec![Some("x"), None]))),
        ("dictionary", Arc::new(DictionaryArray::<Int8Type>::from_iter([Some("red"), None]))),
        ("runs", Arc::new(RunArray::<Int32Type>::from_iter([Some("run"), None]))),
        ("seconds", Arc::new(TimestampSecondArray::from(vec![Some(60), None]).with_timezone("+08:00"))),
        ("date", Arc::new(Date64Array::from(vec![Some(86_400_000), None]))),
        ("duration", Arc::new(DurationMicrosecondArray::from(vec![Some(-1_500_100), None]))),
        ("list", Arc::new(LargeListArray::from_iter_primitive::<Int32Type, _, _>(lists))),
        ("map", Arc::new(map.finish())),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// Removes the kind prefixes from the cells of `row`.
fn strip_kinds(row: &str) -> String {
    ["Time ", "Timestamp ", "Date ", "Json "].iter().fold(row.to_owned(), |row, kind| row.replace(kind, ""))
}

#[test]
fn types_and_nulls_round_trip() {
    let rows = [r#"Decimal 1|Decimal 1.50|Bool true|007|Json {"a":[1]}"#, "∅|∅|∅|∅|∅"];
    assert_eq!(read_data(&write_stream("a b c d e", &rows), "").unwrap(), rows);
}

#[test]
fn every_layout_is_read_from_streams_and_files() {
    let values =
        r#"longer than twelve bytes|x|red|run|1970-01-01 00:01:00Z|1970-01-02|-00:00:01.5001|[1,null]|{"k":3}"#;
    let nulls = "∅|∅|∅|∅|∅|∅|∅|∅|∅";
    for data in write_with_arrow_ipc(&build_batch()) {
        assert!(is_arrow(&data));
        let pipe = Content::Stream(Box::new(std::io::Cursor::new(data.clone())));
        let rows = read_rows(open(pipe, &data, "-", Some(UTF_8)).unwrap(), "", None, 1).unwrap();
        assert_eq!(rows.iter().map(|row| strip_kinds(row)).collect::<Vec<_>>(), [values, nulls, values, nulls]);
        assert_eq!(read_data(&data, "map.k list[0]").unwrap()[..2], ["Decimal 3|Decimal 1", "∅|∅"]);
    }
}

#[test]
fn compressed_buffers_are_read() {
    for file in FEATHER_FILES {
        let expected = ["Decimal 1|red|a name of more than twelve bytes", "Decimal 2|blue|b", "∅|red|∅"];
        assert_eq!(read_data(file, "").unwrap(), expected);
        assert!(read_data(&file[..file.len() - 1], "").unwrap_err().to_string().contains("it has no footer"));
    }
}

#[test]
fn large_batch_is_split_into_blocks() {
    let names = StringArray::from_iter_values((0..10_000).map(|index| format!("name {index}")));
    let [stream, _] = write_with_arrow_ipc(&RecordBatch::try_from_iter([("name", Arc::new(names) as _)]).unwrap());
    let expected = (0..20_000).map(|index| format!("name {}", index % 10_000));
    assert!(read_data(&stream, "").unwrap().into_iter().eq(expected));
}

#[test]
fn long_dictionary_entries_give_small_blocks() {
    let values = Arc::new(StringArray::from(vec!["a".to_owned(), "x".repeat(50_000)]));
    let keys = Int8Array::from_iter_values((0..2000).map(|row| i8::from(row >= 1900)));
    let batch = RecordBatch::try_from_iter([("d", Arc::new(DictionaryArray::new(keys, values)) as _)]).unwrap();
    let [stream, _] = write_with_arrow_ipc(&batch);
    let projection = crate::format::test_support::build_projection("d", false);
    let reader = open(make_content(&stream), &stream, "in", None).unwrap();
    let (mut block, mut text_lengths) = (crate::block::Block::default(), Vec::new());
    let morsel = reader.into_morsels(&projection, None, 1).unwrap().next_morsel(&mut block).unwrap().unwrap();
    let mut measure_block = |block: &mut crate::block::Block| {
        text_lengths.push(block.text.len());
        Ok(())
    };
    morsel.read(&mut block, &mut measure_block).unwrap();
    assert_eq!(text_lengths.iter().sum::<usize>(), 1900 + 100 * 50_000);
    assert!(text_lengths.iter().all(|&len| len <= 1 << 20));
}

#[test]
fn batch_beyond_the_memory_limit_is_refused() {
    let values = Int64Array::from(vec![0; 2_200_000]);
    for data in write_with_arrow_ipc(&RecordBatch::try_from_iter([("n", Arc::new(values) as _)]).unwrap()) {
        let _scope = crate::format::memory::enter_limited_scope(1 << 20);
        let reader = open(make_content(&data), &data, "in", None).unwrap();
        let error = read_rows(reader, "", None, 1).unwrap_err().to_string();
        assert!(error.starts_with("in: an Arrow record batch of 1") && error.contains("needs --memory"), "{error}");
    }
}

#[test]
fn concatenated_streams_must_have_one_schema() {
    let (first, second) = (write_stream("a", &["x"]), write_stream("a", &["y"]));
    assert_eq!(read_data(&[&first[..], &second].concat(), "").unwrap(), ["x", "y"]);
    let error = read_data(&[first, write_stream("a", &["Decimal 1"])].concat(), "").unwrap_err();
    assert!(error.to_string().contains("different schemas"));
}

#[test]
fn every_truncation_of_a_stream_is_an_error() {
    let stream = write_stream("a b", &["x|Decimal 1"]);
    let with_dangling_marker = [&stream[..], &CONTINUATION_MARKER].concat();
    for data in (0..stream.len()).map(|len| &stream[..len]).chain([&with_dangling_marker[..]]) {
        let error = read_data(data, "").unwrap_err().to_string();
        assert!(error.starts_with("in: the Arrow stream has no end marker"), "{error}");
    }
}

#[test]
fn corrupt_data_never_panics() {
    for data in write_with_arrow_ipc(&build_batch()).into_iter().chain(FEATHER_FILES.map(Vec::from)) {
        let errors: Vec<_> =
            generate_corrupt_copies(&data, 200).filter_map(|copy| read_data(&copy, "").err()).collect();
        assert!(errors.len() > 20);
        errors.iter().for_each(|error| assert!(error.to_string().starts_with("in: "), "{error}"));
    }
}
