//! A dictionary whose entries are converted for each row that uses them, rather than all at once.

use bytes::Bytes;
use fearless_simd::{Level, dispatch};
use parquet::errors::{ParquetError, Result};

use super::cells::ArrayConverter;
use super::plain::{PlainType, split_byte_array};
use crate::block::Cell;

/// The uncompressed size from which a dictionary page or data page is large.
pub(super) const LARGE_PAGE_BYTES: u64 = 8 << 20;

/// Each variant holds a `page` of PLAIN entries.
pub(super) enum LazyDictionary {
    /// Entries of a filtered scan, which uses few of them.
    FixedWidth { page: Bytes, entry_count: usize },
    /// Entries that are too large to copy to the block's text. Writers that check a page's size only every thousand values
    /// produce them from long strings. `offsets` has the start of each entry, followed by the end of the last.
    ByteArrays { page: Bytes, offsets: Vec<u32> },
}

impl LazyDictionary {
    pub fn from_byte_arrays(page: Bytes, entry_count: usize) -> Result<LazyDictionary> {
        let (mut rest, mut offsets) = (&page[..], vec![0]);
        for _ in 0..entry_count {
            split_byte_array(&mut rest)
                .ok_or_else(|| ParquetError::General("a page ends before its last value".into()))?;
            offsets.push((page.len() - rest.len()) as u32);
        }
        Ok(LazyDictionary::ByteArrays { page, offsets })
    }

    /// Appends the entries at `indexes` to `cells`.
    pub fn read_entries(
        &self,
        indexes: &[u32],
        plain_type: &PlainType,
        converter: &mut ArrayConverter,
        cells: &mut Vec<Cell>,
    ) -> Result<()> {
        match self {
            LazyDictionary::FixedWidth { page, entry_count } => {
                check_indexes(indexes, *entry_count)?;
                plain_type.read_values(&mut &page[..], *entry_count, Some(indexes), converter, cells)
            }
            LazyDictionary::ByteArrays { page, offsets } => {
                check_indexes(indexes, offsets.len() - 1)?;
                indexes.iter().map(|&index| index as usize).try_for_each(|index| {
                    let mut entry = &page[offsets[index] as usize..offsets[index + 1] as usize];
                    plain_type.read_values(&mut entry, 1, None, converter, cells)
                })
            }
        }
    }
}

pub(super) fn check_indexes(indexes: &[u32], entry_count: usize) -> Result<()> {
    let max_index = dispatch!(Level::new(), _simd => indexes.iter().fold(0, |max_index, &index| max_index.max(index)));
    if indexes.is_empty() || (max_index as usize) < entry_count {
        Ok(())
    } else {
        Err(ParquetError::General("a dictionary index is out of range".into()))
    }
}
