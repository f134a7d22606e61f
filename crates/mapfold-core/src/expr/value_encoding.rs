//! Encodes cells as order-preserving keys, for sorting and for comparisons.

use super::cells::{NOT_AN_INTERVAL, describe_non_time, get_null_hint, holds_null_marker, parse_grouped_number};
use super::sort_key_kernels::{contains_null, encode_fixed_times, encode_inline_times, encode_short_numbers};
use super::{TextBuilder, coerce_time, describe_non_number, describe_value, get_decimal_mark, parse_number};
use crate::Result;
use crate::block::{Block, Cell, Kind};
use crate::buffer::Buffer;
use crate::types::key::{self, ValueClass};
use crate::types::number::{DecimalMark, GroupedNumber};
use crate::types::time::{self, TimeBasis, TimeParseError};
use crate::types::{ParseOptions, is_null_marker, number};

/// The ascending sort key of each row, split into a head and a tail as described in [`crate::types::key`].
#[derive(Clone, Debug, Default)]
pub struct EncodedKeys {
    /// The key heads. A head is 0 for a null value or a rejected row.
    pub heads: Vec<u64>,
    /// The key tails: spans of the block's text, or [`Cell::EMPTY`].
    pub tails: Vec<Cell>,
}

impl EncodedKeys {
    /// Appends the full key of `row`.
    #[inline(always)]
    pub fn push_key(&self, row: usize, text: &Buffer, out: &mut Buffer) {
        out.append(&self.heads[row].to_be_bytes());
        if self.tails[row] != Cell::EMPTY {
            out.append_padded(&text.padded()[self.tails[row].start()..], self.tails[row].len());
        }
    }
}

/// Determines which values are accepted and how they are encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EncodingMode {
    Numbers,
    Intervals,
    Clocks,
    Times(TimeBasis),
    /// Accepts times, and numbers that `time(x)` converts to times.
    CoercedTimes(TimeBasis),
    /// Accepts everything except malformed numbers and times.
    Texts,
    /// For a column whose class is unknown. Like `Texts`, but also rejects null markers and unreadable times.
    Untyped,
    /// Accepts everything except ambiguous dates and, unless the column's class is text, null markers and unreadable
    /// times.
    Mixed(Option<ValueClass>),
    /// Accepts everything; a value that is neither a number nor a time is encoded as text.
    Lenient,
    /// Accepts everything and encodes it as text.
    Bytes,
}

impl EncodingMode {
    /// Encodes `cells`, which belong to the given `rows` of `block`, or to all rows if `rows` is `None`.
    pub(super) fn encode_cells(
        self,
        block: &mut Block,
        cells: &[Cell],
        rows: Option<&[u32]>,
        label: &str,
        parse_options: &ParseOptions,
        encoded_keys: &mut EncodedKeys,
    ) {
        // The first pass encodes the common values that need no tail, and leaves the other heads null.
        let (text, heads) = (block.text.padded(), &mut encoded_keys.heads);
        heads.clear();
        heads.resize(cells.len(), key::NULL);
        let is_coercing = matches!(self, EncodingMode::CoercedTimes(_));
        // Those passes would be wasted on a column of words.
        let is_text = cells
            .first()
            .is_some_and(|&cell| cell.is_kind(Kind::Text) && self.is_word(&text[cell.range()], parse_options));
        if self.accepts_numbers() && !is_text && !cells.first().is_some_and(|cell| cell.is_inline_time()) {
            encode_short_numbers(&block.text, cells, parse_options, heads);
        }
        if self.accepts_times() && !is_text && contains_null(heads) {
            encode_inline_times(cells, parse_options, heads);
            encode_fixed_times(text, cells, parse_options, is_coercing, self.get_time_basis(), heads);
        }
        encoded_keys.tails.clear();
        encoded_keys.tails.resize(cells.len(), Cell::EMPTY);
        if !contains_null(heads) {
            return;
        }
        let mut text_builder = TextBuilder::new(block);
        for (index, &cell) in cells.iter().enumerate() {
            if heads[index] != key::NULL || cell.is_null() {
                continue;
            }
            let start = text_builder.bytes.len();
            let head = if cell.is_kind(Kind::Text)
                && (self == EncodingMode::Bytes || self.is_word(block.get_bytes(cell), parse_options))
            {
                Ok(key::encode_text(&block.text.padded()[cell.start()..], cell.len(), &mut text_builder.bytes))
            } else {
                self.encode_value(cell, &block.text, parse_options, &mut text_builder.bytes)
            };
            let encoded = match head {
                Ok(head) if text_builder.bytes.len() == start => Ok((head, Cell::EMPTY)),
                Ok(head) => text_builder.finish_span(start, Kind::Text).map(|tail| (head, tail)),
                Err(error) => Err(error.format_message(self, label, cell, &block.text, parse_options)),
            };
            match encoded {
                Ok(key) => (heads[index], encoded_keys.tails[index]) = key,
                Err(reason) => block.reject_row(rows.map_or(index, |rows| rows[index] as usize), reason),
            }
        }
        text_builder.commit(block);
    }

    /// Returns the key head of a non-null `cell`, and appends the key tail, if any, to `tail`.
    #[inline]
    pub(super) fn encode_value(
        self,
        cell: Cell,
        text: &Buffer,
        parse_options: &ParseOptions,
        tail: &mut Buffer,
    ) -> Result<u64, EncodeError> {
        let encode_time = |time, tail: &mut Buffer| key::encode_time(self.get_time_basis().apply(time), tail);
        match (cell.kind(), self) {
            (_, EncodingMode::CoercedTimes(_)) => {
                return Ok(encode_time(coerce_time(cell, text, parse_options).map_err(EncodeError::Time)?, tail));
            }
            (Kind::Date | Kind::Timestamp | Kind::Time, EncodingMode::Numbers) => return Err(EncodeError::NotANumber),
            (Kind::Date | Kind::Timestamp | Kind::Time, _) if self.accepts_times() => {
                if let Ok(time) = coerce_time(cell, text, parse_options) {
                    return Ok(encode_time(time, tail));
                }
            }
            (Kind::Decimal | Kind::Double | Kind::Float, _) if self.accepts_numbers() => {
                if let Some(number) = parse_number(cell, text, parse_options) {
                    return Ok(key::encode_number(&number, tail));
                }
            }
            _ => {}
        }
        let scratch = &mut [0; 40];
        let bytes = cell.format_value(text, scratch);
        let (padded, len) = (if cell.is_span() { &text.padded()[cell.start()..] } else { bytes }, bytes.len());
        if self == EncodingMode::Bytes || self.is_word(bytes, parse_options) {
            return Ok(key::encode_text(padded, len, tail));
        }
        if self.accepts_numbers()
            && let Some(head) = key::encode_padded_number(padded, len, get_decimal_mark(cell, parse_options), tail)
        {
            return Ok(head);
        }
        if matches!(self, EncodingMode::Numbers | EncodingMode::Mixed(None | Some(ValueClass::Number))) {
            let mark = DecimalMark::from_options(parse_options);
            if let Some(number) = parse_grouped_number(cell, text, mark) {
                return Ok(key::encode_number(&number, tail));
            }
            // `1,250` has two readings, and as text it would follow every number.
            if self != EncodingMode::Mixed(None) && GroupedNumber::parse(bytes, mark).is_some() {
                return Err(EncodeError::NotANumber);
            }
        }
        let parse_error = match self {
            EncodingMode::Numbers => return Err(EncodeError::NotANumber),
            EncodingMode::Intervals => {
                let interval = time::Interval::parse(bytes).ok_or(EncodeError::NotAnInterval)?;
                return Ok(key::encode_number(&time::nanos_to_seconds(interval.to_nanos()), tail));
            }
            EncodingMode::Clocks => {
                return time::parse_clock(bytes).map(key::encode_clock).ok_or(EncodeError::NotAClock);
            }
            _ => match time::parse_padded(padded, len, parse_options) {
                Ok(time) => return Ok(encode_time(time, tail)),
                Err(parse_error) => parse_error,
            },
        };
        match time::parse_clock(bytes) {
            Some(nanos) if !matches!(self, EncodingMode::Times(_)) => Ok(key::encode_clock(nanos)),
            _ => self.check_text(bytes, parse_error).map(|()| key::encode_text(padded, len, tail)),
        }
    }

    /// Fails unless `bytes`, which failed to parse as a number and with `parse_error` as a time, may order as text.
    #[inline]
    fn check_text(self, bytes: &[u8], parse_error: TimeParseError) -> Result<(), EncodeError> {
        use EncodingMode::{Lenient, Mixed, Texts, Times, Untyped};
        let may_hold_times = matches!(self, Untyped | Mixed(None | Some(ValueClass::Clock | ValueClass::Time)));
        // A placeholder such as `-`, and the empty string, are ordinary text in the modes that accept text.
        let is_marker_word = || is_null_marker(bytes) && bytes.iter().any(u8::is_ascii_alphabetic);
        match (self, parse_error) {
            (Lenient, _) => Ok(()),
            (Times(_), _) | (_, TimeParseError::Ambiguous) | (Texts, TimeParseError::OutOfRange) => {
                Err(EncodeError::Time(parse_error))
            }
            _ if may_hold_times && (parse_error == TimeParseError::OutOfRange || time::resembles_time(bytes)) => {
                Err(EncodeError::Time(parse_error))
            }
            (Texts | Untyped, _) if number::looks_numeric(bytes) => Err(EncodeError::NotANumber),
            (Texts | Mixed(Some(ValueClass::Text)), _) => Ok(()),
            _ if is_marker_word() => Err(EncodeError::NullMarker),
            _ => Ok(()),
        }
    }

    /// Returns true if the first bytes of `bytes` prove that it is encoded as text.
    #[inline(always)]
    fn is_word(self, bytes: &[u8], parse_options: &ParseOptions) -> bool {
        let is_accepted = match self {
            EncodingMode::Mixed(Some(ValueClass::Text)) | EncodingMode::Lenient => true,
            // Text such as `€5` is rejected as a malformed number.
            EncodingMode::Texts => bytes.first().is_some_and(|&byte| byte.is_ascii_alphabetic() || byte == b'/'),
            _ => false,
        };
        is_accepted && key::is_definitely_text(bytes, parse_options)
    }

    fn accepts_numbers(self) -> bool {
        use EncodingMode::{Bytes, Clocks, CoercedTimes, Intervals, Times};
        !matches!(self, Intervals | Clocks | Times(_) | CoercedTimes(_) | Bytes)
    }

    fn accepts_times(self) -> bool {
        !matches!(self, EncodingMode::Numbers | EncodingMode::Intervals | EncodingMode::Clocks | EncodingMode::Bytes)
    }

    fn get_time_basis(self) -> TimeBasis {
        if let EncodingMode::Times(basis) | EncodingMode::CoercedTimes(basis) = self {
            basis
        } else {
            TimeBasis::Instant
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum EncodeError {
    NotANumber,
    Time(TimeParseError),
    NotAnInterval,
    NotAClock,
    NullMarker,
}

impl EncodeError {
    #[cold]
    fn format_message(
        self,
        mode: EncodingMode,
        label: &str,
        cell: Cell,
        text: &Buffer,
        parse_options: &ParseOptions,
    ) -> String {
        let reason = match self {
            EncodeError::NotANumber => describe_non_number(label, cell, text),
            EncodeError::Time(TimeParseError::NotATime)
                if time::coerce(cell.format_value(text, &mut [0; 40]), parse_options).is_ok() =>
            {
                format!("{}, a number among times; time(…) reads it as one", describe_value(label, cell, text))
            }
            EncodeError::Time(parse_error) => describe_non_time(label, cell, text, parse_error, parse_options),
            EncodeError::NotAnInterval => format!("{}, {NOT_AN_INTERVAL}", describe_value(label, cell, text)),
            EncodeError::NotAClock if !holds_null_marker(cell, text) => format!(
                "{}, not a clock time such as 9:05:00; specify its format with --time-format",
                describe_value(label, cell, text)
            ),
            EncodeError::NotAClock | EncodeError::NullMarker => {
                let hint = get_null_hint(cell, text).unwrap_or_default();
                format!("{}, which probably marks a missing value; {hint}", describe_value(label, cell, text))
            }
        };
        if matches!(mode, EncodingMode::Texts | EncodingMode::Untyped | EncodingMode::Mixed(_)) {
            reason + "; text(…) ranks by bytes"
        } else {
            reason
        }
    }
}

/// Returns the class of a non-null `cell`. A malformed or unreadable time counts as a time.
pub(super) fn classify_cell(cell: Cell, text: &Buffer, parse_options: &ParseOptions) -> ValueClass {
    match EncodingMode::Untyped.encode_value(cell, text, parse_options, &mut Buffer::default()) {
        Ok(head) => ValueClass::from_head(head),
        Err(EncodeError::Time(_)) => ValueClass::Time,
        Err(_) => ValueClass::Text,
    }
}
