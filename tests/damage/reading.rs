//! Reads arbitrary bytes as a file, in every mode that a job can use. Shared by the fuzzer and the corruption tests.

use std::io::{self, Cursor};
use std::sync::Arc;

use mapfold::Result;
use mapfold_core::block::{Block, Kind};
use mapfold_core::buffer::Buffer;
use mapfold_core::error::IoContext;
use mapfold_core::expr::{Expr, Sample, parse_list};
use mapfold_core::format::seq::{RecordReader, is_sequence_file};
use mapfold_core::format::text::ReferencedNames;
use mapfold_core::format::{
    Column, Field, InputFormat, ReadOptions, ReadProjection, Reader, Split, encode, open_input,
};
use mapfold_core::storage::{Content, ReadAt};
use mapfold_core::types::number::{self, DecimalMark};
use mapfold_core::types::{ParseOptions, key, time};

struct InMemoryFile(String, Vec<u8>);

impl ReadAt for InMemoryFile {
    fn size(&self) -> u64 {
        self.1.len() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        io::Read::read_exact(&mut self.1.get(offset as usize..).unwrap_or_default(), buffer).at(&self.0)
    }

    fn is_remote(&self) -> bool {
        false
    }
}

/// How a file is read.
#[derive(Clone, Copy, Debug, PartialEq)]
enum ReadMode {
    Seekable,
    /// As a stream, in small morsels.
    Stream,
    /// In three splits, as cluster tasks would, if the format is splittable.
    Splits,
    /// With a projection of a few paths into nested values.
    NestedProjection,
}

/// The valid rows as JSON Lines, and whether any row was rejected.
#[derive(Default)]
struct DecodedRows {
    text: Buffer,
    has_rejected: bool,
}

const NGINX_FORMAT: &str =
    r#"$remote_addr:$remote_port|$time_local|$request|$status|$upstream_response_time|"$a"|$http_user_agent"#;

/// Opens a reader. The extensions that fuzz/README.md lists select the corresponding read options.
fn open_reader(name: &str, bytes: &[u8], mode: ReadMode) -> Result<Box<dyn Reader>> {
    let log_format = match name.rsplit('.').next() {
        Some("nginx") => Some(NGINX_FORMAT),
        preset @ Some("alb" | "haproxy") => preset,
        _ => None,
    };
    let options = ReadOptions {
        format: (name.ends_with(".log") || log_format.is_some()).then_some(InputFormat::Log),
        log_format: log_format.map(str::to_owned),
        regex: (name.ends_with(".regex") || name.ends_with(".records"))
            .then(|| r"(?s)^(?<a>[0-9]+) (?<b>.*)$".to_owned()),
        record_start: name.ends_with(".records").then(|| r"^\d+ ".to_owned()),
        record_length: name.ends_with(".fixed").then_some(8),
        escape: name.ends_with(".escaped").then_some(b'\\'),
        ..ReadOptions::default()
    };
    Ok(open_input(
        create_content(name, bytes, mode),
        name,
        &options,
        &ReferencedNames::default(),
        &ParseOptions::default(),
    )?
    .reader)
}

fn read_all_rows(name: &str, bytes: &[u8], mode: ReadMode) -> Result<DecodedRows> {
    let (first_reader, mut rows) = (open_reader(name, bytes, mode)?, DecodedRows::default());
    if mode == ReadMode::Splits && first_reader.is_splittable() {
        let (size, mut lines_before, mut in_quotes) = (bytes.len() as u64, 0, false);
        for range in (0..3).map(|split_index| split_index * size / 3..(split_index + 1) * size / 3) {
            let statistics = first_reader.compute_split_statistics(range.clone())?;
            let ends_in_quotes = statistics.ends_in_quotes[usize::from(in_quotes)];
            let split = Split { bytes: range, lines_before, in_quotes, ends_in_quotes };
            read_split(open_reader(name, bytes, mode)?, Some(split), mode, &mut rows)?;
            (lines_before, in_quotes) = (lines_before + statistics.line_count, ends_in_quotes);
        }
    } else if mode != ReadMode::NestedProjection || first_reader.has_dynamic_schema() {
        read_split(first_reader, None, mode, &mut rows)?;
    }
    Ok(rows)
}

fn read_split(reader: Box<dyn Reader>, split: Option<Split>, mode: ReadMode, rows: &mut DecodedRows) -> Result<()> {
    let paths = ["id", "req.tags[1]", "req.tags[0].id", "price.unit"];
    let (fields, columns): (_, Vec<_>) = match mode {
        ReadMode::NestedProjection => {
            (paths.map(Field::new).to_vec(), paths.map(|path| Column::Named(path.into())).into())
        }
        _ => (reader.fields().to_vec(), (0..reader.fields().len()).map(Column::Numbered).collect()),
    };
    let projection =
        ReadProjection { columns, is_whole_row: mode != ReadMode::NestedProjection, ..ReadProjection::default() };
    let mut morsels = reader.into_morsels(&projection, split, if mode == ReadMode::Stream { 61 } else { 1 << 17 })?;
    let (mut block, encoder) =
        (Block::default(), encode::create_jsonl_encoder(&fields, &ParseOptions::default(), None));
    while let Some(morsel) = morsels.next_morsel(&mut block)? {
        morsel.read(&mut block, &mut |block| {
            rows.has_rejected |= !block.rejected.is_empty();
            let is_valid = |row: &u32| block.rejected.iter().all(|rejection| rejection.row != *row as usize);
            block.retain_rows(&(0..block.row_count() as u32).filter(is_valid).collect::<Vec<_>>());
            let columns: Vec<_> = block.columns.iter().map(Vec::as_slice).collect();
            rows.has_rejected |= !fields.is_empty() && encoder.encode(&block.text, &columns, &mut rows.text).is_err();
            Ok(())
        })?;
    }
    Ok(())
}

/// Streams all values of a SequenceFile as `unpack` does, and returns their total size in bytes.
fn stream_values(name: &str, bytes: &[u8], mode: ReadMode) -> Result<u64> {
    let mut total_bytes = 0;
    RecordReader::open(create_content(name, bytes, mode), name)?.stream_records(&mut |_, value| {
        total_bytes += io::copy(value, &mut io::sink()).at(name)?;
        Ok(())
    })?;
    Ok(total_bytes)
}

fn create_content(name: &str, bytes: &[u8], mode: ReadMode) -> Content {
    if mode == ReadMode::Stream {
        Content::Stream(Box::new(Cursor::new(bytes.to_vec())))
    } else {
        Content::Seekable(Arc::new(InMemoryFile(name.to_owned(), bytes.to_vec())))
    }
}

/// Asserts that, for any `bytes`, errors name the file, and that a file, a pipe and splits yield the same rows.
/// Returns the rows if all are valid. If `name` ends in `.value`, parses each line as a number and a time instead.
pub fn check_readers(name: &str, bytes: &[u8]) -> Option<Vec<u8>> {
    if name.ends_with(".value") {
        bytes.split(|&byte| byte == b'\n').for_each(check_value_parsers);
        return None;
    }
    if name.ends_with(".expression") {
        String::from_utf8_lossy(bytes).lines().for_each(check_expression);
        return None;
    }
    let is_sequence_file = is_sequence_file(bytes);
    let [seekable_rows, stream_rows, split_rows, _] =
        [ReadMode::Seekable, ReadMode::Stream, ReadMode::Splits, ReadMode::NestedProjection].map(|mode| {
            let rows = read_all_rows(name, bytes, mode);
            let stream_error = is_sequence_file.then(|| stream_values(name, bytes, mode).err()).flatten();
            for error in rows.as_ref().err().into_iter().chain(&stream_error) {
                assert!(error.to_string().starts_with(name), "{name}, {mode:?}: {error}");
            }
            rows.ok().filter(|rows| !rows.has_rejected).map(|rows| rows.text.into_vec())
        });
    assert!(seekable_rows == stream_rows, "{name}: rows differ when read from a pipe");
    // A SequenceFile record may contain a copy of the file's sync marker, which also breaks splitting in Hadoop.
    assert!(seekable_rows == split_rows || is_sequence_file, "{name}: rows differ when read in splits");
    seekable_rows
}

/// Parses `source` and evaluates it on rows of several types, one of which holds `source` itself.
fn check_expression(source: &str) {
    let mut block = Block::default();
    let values = [source, "-2.5", "2024-02-29 23:59:59.5+08:00", r#"[{"a":"\u5317"},null,1e400]"#, "1 month -01:00"];
    let cells = values.map(|value| block.append_cell(Kind::Text, value.as_bytes()));
    (block.columns, block.locations) = (vec![cells.into()], vec![0; cells.len()]);
    let mut sample = Sample { block: &mut block, parse_options: &ParseOptions::default() };
    for item in parse_list(source).into_iter().flatten() {
        let bind_column =
            &mut |subexpr: &Expr| Ok(matches!(subexpr, Expr::Column(_)).then(|| Expr::bound_column(0, "x".into())));
        let resolved = item.expr.rewrite(bind_column).and_then(|expr| sample.resolve_types(&expr));
        if let Ok(results) = resolved.and_then(|expr| sample.evaluate(&expr)) {
            assert_eq!(results.len(), cells.len(), "{source}");
        }
    }
}

/// Asserts that the fast number and time parsers match the general ones, regardless of the bytes after `field`.
fn check_value_parsers(field: &[u8]) {
    let (padded, len) = ([field, &[b'7'; 64]].concat(), field.len());
    for decimal_mark in [DecimalMark::Point, DecimalMark::Comma, DecimalMark::Either] {
        let number = number::parse(field, decimal_mark);
        assert_eq!(number::parse_padded(&padded, len, decimal_mark), number);
        let key = |key: &dyn Fn(&mut Buffer) -> Option<u64>| {
            let mut tail = Buffer::default();
            (key(&mut tail), tail.into_vec())
        };
        let expected = key(&|tail| number.as_ref().map(|number| key::encode_number(number, tail)));
        assert_eq!(key(&|tail| key::encode_padded_number(&padded, len, decimal_mark, tail)), expected);
    }
    let _ = (number::looks_numeric(field), number::parse_float(field));
    for zone in [None, jiff::tz::TimeZone::get("America/New_York").ok()] {
        let parse_options = ParseOptions { zone, ..ParseOptions::default() };
        let time = time::coerce(field, &parse_options);
        assert_eq!(time::coerce_padded(&padded, len, &parse_options), time);
        assert_eq!(time::parse_padded(&padded, len, &parse_options), time::parse(field, &parse_options));
        let _ = time.map(|time| time.to_civil(&parse_options));
    }
}
