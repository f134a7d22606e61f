//! The two ways to identify a row. Its *location* is its file and line, for messages. Its *position* is its morsel and
//! its index in that morsel, which gives a total order that does not depend on the thread count.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use super::provisional_lines::{SplitLines, resolve_line};
use crate::message::escape_for_display;
use crate::storage::Entry;
use crate::sync::lock;
use crate::{Error, Result, fail};

/// The low bits of a row position index the row within its morsel. A morsel may be a whole stream, so they allow 17
/// billion rows.
pub(crate) const ROW_BITS: u32 = 34;

/// Returns the position of the first row of `morsel`.
pub(crate) fn first_position(morsel: u64) -> u64 {
    morsel << ROW_BITS
}

/// The maximum number of morsels in a stage.
pub(crate) const MAX_MORSELS: u64 = 1 << 30;

/// A job-wide file number and a line number, packed so that the values sort in input order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowLocation(pub u64);

impl RowLocation {
    const LINE_BITS: u32 = 40;

    /// The location of a computed row, which has no single input line.
    pub(crate) const RESULT: RowLocation = RowLocation(u64::MAX);

    /// Returns the location of line 0 of `file`. Adding a line number gives that line's location.
    pub fn from_file(file: usize) -> RowLocation {
        RowLocation((file as u64) << RowLocation::LINE_BITS)
    }

    pub fn file(self) -> usize {
        (self.0 >> RowLocation::LINE_BITS) as usize
    }

    pub fn line(self) -> u64 {
        self.0 & ((1 << RowLocation::LINE_BITS) - 1)
    }
}

/// A job's input files, indexed by file number.
#[derive(Default)]
pub(super) struct FileRegistry {
    /// Each listing has the number of its first file.
    listings: Mutex<Vec<(usize, Arc<Vec<Entry>>)>>,
    pub(super) split_lines: Mutex<BTreeSet<SplitLines>>,
}

fn count_files(listings: &[(usize, Arc<Vec<Entry>>)]) -> usize {
    listings.last().map_or(0, |(first_number, entries)| first_number + entries.len())
}

impl FileRegistry {
    pub(super) fn register_files(&self, entries: Arc<Vec<Entry>>) -> Result<usize> {
        let mut listings = lock(&self.listings);
        let first_number = count_files(&listings);
        let file_count = first_number + entries.len();
        if file_count > 1 << (64 - RowLocation::LINE_BITS) {
            fail!("a job reads at most 16 million files, and this one has {file_count}; pack them first");
        }
        listings.push((first_number, entries));
        Ok(first_number)
    }

    pub(super) fn file_count(&self) -> usize {
        count_files(&lock(&self.listings))
    }

    /// Returns the path of the file at `location` as messages show it, or `None` for a computed row.
    fn format_path(&self, location: RowLocation) -> Option<String> {
        let listings = lock(&self.listings);
        let (first_number, entries) = listings.iter().rfind(|(first_number, _)| *first_number <= location.file())?;
        let path = &entries.get(location.file() - first_number)?.path;
        Some(if path == "-" { "<stdin>".to_owned() } else { escape_for_display(path.as_bytes()) })
    }

    fn resolve_line(&self, location: RowLocation) -> u64 {
        resolve_line(&lock(&self.split_lines), location.file(), location.line())
    }

    pub(super) fn format_location(&self, location: RowLocation) -> String {
        let format_line = |path| format!("{path}:{}", self.resolve_line(location));
        self.format_path(location).map_or_else(|| "a row of the result".to_owned(), format_line)
    }

    pub(super) fn locate_error(&self, location: RowLocation, error: Error) -> Error {
        match (self.format_path(location), error) {
            (Some(path), Error::Data(reason)) => Error::at_line(path, self.resolve_line(location), reason),
            (_, error) => error.with_prefix(self.format_location(location)),
        }
    }
}
