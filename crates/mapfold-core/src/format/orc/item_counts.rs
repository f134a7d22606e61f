//! Checks the lengths of lists and maps before the crate reads them. It allocates their sum unchecked, and a failed
//! allocation aborts the process.

use super::rle_decoder::{IntegerDecoder, sum_lengths};
use crate::Result;

/// The limit on the sum of the lengths in one stream.
const MAX_ITEM_COUNT: usize = 1 << 28;

/// Fails if the sum of `lengths` is implausibly large.
pub fn check_item_count(mut lengths: IntegerDecoder) -> Result<()> {
    let mut item_count = 0;
    while let Some(run) = lengths.read_run()? {
        item_count += sum_lengths(run);
        if item_count > MAX_ITEM_COUNT {
            return Err(lengths.stream.build_error("the lengths of a list or map are out of range"));
        }
    }
    Ok(())
}
