//! File formats: a reader and a writer for each, and compression codecs.

pub mod arrow;
mod avro;
mod binary_file;
pub mod codec;
mod column;
pub mod encode;
mod escaped;
mod field_index;
pub mod jsonl;
pub mod log;
mod logfmt;
mod matcher;
mod memory;
mod open;
pub mod orc;
pub mod parquet;
pub mod pattern;
mod prefix_filter;
mod reader;
mod semaphore;
pub mod seq;
mod simd_text;
#[cfg(test)]
mod test_support;
pub mod text;
pub mod typed;
pub mod unsupported;
mod varint;
mod writer;
pub mod xlsx;
pub mod xml;

pub use column::{Column, Field, TextInference, find_field, format_column_hint, resolve_column};
pub use field_index::{FieldIndex, NameOrder};
pub use memory::ReaderMemory;
pub(crate) use memory::{InputMemory, Lender, Loan};
pub use open::{OpenedInput, SourceFormat, decompress_content, open_input};
pub use reader::{
    LineFormat, LineParser, Morsel, MorselReader, PushedConjunct, ReadProjection, Reader, ScanFilter, Split,
    SplitStatistics,
};
pub use text::{InputFormat, ReadOptions};
pub use writer::{Encoder, FileWriter, PlainWriter, RowProfiler};

/// The maximum size in bytes of an input row, record or line.
pub const ROW_LIMIT: usize = 64 << 20;

/// The maximum number of columns in a row.
pub const COLUMN_LIMIT: usize = 100_000;
