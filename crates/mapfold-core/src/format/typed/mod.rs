//! Code shared by the typed formats: conversion of stored values to cells, and inference of column types from cells.
//!
//! A typed file declares its types before its rows, but the last row may still widen a type. Unless the types are known
//! in advance, rows are therefore spooled to a temporary file in packed form, and converted after the last one.

mod arrays;
mod cells;
mod encoder;
mod groups;
mod inference;
mod notation;
mod pipeline;
mod profile;
mod schema;
mod spool;
#[cfg(test)]
pub mod test_support;
mod text_form;

pub use arrays::{get_child_fields, map_leaf_types};
pub use cells::{
    Charset, decode_text_cell, make_decimal_cell, make_float_cell, make_hex_cell, to_hex_digits, widen_f32,
};
pub use encoder::create_typed_encoder;
pub use groups::TypedFormat;
pub use inference::{TypeInference, TypedOptions};
pub use profile::{CellParser, TypeProfile, get_fraction_digits};
pub use schema::{JSON_EXTENSION, TypedSchema, UNTYPED_TEXT_KEY};
pub use spool::{Spool, SpoolGroup, pack_cell, pack_rows};
