//! Line-oriented files: delimited text, and the reader for every [`LineFormat`].

mod boundaries;
mod comments;
pub mod decode;
mod delimited;
mod detect;
mod dialect;
mod head;
mod layout;
mod lines;
mod merged_rows;
mod morsels;
mod options;
mod records;
mod repeated_header;
mod row_range;
mod row_starts;
mod scan;
mod splits;
mod splitter;
#[cfg(test)]
mod tests;
mod unquote;
mod usage;

use std::ops::Range;
use std::sync::Arc;

pub use comments::skip_leading_comments;
pub use dialect::{Delimiter, Dialect};
pub use head::{Head, TextEncoding, peek};
pub use layout::{DelimitedInfo, FieldDirective, Verbatim};
use morsels::TextMorselReader;
pub use options::{InputFormat, ReadOptions};
use records::RecordStart;
use row_range::RowRangeParser;
use splitter::FieldSplitter;
pub use usage::{FirstFile, HeaderRule, ReferencedNames};

use super::column::check_column_count;
use super::{Field, LineFormat, MorselReader, ReadProjection, Reader, Split, SplitStatistics};
use crate::Result;
use crate::buffer::Buffer;
use crate::message::warn_once;
use crate::types::ParseOptions;

enum RowFormat {
    Delimited { fields: Vec<Field>, constraints: Box<layout::RowConstraints> },
    Lines(Box<dyn LineFormat>),
}

struct TextReader {
    head: Head,
    /// The number of lines before the first data row.
    skipped_lines: u64,
    splitter: FieldSplitter,
    row_format: RowFormat,
}

/// Opens a delimited file. `explicit_dialect` is the dialect that `--from` names, if any.
pub fn open_delimited(
    head: Head,
    explicit_dialect: Option<Dialect>,
    options: &ReadOptions,
    names: &ReferencedNames,
    parse_options: &ParseOptions,
) -> Result<(Box<dyn Reader>, DelimitedInfo)> {
    let request = detect::Request { explicit_dialect, options, names, parse_options };
    let mut head = head;
    let mut outcome = detect::detect_layout(&head, &request);
    if !head.is_complete && !outcome.as_ref().is_ok_and(|detection| detection.is_conclusive) {
        head = head.extend_sample(detect::EXTENDED_LINE_COUNT)?;
        outcome = detect::detect_layout(&head, &request);
    }
    let detect::Detection { fields, info, constraints, notes, .. } = outcome?;
    for note in notes {
        warn_once(note.topic, &note.text);
    }
    let row_format = RowFormat::Delimited { fields, constraints: Box::new(constraints) };
    let reader = TextReader { head, skipped_lines: info.skipped_lines, splitter: info.splitter.clone(), row_format };
    Ok((Box::new(reader), info))
}

/// Opens a file with one row per line or per multi-line record. `sniff` builds the format from the first lines.
pub fn open_lines<F: LineFormat + 'static>(
    head: Head,
    options: &ReadOptions,
    sniff: impl FnOnce(&[&[u8]]) -> Result<F>,
) -> Result<Box<dyn Reader>> {
    let mut splitter = FieldSplitter::new(Dialect::whole_lines(), options.comment.clone());
    let max_lines = if options.extended_sampling { usize::MAX } else { head::SAMPLE_LINE_COUNT };
    let lines = head.sample_lines(options.comment.as_deref(), max_lines);
    let (format, head) = match &options.record_start {
        None => (sniff(&lines)?, head),
        Some(pattern) => {
            let record_start =
                splitter.record_start.insert(Arc::new(RecordStart::new(pattern, options.comment.clone())?));
            let records = group_sampled_lines(&lines, record_start, &head.path);
            (sniff(&records.iter().map(Vec::as_slice).collect::<Vec<_>>())?, head.with_soft_breaks(&[]))
        }
    };
    let row_format = RowFormat::Lines(Box::new(format));
    Ok(Box::new(TextReader { skipped_lines: head.skipped_lines, head, splitter, row_format }))
}

/// Joins the first `lines` of the file at `path` into records, and warns if the first one does not start a record.
fn group_sampled_lines(lines: &[&[u8]], record_start: &RecordStart, path: &str) -> Vec<Vec<u8>> {
    let mut scanner = record_start.create_scanner(None);
    let mut is_start = |line: &[u8]| scanner.is_record_start(&Buffer::copy_from(line), 0..line.len());
    if lines.first().is_some_and(|line| !is_start(line)) {
        let note = format!("{path}: the lines before the first match of --record-start are read as one record");
        warn_once("record start", &note);
    }
    lines.chunk_by(|_, line| !is_start(line)).map(|lines| lines.join(&b'\n')).collect()
}

impl Reader for TextReader {
    fn fields(&self) -> &[Field] {
        match &self.row_format {
            RowFormat::Delimited { fields, .. } => fields,
            RowFormat::Lines(format) => format.fields(),
        }
    }

    fn treats_empty_as_null(&self) -> bool {
        !matches!(&self.row_format, RowFormat::Lines(format) if !format.treats_empty_as_null())
    }

    fn uses_null_literal(&self) -> bool {
        !matches!(&self.row_format, RowFormat::Lines(format) if !format.uses_null_literal())
    }

    fn has_dynamic_schema(&self) -> bool {
        matches!(&self.row_format, RowFormat::Lines(format) if format.has_dynamic_schema())
    }

    fn may_add_fields(&self) -> bool {
        matches!(&self.row_format, RowFormat::Lines(format) if format.may_add_fields())
    }

    fn is_splittable(&self) -> bool {
        self.head.is_splittable()
    }

    fn supports_speculative_splits(&self) -> bool {
        true
    }

    fn compute_split_statistics(&self, bytes: Range<u64>) -> Result<SplitStatistics> {
        splits::compute_split_statistics(
            &self.head,
            &self.splitter,
            self.head.find_line_start(self.skipped_lines),
            bytes,
        )
    }

    fn into_morsels(
        self: Box<Self>,
        projection: &ReadProjection,
        split: Option<Split>,
        morsel_size: usize,
    ) -> Result<Box<dyn MorselReader>> {
        let TextReader { head, skipped_lines, splitter, row_format } = *self;
        let parser: Arc<dyn RowRangeParser> = match row_format {
            RowFormat::Delimited { fields, constraints } => Arc::new(delimited::DelimitedParser::new(
                splitter.clone(),
                *constraints,
                &fields,
                projection,
                &head.path,
            )?),
            RowFormat::Lines(format) => {
                if projection.is_whole_row {
                    check_column_count(format.fields().len(), &head.path)?;
                }
                Arc::new(lines::LineRangeParser::new(
                    splitter.clone(),
                    format.create_parser(projection, &head.path)?,
                    projection,
                    &head.path,
                ))
            }
        };
        Ok(Box::new(TextMorselReader::new(head, skipped_lines, splitter, parser, projection, split, morsel_size)?))
    }
}
