//! Conversion between cells and numbers or times, and storage for computed text.

pub use crate::block::are_all;
use crate::block::{Block, Cell, Kind};
use crate::buffer::Buffer;
use crate::format::ROW_LIMIT;
use crate::message::{escape_for_display, quote_value};
use crate::types::number::{self, DecimalMark, GroupedNumber};
use crate::types::time::{self, TimeParseError};
use crate::types::{Number, ParseOptions, Time, is_null_marker};

/// The maximum size of a block's text after evaluation. Span offsets have 32 bits, and later operators append more
/// text.
const TEXT_LIMIT: usize = 3 << 30;

pub(super) const NOT_AN_INTERVAL: &str = "not an interval such as '30 minutes'; epoch(x) converts one to seconds";

/// Returns the decimal mark to use when parsing the span `cell`.
#[inline(always)]
pub fn get_decimal_mark(cell: Cell, parse_options: &ParseOptions) -> DecimalMark {
    if cell.is_kind(Kind::Text) {
        DecimalMark::from_options(parse_options)
    } else {
        DecimalMark::from_options(parse_options).or_point()
    }
}

/// Returns the numeric value of `cell`, or `None` if it is null or not a number.
#[inline(always)]
pub fn parse_number(cell: Cell, text: &Buffer, parse_options: &ParseOptions) -> Option<Number> {
    if cell.is_kind(Kind::Text) || cell.is_kind(Kind::Number) {
        number::parse_padded(&text.padded()[cell.start()..], cell.len(), get_decimal_mark(cell, parse_options))
            .or_else(|| parse_grouped_number(cell, text, DecimalMark::from_options(parse_options)))
    } else if cell.is_kind(Kind::Float) {
        number::parse_float(&text.padded()[cell.range()]).map(Number::Float)
    } else {
        to_inline_number(cell)
    }
}

/// Returns the value of a text `cell` such as `1,250.00`, whose thousands separators have only one reading. The column's
/// type need not have them, since its sample may hold only small numbers.
#[cold]
#[inline(never)]
pub(super) fn parse_grouped_number(cell: Cell, text: &Buffer, mark: DecimalMark) -> Option<Number> {
    let bytes = cell.is_kind(Kind::Text).then(|| &text.padded()[cell.range()])?;
    Some(GroupedNumber::parse_unambiguous(bytes, mark)?.to_number(&mut Vec::new()))
}

/// Returns the typed cell for a text `cell` that is known to be a number. It keeps its text, unless that has thousands
/// separators.
pub fn convert_numeric_text(block: &mut Block, cell: Cell) -> Cell {
    let marks = [DecimalMark::Point, DecimalMark::Comma];
    let grouped = marks.into_iter().find_map(|mark| parse_grouped_number(cell, &block.text, mark));
    grouped.map_or(cell.with_kind(Kind::Number), |number| store_number(block, number))
}

/// Returns the value of a [`Kind::Decimal`] or a [`Kind::Double`], or `None` for any other cell.
#[inline(always)]
pub fn to_inline_number(cell: Cell) -> Option<Number> {
    if cell.is_kind(Kind::Decimal) {
        Some(Number::Small(cell.mantissa(), cell.scale()))
    } else {
        cell.is_kind(Kind::Double).then(|| Number::Float(cell.to_double()))
    }
}

/// Returns the value of a non-null `cell` as `time(x)` reads it.
#[inline(always)]
pub fn coerce_time(cell: Cell, text: &Buffer, parse_options: &ParseOptions) -> Result<Time, TimeParseError> {
    if cell.is_span() {
        time::coerce_padded(&text.padded()[cell.start()..], cell.len(), parse_options)
    } else if cell.is_inline_time() {
        Ok(cell.to_time(parse_options))
    } else if cell.is_kind(Kind::Decimal)
        && cell.scale() == 0
        && let Some(time) = time::coerce_integer(cell.mantissa(), parse_options)
    {
        Ok(time)
    } else {
        time::coerce(cell.format_inline(&mut [0; 40]), parse_options)
    }
}

/// Returns true if `cell` is a time that does not depend on `--tz`: it has a zone or is a Unix timestamp.
pub(super) fn is_instant(cell: Cell, text: &Buffer, parse_options: &ParseOptions) -> bool {
    if cell.is_inline_time() {
        cell.is_utc()
    } else {
        time::is_instant(cell.format_value(text, &mut [0; 40]), parse_options)
    }
}

/// Converts `cell` to a boolean, or returns `None` if it is not one. A number is true unless it is zero.
pub(super) fn parse_boolean(cell: Cell, text: &Buffer, parse_options: &ParseOptions) -> Option<bool> {
    let scratch = &mut [0; 40];
    let bytes = cell.format_value(text, scratch).trim_ascii();
    let is_one_of = |words: [&str; 4]| words.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(bytes));
    match (is_one_of(["true", "t", "yes", "y"]), is_one_of(["false", "f", "no", "n"])) {
        (false, false) => parse_number(cell, text, parse_options).map(|number| !number.is_zero()),
        (value, _) => Some(value),
    }
}

/// Returns a cell for `number`: inline if it fits, else formatted into the text of `block`.
#[inline(always)]
pub fn store_number(block: &mut Block, number: Number) -> Cell {
    to_inline_cell(&number)
        .unwrap_or_else(|| block.append_cell_with(get_number_kind(&number), |text| number.write(text)))
}

#[inline(always)]
fn to_inline_cell(number: &Number) -> Option<Cell> {
    match *number {
        Number::Small(mantissa, scale) => Cell::decimal(mantissa, scale),
        Number::Float(float) => Cell::double(float),
        Number::Big(_) => None,
    }
}

/// The fast path of a function whose result is inline. A row with a null in `columns` gives null, and any other the
/// result of `operation`. If `operation` returns `None` for any row, the result is `None` and the caller uses its
/// general path.
#[inline(never)]
pub(super) fn map_inline<const N: usize>(
    columns: [&[Cell]; N],
    operation: impl Fn([Cell; N]) -> Option<Cell>,
) -> Option<Vec<Cell>> {
    let mut results = vec![Cell::NULL; columns[0].len()];
    let columns = columns.map(|cells| &cells[..results.len()]);
    for (row, result) in results.iter_mut().enumerate() {
        let cells = std::array::from_fn(|index| columns[index][row]);
        if !cells.iter().any(|cell| cell.is_null()) {
            *result = operation(cells)?;
        }
    }
    Some(results)
}

fn get_number_kind(number: &Number) -> Kind {
    if matches!(number, Number::Float(_)) { Kind::Float } else { Kind::Number }
}

/// Formats the prefix of a rejection reason: `column 3 holds "n/a"`.
#[cold]
pub fn describe_value(label: &str, cell: Cell, text: &Buffer) -> String {
    format!("{label} holds {}", quote_value(cell.format_value(text, &mut [0; 40])))
}

/// Formats a rejection reason, with a hint if one applies: `column 3 holds "n/a", not a number`.
#[cold]
pub fn describe_non_number(label: &str, cell: Cell, text: &Buffer) -> String {
    if let Some(hint) = get_null_hint(cell, text) {
        return format!("{}, not a number; {hint}", describe_value(label, cell, text));
    }
    let parses_with = |mark| cell.is_kind(Kind::Text) && number::parse(&text.padded()[cell.range()], mark).is_some();
    let bytes = if cell.is_kind(Kind::Text) { &text.padded()[cell.range()] } else { &[] };
    let hint = match (parses_with(DecimalMark::Point), parses_with(DecimalMark::Comma)) {
        (false, _) if number::is_full_width_number(bytes) => "; it has full-width characters or a non-ASCII space",
        (false, true) if bytes.trim_ascii().iter().nth_back(3) == Some(&b',') => {
            "; replace(x, ',', '') removes thousands separators, and --decimal-comma parses the comma as a decimal mark"
        }
        (false, true) => "; if the comma is a decimal mark, add --decimal-comma",
        (false, false) if time::Interval::parse(bytes).is_some() && bytes.contains(&b':') => {
            "; epoch(x) converts a duration to seconds"
        }
        (true, false) => " under --decimal-comma",
        _ => "",
    };
    format!("{}, not a number{hint}", describe_value(label, cell, text))
}

/// Formats the rejection reason for a `cell` that failed to parse as a time with `error`.
#[cold]
pub(super) fn describe_non_time(
    label: &str,
    cell: Cell,
    text: &Buffer,
    error: TimeParseError,
    parse_options: &ParseOptions,
) -> String {
    let reason =
        get_null_hint(cell, text).map_or_else(|| error.describe(parse_options), |hint| format!("not a time; {hint}"));
    format!("{}, {reason}", describe_value(label, cell, text))
}

/// Returns true if `cell` is text such as `NA`.
pub(super) fn holds_null_marker(cell: Cell, text: &Buffer) -> bool {
    cell.is_kind(Kind::Text) && is_null_marker(&text.padded()[cell.range()])
}

/// Returns the remedy if `cell` is a null marker.
pub(super) fn get_null_hint(cell: Cell, text: &Buffer) -> Option<String> {
    holds_null_marker(cell, text).then(|| match &*String::from_utf8_lossy(&text.padded()[cell.range()]) {
        "" => "--null '' reads an empty string as null, and so does nullif(x, '')".into(),
        marker if marker.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'/') => {
            format!("--null {marker} reads it as null")
        }
        marker => format!("--null='{}' reads it as null", escape_for_display(marker.as_bytes())),
    })
}

/// Accumulates computed text while the block's text is borrowed. [`TextBuilder::commit`] appends it to the block.
pub struct TextBuilder {
    pub bytes: Buffer,
    /// The offset in the block's text at which `bytes` will start.
    base_offset: usize,
}

impl TextBuilder {
    /// Creates a builder for `block`, whose text must not grow until [`TextBuilder::commit`].
    pub fn new(block: &Block) -> TextBuilder {
        TextBuilder { bytes: Buffer::default(), base_offset: block.text.len() }
    }

    pub fn commit(self, block: &mut Block) {
        debug_assert_eq!(self.base_offset, block.text.len());
        block.text.append(&self.bytes);
    }

    /// Fails if a value of `len` bytes would exceed `ROW_LIMIT` or `TEXT_LIMIT`.
    #[inline(always)]
    pub fn check_len(&self, len: usize) -> Result<(), String> {
        if len > ROW_LIMIT {
            return Err(describe_value_overflow());
        }
        self.check_total_len(len)
    }

    #[inline(always)]
    fn check_total_len(&self, additional_len: usize) -> Result<(), String> {
        if self.base_offset + self.bytes.len() + additional_len > TEXT_LIMIT {
            Err(describe_block_overflow())
        } else {
            Ok(())
        }
    }

    /// Returns a span of the bytes from `start` to the end. If they exceed a limit, discards them and fails.
    #[inline(always)]
    pub fn finish_span(&mut self, start: usize, kind: Kind) -> Result<Cell, String> {
        let len = self.bytes.len() - start;
        let limit_check = if len > Cell::MAX_LEN { Err(describe_value_overflow()) } else { self.check_total_len(0) };
        limit_check
            .map(|()| Cell::span(kind, self.base_offset + start, len))
            .inspect_err(|_| self.bytes.truncate(start))
    }

    /// Returns a span of the bytes that `write` appends.
    #[inline(always)]
    pub fn append_with(&mut self, kind: Kind, write: impl FnOnce(&mut Buffer)) -> Result<Cell, String> {
        self.try_append_with(kind, |bytes| {
            write(bytes);
            Ok(())
        })
    }

    /// Like [`TextBuilder::append_with`], but discards the bytes if `write` fails.
    #[inline(always)]
    pub fn try_append_with(
        &mut self,
        kind: Kind,
        write: impl FnOnce(&mut Buffer) -> Result<(), String>,
    ) -> Result<Cell, String> {
        let start = self.bytes.len();
        let result = write(&mut self.bytes);
        if result.is_err() || self.bytes.len() - start > ROW_LIMIT {
            self.bytes.truncate(start);
            return Err(result.err().unwrap_or_else(describe_value_overflow));
        }
        self.finish_span(start, kind)
    }

    #[inline(always)]
    pub fn append_number(&mut self, number: &Number) -> Result<Cell, String> {
        to_inline_cell(number)
            .map_or_else(|| self.append_with(get_number_kind(number), |bytes| number.write(bytes)), Ok)
    }
}

#[cold]
pub(super) fn describe_value_overflow() -> String {
    format!("a computed value is longer than {} MiB, which is the limit", ROW_LIMIT >> 20)
}

#[cold]
fn describe_block_overflow() -> String {
    format!("the values computed from one block exceed the limit of {} GiB", TEXT_LIMIT >> 30)
}
