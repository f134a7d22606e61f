//! Tests decoding, pushdown and spooling against the values that were written.

use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{
    ArrayRef, Decimal128Array, Float64Array, Int64Array, ListArray, RecordBatch, StringArray, UInt32Array,
};
use encoding_rs::UTF_8;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
use parquet::file::metadata::{ParquetMetaDataReader, ParquetMetaDataWriter};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion};

use super::open;
use crate::Result;
use crate::block::{Block, Cell, Kind};
use crate::format::test_support::build_projection;
use crate::format::typed::test_support::make_content;
use crate::format::{PushedConjunct, ReadProjection, ReaderMemory, ScanFilter};
use crate::scope::JobScope;

const ROW_COUNT: usize = 9000;
const COLUMNS: &str = "id ratio name price large tags";

fn write_batch(columns: Vec<(&str, ArrayRef)>, properties: WriterPropertiesBuilder) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

/// Returns a file with [`COLUMNS`] in small pages, and the text of its rows. Null is `∅`.
fn generate_table(properties: WriterPropertiesBuilder) -> (Vec<u8>, Vec<Vec<String>>) {
    fn generate_column<T>(seed: u64, generate_value: impl Fn(usize) -> T) -> Vec<Option<T>> {
        let mut rng = fastrand::Rng::with_seed(seed);
        // Runs of values, of nulls and of both.
        let mut is_valid =
            |row: usize| [true, rng.bool(), true, false, rng.u8(..9) > 0][(row / 700 + seed as usize) % 5];
        (0..ROW_COUNT).map(|row| is_valid(row).then(|| generate_value(row))).collect()
    }
    fn format_cell(value: Option<impl ToString>) -> String {
        value.map_or("∅".into(), |value| value.to_string())
    }
    let ratios = generate_column(1, |row| (row * 7 % 100) as f64 / 4.0);
    let names =
        generate_column(2, |row| "京é".repeat(row % 3 + usize::from(row % 2000 == 0) * 90) + &(row / 3).to_string());
    let prices = generate_column(3, |row| (row as i128 - 4000) * 10i128.pow(row as u32 % 18) * 100 + 1);
    let large = generate_column(4, |row| u32::MAX - row as u32 % 50);
    let tags = generate_column(5, |row| vec![Some(row as i32); row % 3]);
    let format_row = |row: usize| {
        let format_price = |price: i128| format!("{}.{:02}", price / 100, price.abs() % 100);
        let format_tags = |tags: &Vec<_>| format!("[{}]", vec![row.to_string(); tags.len()].join(","));
        vec![
            row.to_string(),
            format_cell(ratios[row]),
            format_cell(names[row].as_ref()),
            format_cell(prices[row].map(format_price)),
            format_cell(large[row]),
            format_cell(tags[row].as_ref().map(format_tags)),
        ]
    };
    let rows = (0..ROW_COUNT).map(format_row).collect();
    let arrays: [ArrayRef; 6] = [
        Arc::new(Int64Array::from_iter_values(0..ROW_COUNT as i64)),
        Arc::new(Float64Array::from(ratios)),
        Arc::new(StringArray::from(names)),
        Arc::new(Decimal128Array::from(prices).with_precision_and_scale(30, 2).unwrap()),
        Arc::new(UInt32Array::from(large)),
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(tags)),
    ];
    let properties = properties.set_write_batch_size(150).set_data_page_row_count_limit(300);
    (write_batch(COLUMNS.split(' ').zip(arrays).collect(), properties), rows)
}

/// Each conjunct keeps the rows whose number in one column is within an inclusive range. NaN is above every number.
#[derive(Debug)]
struct RangeFilter(Vec<RangeConjunct>);

#[derive(Clone, Copy, Debug)]
struct RangeConjunct {
    column: usize,
    min: f64,
    max: f64,
}

impl RangeConjunct {
    fn contains_text(&self, text: &str) -> bool {
        text.parse::<f64>().is_ok_and(|value| (self.min..=self.max).contains(&value.min(f64::INFINITY)))
    }
}

fn format_cell(block: &Block, cell: Cell) -> String {
    let text = String::from_utf8_lossy(cell.format_value(&block.text, &mut [0; 40])).into_owned();
    if cell.is_kind(Kind::Null) { "∅".into() } else { text }
}

impl ScanFilter for RangeFilter {
    fn conjunct_count(&self) -> usize {
        self.0.len()
    }

    fn get_columns(&self, conjunct: usize) -> &[usize] {
        std::slice::from_ref(&self.0[conjunct].column)
    }

    fn select_rows(&self, conjunct: usize, block: &mut Block, rows: &mut Vec<u32>) {
        let is_kept = |&row: &u32| self.0[conjunct].contains_text(&format_cell(block, block.columns[0][row as usize]));
        *rows = (0..block.row_count() as u32).filter(is_kept).collect();
    }

    fn may_match_range(&self, conjunct: usize, bounds: &mut Block) -> bool {
        let [min, max] = [0, 1].map(|row| format_cell(bounds, bounds.columns[0][row]).parse::<f64>().unwrap());
        min <= self.0[conjunct].max && max >= self.0[conjunct].min
    }
}

fn build_filtered_projection(columns: &str, conjuncts: &[RangeConjunct]) -> ReadProjection {
    let filter = Arc::new(RangeFilter(conjuncts.to_vec()));
    let bind = |index: usize| PushedConjunct { filter: filter.clone(), index, columns: vec![conjuncts[index].column] };
    ReadProjection { conjuncts: (0..conjuncts.len()).map(bind).collect(), ..build_projection(columns, false) }
}

#[derive(Debug, Default, PartialEq)]
struct ScanResult {
    rows: Vec<Vec<String>>,
    locations: Vec<u64>,
    morsel_count: usize,
}

fn scan_file(file: &[u8], projection: &ReadProjection) -> Result<ScanResult> {
    let mut morsels = open(make_content(file), "in", Some(UTF_8))?.into_morsels(projection, None, 1)?;
    let (mut block, mut result) = (Block::default(), ScanResult::default());
    while let Some(morsel) = morsels.next_morsel(&mut block)? {
        result.morsel_count += 1;
        morsel.read(&mut block, &mut |block| {
            assert_eq!(block.rejected, []);
            let format_row = |row: usize| block.columns.iter().map(|cells| format_cell(block, cells[row])).collect();
            result.rows.extend((0..block.row_count()).map(format_row));
            result.locations.extend(&block.locations);
            block.text.append(b"computed text");
            Ok(())
        })?;
    }
    Ok(result)
}

#[test]
fn filtered_rows_equal_the_written_rows_for_any_encoding_and_memory() {
    let configure = WriterProperties::builder;
    let configurations = [
        configure().set_compression(Compression::SNAPPY),
        configure().set_dictionary_enabled(false).set_max_row_group_row_count(Some(5000)),
        // Each dictionary overflows, in version 1 into PLAIN pages and in version 2 into delta pages.
        configure().set_dictionary_page_size_limit(3000).set_compression(Compression::LZ4_RAW),
        (configure().set_dictionary_page_size_limit(40_000).set_writer_version(WriterVersion::PARQUET_2_0))
            .set_compression(Compression::ZSTD(Default::default())),
    ];
    let filters: [&[RangeConjunct]; 4] = [
        &[],
        &[RangeConjunct { column: 1, min: 3.0, max: 9.0 }, RangeConjunct { column: 4, min: 4_294_967_270.0, max: 5e9 }],
        &[RangeConjunct { column: 0, min: 4321.0, max: 8950.0 }, RangeConjunct { column: 3, min: 0.0, max: 1e9 }],
        &[RangeConjunct { column: 0, min: 1499.0, max: 1500.0 }],
    ];
    for properties in configurations {
        let (file, rows) = generate_table(properties);
        for conjuncts in filters {
            let is_kept =
                |row: &&Vec<String>| conjuncts.iter().all(|conjunct| conjunct.contains_text(&row[conjunct.column]));
            let mut projection = build_filtered_projection(COLUMNS, conjuncts);
            let result = scan_file(&file, &projection).unwrap();
            assert!(result.rows.iter().filter(is_kept).eq(rows.iter().filter(is_kept)), "{conjuncts:?}");
            assert!(result.rows.iter().eq(result.locations.iter().map(|&location| &rows[location as usize - 1])));
            assert!(conjuncts.is_empty() || result.rows.len() < ROW_COUNT / 2);

            let spilled_bytes = JobScope::current().spilled_bytes();
            projection.memory = Arc::new(ReaderMemory::new(0, 1 << 20));
            assert!(scan_file(&file, &projection).unwrap() == result, "{conjuncts:?}");
            assert!(JobScope::current().spilled_bytes() > spilled_bytes);
        }
    }
}

#[test]
fn statistics_skip_corrupt_row_groups_and_pages() {
    for row_group_len in [500, 20_000] {
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..20_000));
        let properties = WriterProperties::builder().set_max_row_group_row_count(Some(row_group_len));
        let properties = properties.set_data_page_row_count_limit(1000).set_dictionary_enabled(false);
        let mut file = write_batch(vec![("id", ids)], properties.set_compression(Compression::SNAPPY));
        // The page data after the first header becomes invalid Snappy.
        file[100..400].fill(0xFF);
        let scan_range =
            |min, max| scan_file(&file, &build_filtered_projection("id", &[RangeConjunct { column: 0, min, max }]));
        assert_eq!(scan_range(15_000.0, 15_001.0).unwrap().locations, [15_001, 15_002]);
        assert!(scan_range(3.0, 4.0).unwrap_err().to_string().starts_with("in: the Parquet file is damaged"));
    }
}

#[test]
fn statistics_do_not_hide_nan() {
    let values: ArrayRef = Arc::new(Float64Array::from(vec![1.0, f64::NAN, 2.0]));
    let file = write_batch(vec![("x", values)], WriterProperties::builder());
    let projection = build_filtered_projection("x", &[RangeConjunct { column: 0, min: 5.0, max: f64::INFINITY }]);
    assert_eq!(scan_file(&file, &projection).unwrap().rows, [["NaN"]]);
}

#[test]
fn large_row_group_is_divided_into_morsels() {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..270_000));
    let properties = WriterProperties::builder().set_dictionary_enabled(false).set_encoding(Encoding::PLAIN);
    let file = write_batch(vec![("id", ids)], properties.set_data_page_row_count_limit(8000));
    let conjunct = RangeConjunct { column: 0, min: 134_999.0, max: 135_000.0 };
    let result = scan_file(&file, &build_filtered_projection("id", &[conjunct])).unwrap();
    assert_eq!((result.morsel_count, result.rows.concat()), (2, vec!["134999".into(), "135000".into()]));
}

#[test]
fn zero_dictionary_offset_is_ignored() {
    let ids: ArrayRef = Arc::new(Int64Array::from(vec![7, 8]));
    let mut file = write_batch(vec![("id", ids)], WriterProperties::builder().set_dictionary_enabled(false));
    let metadata = ParquetMetaDataReader::new().parse_and_finish(&bytes::Bytes::from(file.clone())).unwrap();
    let mut group = metadata.row_group(0).clone();
    let chunk = &mut group.columns_mut()[0];
    *chunk = chunk.clone().into_builder().set_dictionary_page_offset(Some(0)).build().unwrap();
    ParquetMetaDataWriter::new(&mut file, &metadata.into_builder().set_row_groups(vec![group]).build())
        .finish()
        .unwrap();
    assert_eq!(scan_file(&file, &build_projection("id", false)).unwrap().rows, [["7"], ["8"]]);
}

#[test]
fn page_beyond_the_memory_limit_is_refused() {
    let values: ArrayRef = Arc::new(StringArray::from(vec!["x".repeat(7 << 20)]));
    let file = write_batch(vec![("s", values)], WriterProperties::builder());
    let _scope = crate::format::memory::enter_limited_scope(1 << 20);
    let error = scan_file(&file, &build_projection("s", false)).unwrap_err().to_string();
    assert!(error.starts_with("in: a Parquet page needs --memory 3M"), "{error}");
}

/// Returns the row count of `file` and the size of its largest block's text.
fn measure_blocks(file: &[u8]) -> (usize, usize) {
    let reader = open(make_content(file), "in", Some(UTF_8)).unwrap();
    let mut morsels = reader.into_morsels(&build_projection("s", false), None, 1).unwrap();
    let (mut block, mut row_count, mut max_text_len) = (Block::default(), 0, 0);
    while let Some(morsel) = morsels.next_morsel(&mut block).unwrap() {
        let mut measure_block = |block: &mut Block| {
            (row_count, max_text_len) = (row_count + block.row_count(), max_text_len.max(block.text.len()));
            Ok(())
        };
        morsel.read(&mut block, &mut measure_block).unwrap();
    }
    (row_count, max_text_len)
}

#[test]
fn clustered_long_values_give_small_blocks_in_any_encoding() {
    let long_value = "x".repeat(30_000);
    let values = (0..20_000).map(|row| if row < 19_700 { "a" } else { &long_value });
    let strings: ArrayRef = Arc::new(StringArray::from_iter_values(values));
    let item = Arc::new(arrow_schema::Field::new("item", arrow_schema::DataType::Utf8, false));
    let offsets = arrow_buffer::OffsetBuffer::from_repeated_length(1, strings.len());
    let lists: ArrayRef = Arc::new(ListArray::new(item, offsets, strings.clone(), None));
    let with_encoding = |encoding| {
        WriterProperties::builder().set_dictionary_enabled(false).set_encoding(encoding).set_write_batch_size(10)
    };
    for (array, properties) in [
        (lists, WriterProperties::builder()),
        (strings.clone(), with_encoding(Encoding::DELTA_BYTE_ARRAY)),
        (strings, with_encoding(Encoding::PLAIN)),
    ] {
        let (row_count, max_text_len) = measure_blocks(&write_batch(vec![("s", array)], properties));
        assert!(row_count == 20_000 && max_text_len < 3 << 20, "{row_count} rows, {max_text_len} bytes");
    }
}

#[test]
fn conjunct_on_long_dictionary_entries_is_evaluated_in_small_blocks() {
    /// Keeps the rows whose text begins with 1.
    #[derive(Debug)]
    struct SizeCheckingFilter;

    impl ScanFilter for SizeCheckingFilter {
        fn conjunct_count(&self) -> usize {
            1
        }

        fn get_columns(&self, _: usize) -> &[usize] {
            &[0, 1]
        }

        fn select_rows(&self, _: usize, block: &mut Block, rows: &mut Vec<u32>) {
            assert!(block.columns[1].iter().map(|cell| cell.len()).sum::<usize>() <= 1 << 20);
            let is_kept = |&row: &u32| block.get_bytes(block.columns[1][row as usize])[0] == b'1';
            *rows = (0..block.row_count() as u32).filter(is_kept).collect();
        }

        fn may_match_range(&self, _: usize, _: &mut Block) -> bool {
            true
        }
    }
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..1000));
    let texts = Arc::new(StringArray::from_iter_values((0..1000).map(|row| (row % 10).to_string().repeat(6000))));
    let properties = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None);
    let file = write_batch(vec![("id", ids), ("text", texts)], properties);
    let conjuncts = vec![PushedConjunct { filter: Arc::new(SizeCheckingFilter), index: 0, columns: vec![0, 1] }];
    let result = scan_file(&file, &ReadProjection { conjuncts, ..build_projection("id text", false) }).unwrap();
    assert_eq!(result.locations, Vec::from_iter((2..1000).step_by(10)));
}

#[test]
fn large_dictionary_is_not_copied_to_the_block() {
    let format_value = |row: usize| (!row.is_multiple_of(9)).then(|| format!("{}{}", row % 130, "x".repeat(80_000)));
    let values: ArrayRef = Arc::new(StringArray::from_iter((0..200).map(format_value)));
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..200));
    let file = write_batch(
        vec![("id", ids), ("s", values)],
        WriterProperties::builder().set_dictionary_page_size_limit(1 << 30),
    );
    assert!(matches!(measure_blocks(&file), (200, ..3_000_000)));
    let projection = build_filtered_projection("id s", &[RangeConjunct { column: 0, min: 134.0, max: 136.0 }]);
    let expected = (134..=136).map(|row| vec![row.to_string(), format_value(row).unwrap_or("∅".into())]);
    assert!(scan_file(&file, &projection).unwrap().rows.into_iter().eq(expected));
}
