//! Reads and writes ORC, versions 0.11 and 0.12.
//!
//! A file is a series of stripes and a tail with the schema. In a stripe, each node of the schema tree has its own
//! streams, which are compressed in chunks.
//!
//! `flat` decodes the common columns chunk by chunk, retains their dictionaries and seeks to row groups, none of which the
//! `orc-rust` crate does. `general` reads all others through the crate, which also decompresses every chunk. The crate
//! trusts the sizes in footers, so `tail` and `stripe` check them first. `arrays` moves its arrays to our version of Arrow.
//!
//! The writer is our own, because the crate's has no decimals, lists, maps or structs.

mod arrays;
mod column_encoder;
mod compression;
mod file;
mod flat;
mod general;
mod item_counts;
mod proto;
mod reader;
mod rle_decoder;
mod rle_encoder;
mod row_index;
mod scan;
mod schema;
mod stream;
mod stripe;
mod tail;
#[cfg(test)]
mod tests;
mod times;
mod writer;

pub use reader::open;
pub use tail::is_orc;
pub use writer::create_encoder;
