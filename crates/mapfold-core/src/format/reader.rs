//! The traits of input formats. A file is split into morsels sequentially, and the morsels are read in parallel.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Column, Field, ReaderMemory};
use crate::Result;
use crate::block::{Block, Cell};

/// The columns that a job reads. A block contains `columns` in order, then the raw column, then the offset column.
#[derive(Clone, Debug, Default)]
pub struct ReadProjection {
    /// May contain duplicates.
    pub columns: Vec<Column>,
    /// How many leading `columns` are referenced explicitly. A whitespace-delimited row that lacks one is rejected.
    pub required_count: usize,
    /// `columns` represent the whole row, so a row with an extra field is rejected instead of silently losing it.
    pub is_whole_row: bool,
    /// Adds a column with each row's raw text, without the line terminator. Null in formats without raw text.
    pub include_raw: bool,
    /// Adds a column with each row's byte offset in the decompressed file, or in the UTF-8 text if the file is
    /// transcoded before it is split. Null in formats without offsets.
    pub include_offset: bool,
    /// The reader may omit a row that any of these excludes. Which rows it omits must depend only on the file.
    pub conjuncts: Vec<PushedConjunct>,
    /// The merged schema of the input's files, if they differ. See [`Reader::supports_schema_merging`].
    pub merged_fields: Option<Arc<[Field]>>,
    /// The caller reads only the first few thousand rows, so a reader should not work far ahead.
    pub is_sample: bool,
    /// Shared by all files of the scan.
    pub memory: Arc<ReaderMemory>,
}

impl ReadProjection {
    pub fn column_count(&self) -> usize {
        self.columns.len() + usize::from(self.include_raw) + usize::from(self.include_offset)
    }
}

/// The conjuncts of a filter that is applied to a scan's rows. A reader may use them to omit rows early.
pub trait ScanFilter: std::fmt::Debug + Send + Sync {
    fn conjunct_count(&self) -> usize;

    /// Returns the scan columns that `conjunct` refers to. There is at least one.
    fn get_columns(&self, conjunct: usize) -> &[usize];

    /// Replaces `rows` with the ascending indexes of the rows for which `conjunct` is true or fails to evaluate.
    /// `block` holds the conjunct's columns, in the order of [`ScanFilter::get_columns`], and no rejected rows.
    fn select_rows(&self, conjunct: usize, block: &mut Block, rows: &mut Vec<u32>);

    /// Returns false only if `conjunct`, which has one column, is true of no value in an inclusive range. `bounds` has
    /// two rows: the lower and the upper bound. Text is ordered by bytes. Null and NaN are in no range.
    fn may_match_range(&self, conjunct: usize, bounds: &mut Block) -> bool;
}

/// One conjunct of a [`ScanFilter`], bound to a reader's columns.
#[derive(Clone, Debug)]
pub struct PushedConjunct {
    pub filter: Arc<dyn ScanFilter>,
    pub index: usize,
    /// The conjunct's columns, as indexes into [`ReadProjection::columns`].
    pub columns: Vec<usize>,
}

impl PushedConjunct {
    /// Returns true if the conjunct, which has one column, may be true of `value`, a cell of `block`. The rows of `block`
    /// are replaced.
    pub fn matches_value(&self, value: Cell, block: &mut Block) -> bool {
        let mut rows = Vec::new();
        (block.columns, block.locations) = (vec![vec![value]], vec![0]);
        self.filter.select_rows(self.index, block, &mut rows);
        !rows.is_empty()
    }
}

/// The part of a file that one cluster task reads: the rows that begin in the range `bytes`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split {
    pub bytes: Range<u64>,
    /// The sum of [`SplitStatistics::line_count`] over the preceding ranges.
    pub lines_before: u64,
    /// Whether the range's first line begins inside quotes.
    pub in_quotes: bool,
    /// Whether the next range's first line begins inside quotes.
    pub ends_in_quotes: bool,
}

/// The statistics of one byte range that are needed to read the ranges after it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SplitStatistics {
    /// The number of lines or records that begin in the range.
    pub line_count: u64,
    /// Whether the last line ends inside quotes, indexed by whether the first line begins inside quotes.
    pub ends_in_quotes: [bool; 2],
}

/// An open file whose schema has been read or inferred.
pub trait Reader: Send {
    /// Returns the schema. If rows differ, it is inferred from the first rows.
    fn fields(&self) -> &[Field];

    /// Returns true if an empty field is null. Otherwise it is the empty string.
    fn treats_empty_as_null(&self) -> bool {
        self.uses_null_literal()
    }

    /// Returns true if every value fits the [`Field::storage_type`] of its column.
    fn has_exact_types(&self) -> bool {
        false
    }

    /// Returns true if the format has no native null and uses the literal `\N`.
    fn uses_null_literal(&self) -> bool {
        false
    }

    /// Returns true if each row names its own fields, so that any name may appear in a later row.
    fn has_dynamic_schema(&self) -> bool {
        false
    }

    /// Returns true if later rows may have extra fields. When the whole row is requested, such a row is rejected.
    fn may_add_fields(&self) -> bool {
        self.has_dynamic_schema()
    }

    /// Returns true if the reader resolves columns against [`ReadProjection::merged_fields`]. A column that the file
    /// lacks is then null, and the others are converted to the merged types.
    fn supports_schema_merging(&self) -> bool {
        false
    }

    /// Returns true if the reader skips rows by [`ReadProjection::conjuncts`].
    fn applies_filters(&self) -> bool {
        false
    }

    /// Returns true if [`Reader::into_morsels`] accepts a split.
    fn is_splittable(&self) -> bool {
        false
    }

    /// Returns true if a split can be read without statistics: its reader reports [`MorselReader::finish_lines`], and
    /// fails if [`Split::ends_in_quotes`] is wrongly false.
    fn supports_speculative_splits(&self) -> bool {
        false
    }

    /// Computes the statistics of a byte range. The file must be splittable.
    fn compute_split_statistics(&self, _bytes: Range<u64>) -> Result<SplitStatistics> {
        Ok(SplitStatistics::default())
    }

    /// Returns the rows of `split`, or of the whole file, in morsels of about `morsel_size` bytes if the format allows.
    fn into_morsels(
        self: Box<Self>,
        projection: &ReadProjection,
        split: Option<Split>,
        morsel_size: usize,
    ) -> Result<Box<dyn MorselReader>>;
}

/// Splits a file into morsels. Calls are serialized across threads, so as much work as possible is left to [`Morsel`].
pub trait MorselReader: Send {
    /// Returns the next morsel. The same thread then reads it into the same `block`, so this method may fill
    /// `block.text`.
    fn next_morsel(&mut self, block: &mut Block) -> Result<Option<Box<dyn Morsel>>>;

    /// Called after the last morsel was claimed. Returns the line numbers of a split, if the format has lines and no
    /// morsel has failed.
    fn finish_lines(&mut self) -> Option<Range<u64>> {
        None
    }
}

/// A part of a file that one thread parses.
pub trait Morsel {
    /// Returns the number of decoded input bytes in the morsel, for progress reporting.
    fn size(&self) -> u64;

    /// Fills `block` and calls `on_block`, repeatedly if necessary. `on_block` may modify the block, but only appends
    /// to its text. Bad rows are rejected in the block; file corruption is an error that names the file.
    fn read(self: Box<Self>, block: &mut Block, on_block: &mut dyn FnMut(&mut Block) -> Result<()>) -> Result<()>;
}

/// A format with one row per line. The text reader handles decoding, line splitting, line numbers and the raw and
/// offset columns.
pub trait LineFormat: Send {
    /// See [`Reader::fields`].
    fn fields(&self) -> &[Field];

    /// See [`Reader::treats_empty_as_null`].
    fn treats_empty_as_null(&self) -> bool {
        self.uses_null_literal()
    }

    /// See [`Reader::uses_null_literal`].
    fn uses_null_literal(&self) -> bool {
        false
    }

    /// See [`Reader::has_dynamic_schema`].
    fn has_dynamic_schema(&self) -> bool {
        false
    }

    /// See [`Reader::may_add_fields`].
    fn may_add_fields(&self) -> bool {
        self.has_dynamic_schema()
    }

    /// Creates a parser for `projection`. `path` is used in error messages.
    fn create_parser(&self, projection: &ReadProjection, path: &str) -> Result<Arc<dyn LineParser>>;
}

pub trait LineParser: Send + Sync {
    /// Returns true if a run of NUL bytes terminates a row, like a line terminator that does not count as a line.
    fn splits_at_nul(&self) -> bool {
        false
    }

    /// Appends one cell per line to each of the first `projection.columns.len()` columns, which are empty on entry.
    /// Row `r` is `lines[r]`. The lines are non-empty spans of `block.text`, without terminators. They are in ascending
    /// order unless they are multi-line records.
    /// A malformed line is rejected and gets null cells.
    fn parse(&self, block: &mut Block, lines: &[Cell]);
}
