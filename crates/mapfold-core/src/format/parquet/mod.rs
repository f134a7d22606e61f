//! Reads and writes Parquet. The `parquet` crate parses footers and page headers, and encodes pages.
//!
//! To read, `plan` binds the projection to a file, `pruning` skips rows by statistics, and `scan` decodes batches of the
//! rest. `flat` decodes the common columns directly to cells; `columns` reads all others through Arrow arrays.
//!
//! A column's [`Field::storage_type`](super::Field::storage_type) is the Arrow type that it is written back as.

mod batch_size;
mod binding;
mod cells;
mod checksum;
mod columns;
mod decompress;
mod delta;
mod file_writer;
mod filter;
mod flat;
mod footer;
mod hybrid;
mod lazy_dictionary;
mod pages;
mod path;
mod plain;
mod plan;
mod pruning;
mod reader;
mod scan;
#[cfg(test)]
mod scan_tests;
mod schema;
mod source;
mod spool;
#[cfg(test)]
mod tests;
mod thrift;
mod times;
mod vector;
mod widen;
mod writer;
#[cfg(test)]
mod writer_tests;

pub(super) use binding::{BoundColumn, bind_columns};
pub(super) use cells::{ArrayConverter, reject_invalid_rows};
pub(super) use flat::insert_nulls;
pub(super) use path::ColumnPath;
pub use reader::open;
pub(super) use source::make_seekable;
pub(crate) use widen::merge_fields;
pub(super) use widen::widen_cells;
pub use writer::create_encoder;

/// Detects Parquet from a file's first bytes. A text file may also begin with `PAR1`, so the magic must be followed
/// by 0x15, the first byte of a page header or a footer.
pub fn is_parquet(head: &[u8]) -> bool {
    matches!(head, [b'P', b'A', b'R', b'1' | b'E', 0x15, ..])
}
