//! Refuses the best candidate if another reading of the file is as plausible and would change the result.

use super::candidates::Candidate;
use super::context::{Context, PathKind};
use super::header::RowClass;
use super::rank::{Fit, Ranked};
use super::table::Table;
use super::values::{ValueClass, classify_value};
use crate::error::fail_at;
use crate::format::column::check_column_count;
use crate::format::text::dialect::{Delimiter, Padding};
use crate::format::text::head::TextEncoding;
use crate::format::text::row_range::format_encoding_error;
use crate::message::quote_value;
use crate::types::number::{self, DecimalMark};
use crate::{Result, fail};

pub(super) fn verify_candidate(context: &Context, best: &Ranked, runner_up: Option<&Ranked>) -> Result<()> {
    let (path, candidate) = (&context.head.path, best.candidate);
    let Some(table) = &candidate.table else { return Ok(()) };
    for row in candidate.get_table_rows() {
        check_column_count(row.width(), format_args!("{path}:{}", row.line))?;
    }
    let first_row = &candidate.get_table_rows()[0];
    if table.has_header && context.head.encoding != TextEncoding::Bytes && str::from_utf8(first_row.bytes).is_err() {
        fail_at!(path, first_row.line, "{}", format_encoding_error(context.head.encoding, first_row.bytes));
    }
    if let Some(other) = runner_up.filter(|other| other.score == best.score && best.score.fit == Fit::Table) {
        let [first, second] =
            [candidate, other.candidate].map(|candidate| format_delimiter_flag(candidate.delimiter()));
        fail!(
            "{path}: the delimiter could be {} or {}; specify it with {first} or {second}",
            candidate.delimiter(),
            other.candidate.delimiter()
        );
    }
    check_preamble(context, candidate)?;
    if best.is_guessed && !table.has_header {
        check_single_column_ambiguity(context, candidate, table)?;
    }
    if let RowClass::Ambiguous { column, reason } = table.row_class
        && !table.has_header
        && context.may_infer_header()
        && !context.names.is_header_irrelevant
    {
        let name = quote_value(&first_row.fields[column].value);
        fail_at!(path, first_row.line, "{name} looks like a header, as {reason}; pass -H or --no-header");
    }
    Ok(())
}

fn format_delimiter_flag(delimiter: &Delimiter) -> String {
    match delimiter {
        Delimiter::Bytes(bytes) => format!("-d '{}'", bytes.escape_ascii()),
        _ => "-d space".into(),
    }
}

/// Fails if the first row does not belong to the table below it.
fn check_preamble(context: &Context, candidate: &Candidate) -> Result<()> {
    // A missing column name is the more specific error, and is reported when the name is resolved.
    let Some(index) = candidate.find_unexplained_preamble(context).filter(|_| context.required_names.is_empty()) else {
        return Ok(());
    };
    let (first_row, row) = (&candidate.sample.rows[0], &candidate.sample.rows[index]);
    let other_remedy = candidate.splitter.format_escape_hint(row.bytes).unwrap_or(match first_row.width() {
        1 if candidate.delimiter().as_byte() != Some(b'\t') => ", and -d tab reads one column",
        _ => ", and --ragged allows different field counts",
    });
    fail_at!(
        context.head.path,
        first_row.line,
        "split at {}, {} does not match the {} fields of line {}; --skip-lines {} skips a preamble{other_remedy}",
        candidate.delimiter(),
        quote_value(first_row.bytes),
        row.width(),
        row.line,
        row.line - 1,
    )
}

/// Fails if headerless rows may be mapfold's own output of one column whose values contain spaces, and the command
/// would silently use only the start of each value.
fn check_single_column_ambiguity(context: &Context, candidate: &Candidate, table: &Table) -> Result<()> {
    let names = context.names;
    let rows = candidate.get_table_rows();
    let has_numeric_column = || {
        let is_number = |value: &[u8]| {
            number::parse(value, DecimalMark::Either).is_some() || classify_value(context, value) == ValueClass::Null
        };
        (1..table.shape.width)
            .any(|column| rows.iter().all(|row| row.fields.get(column).is_some_and(|field| is_number(&field.value))))
    };
    let uses_only_first_column = match context.options.columns.len() {
        0 => names.highest_column_number == 1,
        name_count => name_count == 1 && names.highest_column_number <= 1,
    };
    let is_ambiguous = || match candidate.delimiter() {
        Delimiter::Whitespace => !(names.uses_all_columns && has_numeric_column()),
        _ => candidate.splitter.padding != Padding::None && !has_numeric_column(),
    };
    if context.path_kind == PathKind::Anonymous && uses_only_first_column && is_ambiguous() {
        let row = rows.iter().find(|row| row.width() > 1).unwrap_or(&rows[0]);
        fail_at!(
            context.head.path,
            row.line,
            "{} may be one value or several; {} splits it, and -d tab does not",
            quote_value(row.bytes),
            format_delimiter_flag(candidate.delimiter())
        );
    }
    Ok(())
}
