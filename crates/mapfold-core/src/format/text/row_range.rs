//! The complete rows of a morsel, and the interface of their parsers.

use std::ops::Range;

use encoding_rs::UTF_8;

use super::boundaries::Boundaries;
use super::head::TextEncoding;
use crate::Result;
use crate::block::Block;
use crate::message::quote_value;

pub type BlockCallback<'a> = &'a mut dyn FnMut(&mut Block) -> Result<()>;

/// A range of complete rows in a block's text.
pub struct RowRange {
    /// Ends with a line terminator and never starts at offset 0.
    pub bytes: Range<usize>,
    pub first_line: u64,
    pub line_count: u64,
    /// The expected encoding, if the range contains bytes that are invalid in it.
    pub violated_encoding: Option<TextEncoding>,
}

impl RowRange {
    /// Returns the rejection reason if `row` contains invalid bytes.
    #[inline(always)]
    pub fn check_encoding(&self, row: &[u8]) -> Option<String> {
        self.violated_encoding
            .filter(|_| str::from_utf8(row).is_err())
            .map(|encoding| format_encoding_error(encoding, row))
    }
}

pub trait RowRangeParser: Send + Sync {
    /// Passes the rows to `on_block` in one or more blocks, with their locations, the requested columns and, if
    /// requested, the raw column.
    fn parse(
        &self,
        block: &mut Block,
        row_range: &RowRange,
        boundaries: &Boundaries,
        on_block: BlockCallback,
    ) -> Result<()>;
}

/// Returns the rejection reason for a `line` that is not valid UTF-8 after decoding.
pub fn format_encoding_error(encoding: TextEncoding, line: &[u8]) -> String {
    let valid_len = line.utf8_chunks().next().map_or(0, |chunk| chunk.valid().len());
    let invalid_bytes = quote_value(&line[valid_len..line.len().min(valid_len + 8)]);
    match encoding {
        TextEncoding::Named(source_encoding) if source_encoding != UTF_8 => {
            format!("some bytes are not {}; check --encoding", source_encoding.name())
        }
        _ => format!(
            "the bytes {invalid_bytes} are not UTF-8; specify the encoding, as in --encoding gbk, or pass them through with --encoding bytes"
        ),
    }
}
