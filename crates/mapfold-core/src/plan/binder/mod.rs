//! Name resolution: opens a plan's inputs, and replaces the names in its expressions with column ids.

mod all_columns;
mod expressions;
mod output;
mod partition_pruning;
mod references;
mod relation;
mod scope;
mod sql;
mod storage_types;
mod string_extremes;
mod text_lineage;
mod window;

pub use relation::Relation;
pub(super) use string_extremes::mark_string_extremes;
