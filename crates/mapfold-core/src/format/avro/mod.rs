//! Reads Avro container files: a header with the schema, and blocks of records that each end in a sync marker.
//!
//! `container` splits a file into blocks and `compression` expands them, with every declared size checked. The
//! `arrow-avro` crate decodes the records.

mod compression;
mod container;
mod encoding;
mod reader;
mod schema;

pub use container::is_avro;
pub use reader::open;
