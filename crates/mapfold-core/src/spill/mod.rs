//! The shuffle: tasks add records, and later stages read them in bytewise key order.
//!
//! A [`Sorter`] turns records into sorted runs, which stay in memory within the job's budget and otherwise spill to
//! a temporary file. As a stage's source, a shuffle yields one [`Merge`] per key range. A record's *group key* is a prefix
//! of its key, and no range splits a group. The order of records with equal keys is unspecified.

mod fixed_keys;
mod key_code;
mod merge;
mod read;
mod record;
mod run;
mod shuffle;
mod sort;
mod sorter;
#[cfg(test)]
mod tests;

pub use fixed_keys::FixedKeys;
pub use merge::Merge;
pub(crate) use read::ShuffleHandle;
pub use record::Record;
pub(crate) use run::StagedRun;
pub use shuffle::{Shuffle, ShuffleSize};
pub use sorter::Sorter;
