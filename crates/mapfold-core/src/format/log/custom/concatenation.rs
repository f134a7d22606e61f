//! Detects a line that holds two entries, because a line terminator is missing or the first entry is truncated.
//!
//! Such a line may match the format, with one entry inside a value of the other. It is recognized by its second time.

use fearless_simd::{Level, Simd, dispatch};

use super::layout::{Layout, LayoutField};
use super::scanner::LineScanner;
use super::variable::Shape;
use crate::block::Cell;
use crate::format::log::time_template::TimeTemplate;
use crate::format::simd_text::SimdText;
use crate::message::quote_value;

/// The number of times in a line that are examined, which keeps the cost linear.
const MAX_TIME_COUNT: usize = 16;
/// A time without brackets starts an entry if the fields after it match, up to this many addresses or numbers.
const REQUIRED_CHECKED_FIELD_COUNT: usize = 2;

pub struct ConcatenationDetector {
    /// The index of the field that holds the time.
    time_index: usize,
    template: TimeTemplate,
    /// The offset and the value of the first and the last literal byte of `template`.
    anchors: [(usize, u8); 2],
    /// The text that must precede a time.
    preceding_text: Vec<u8>,
    /// The number of fields after the time that must match.
    following_field_count: usize,
    /// Whether a value may hold another entry although the scanner meets nothing irregular in it.
    pub is_always_required: bool,
}

/// Returns the template of a time in `field`, as for [`Shape::Time`].
fn get_time_template(field: &LayoutField) -> Option<String> {
    let generalize_character = |character| match character {
        '0'..='9' => '0',
        '/' | ':' | '-' | '.' | ' ' => character,
        _ => '?',
    };
    match &field.variable.shape {
        Shape::Time(template) => Some((*template).to_owned()),
        Shape::FormattedTime(sample) if sample.len() <= 32 => Some(sample.chars().map(generalize_character).collect()),
        _ => (field.variable.name == "msec").then(|| "0000000000.000".to_owned()),
    }
}

impl ConcatenationDetector {
    /// Returns `None` if `layout` has no time, or if one inside a value could not be told from an entry.
    pub fn new(layout: &Layout) -> Option<ConcatenationDetector> {
        let fields = &layout.fields;
        let (time_index, template) =
            fields.iter().enumerate().find_map(|(index, field)| Some((index, get_time_template(field)?)))?;
        let literals: Vec<_> = template.bytes().enumerate().filter(|(_, byte)| !b"0? ".contains(byte)).collect();
        let previous_delimiter = fields[..time_index].last().map_or(&layout.prefix, |field| &field.delimiter.bytes);
        let (time_field, later_fields) = fields[time_index..].split_first()?;
        let is_unique = later_fields.iter().all(|field| get_time_template(field).as_ref() != Some(&template));
        let is_checked =
            |field: &LayoutField| matches!(field.variable.shape, Shape::Address | Shape::Number | Shape::Status);
        let (preceding_text, following_field_count) = if previous_delimiter.ends_with(b"[") && is_unique {
            (previous_delimiter.clone(), 0)
        } else {
            let mut checked_indexes = (0..later_fields.len()).filter(|&index| is_checked(&later_fields[index]));
            (Vec::new(), checked_indexes.nth(REQUIRED_CHECKED_FIELD_COUNT - 1)? + 1)
        };
        // A value that holds the start of an entry holds the literals before its own field, and so its own stop byte
        // if one of them has it.
        let mut earlier_literals = layout.prefix.clone();
        let mut is_always_required = matches!(time_field.variable.shape, Shape::FormattedTime(_));
        for (index, field) in fields.iter().enumerate() {
            is_always_required |=
                index > time_index && !is_checked(field) && !earlier_literals.contains(&field.stop_byte);
            earlier_literals.extend(&field.delimiter.bytes);
        }
        Some(ConcatenationDetector {
            time_index,
            anchors: [*literals.first()?, *literals.last()?],
            template: TimeTemplate::new(&template),
            preceding_text,
            following_field_count,
            is_always_required,
        })
    }

    /// Returns the rejection reason if `line` has the time of a second entry.
    #[inline(never)]
    pub fn check_line(&self, layout: &Layout, text: &[u8], line: Cell) -> Result<(), String> {
        let offset = dispatch!(Level::new(), simd => self.find_second_time(layout, SimdText { simd, text }, line));
        offset.map_or(Ok(()), |offset| {
            let found = quote_value(&text[offset..line.range().end]);
            Err(format!("the line has a second entry, with the time at {found}; a line terminator is missing"))
        })
    }

    #[inline(always)]
    fn find_second_time<S: Simd>(&self, layout: &Layout, input: SimdText<'_, S>, line: Cell) -> Option<usize> {
        let (scanner, end) = (LineScanner::new(layout, input, line), line.range().end);
        // The first time may be truncated, so it is located by the fields before it if possible.
        let mut first_offset = scanner
            .find_first_value_start()
            .and_then(|start| scanner.skip_fields(&layout.fields[..self.time_index], start))
            .filter(|&offset| offset < end && input.text[offset].is_ascii_digit());
        let ([(first_index, first_byte), (last_index, last_byte)], mut time_count) = (self.anchors, 0);
        let last_start = end.checked_sub(self.template.len)?;
        for chunk_start in (line.start()..=last_start).step_by(32) {
            let mut candidates = input.match_mask(first_byte, chunk_start + first_index)
                & input.match_mask(last_byte, chunk_start + last_index);
            while candidates != 0 {
                let offset = chunk_start + candidates.trailing_zeros() as usize;
                candidates &= candidates - 1;
                if offset > last_start || Some(offset) == first_offset || !self.template.matches_at(input, offset) {
                    continue;
                }
                time_count += 1;
                if time_count > MAX_TIME_COUNT {
                    return None;
                }
                let following_fields = &layout.fields[self.time_index + 1..][..self.following_field_count];
                let is_entry = input.text[line.start()..offset].ends_with(&self.preceding_text)
                    && scanner
                        .skip_delimiter(&layout.fields[self.time_index], offset + self.template.len)
                        .and_then(|start| scanner.skip_fields(following_fields, start))
                        .is_some();
                if is_entry && first_offset.replace(offset).is_some() {
                    // A regular line is checked only beside an irregular one, which must not change its result.
                    return (self.is_always_required || !scanner.has_regular_match()).then_some(offset);
                }
            }
        }
        None
    }
}
