//! Selection vectors: the ascending indexes of the rows that pass a test.

use fearless_simd::{Level, dispatch};

const CHUNK_LEN: usize = 8;

/// For each bitmask of a chunk, the indexes of its set bits, followed by zeros.
static SET_BITS: [[u8; CHUNK_LEN]; 1 << CHUNK_LEN] = {
    let (mut table, mut mask) = ([[0; CHUNK_LEN]; 1 << CHUNK_LEN], 0usize);
    while mask < table.len() {
        let (mut bits, mut count) = (mask, 0);
        while bits != 0 {
            table[mask][count] = bits.trailing_zeros() as u8;
            (bits, count) = (bits & (bits - 1), count + 1);
        }
        mask += 1;
    }
    table
};

/// Like [`select_indexes`], but returns a new vector.
pub fn find_indexes<T: Copy>(items: &[T], is_selected: impl Fn(T) -> bool) -> Vec<u32> {
    let mut indexes = Vec::new();
    select_indexes(items, &mut indexes, is_selected);
    indexes
}

/// Replaces `indexes` with those of the `items` for which `is_selected` is true. No branch depends on the items.
#[inline(always)]
pub fn select_indexes<T: Copy>(items: &[T], indexes: &mut Vec<u32>, is_selected: impl Fn(T) -> bool) {
    indexes.resize(items.len(), 0);
    let ((chunks, remainder), selected) = (items.as_chunks::<CHUNK_LEN>(), indexes.as_mut_slice());
    let count = dispatch!(Level::new(), _simd => {
        let (mut count, mut first_index) = (0, 0);
        for chunk in chunks {
            let mut mask = 0u8;
            for (bit, &item) in chunk.iter().enumerate() {
                mask |= u8::from(is_selected(item)) << bit;
            }
            for (index, bit) in selected[count..count + CHUNK_LEN].iter_mut().zip(SET_BITS[usize::from(mask)]) {
                *index = first_index + u32::from(bit);
            }
            (count, first_index) = (count + mask.count_ones() as usize, first_index + CHUNK_LEN as u32);
        }
        for (index, &item) in (first_index..).zip(remainder) {
            selected[count] = index;
            count += usize::from(is_selected(item));
        }
        count
    });
    indexes.truncate(count);
}

/// Retains the `items` at the ascending `indexes`.
pub fn retain_items<T: Copy>(items: &mut Vec<T>, indexes: &[u32]) {
    // Where few items are dropped, most chunks are contiguous, and the branch that tests it is predictable.
    let is_dense = indexes.len() > items.len() / 16 * 15;
    let (slice, (chunks, remainder)) = (items.as_mut_slice(), indexes.as_chunks::<CHUNK_LEN>());
    for (target, chunk) in (0..).step_by(CHUNK_LEN).zip(chunks) {
        let first = chunk[0] as usize;
        if is_dense && chunk[CHUNK_LEN - 1] as usize == first + CHUNK_LEN - 1 {
            let values = *slice[first..].first_chunk::<CHUNK_LEN>().expect("the indexes are within the items");
            slice[target..target + CHUNK_LEN].copy_from_slice(&values);
        } else {
            let mut values = [slice[first]; CHUNK_LEN];
            gather_chunk(slice, chunk, &mut values);
            slice[target..target + CHUNK_LEN].copy_from_slice(&values);
        }
    }
    for (target, &index) in (chunks.len() * CHUNK_LEN..).zip(remainder) {
        slice[target] = slice[index as usize];
    }
    items.truncate(indexes.len());
}

/// Appends the `items` at `indexes` to `out`.
pub fn gather_items<T: Copy>(items: &[T], indexes: &[u32], out: &mut Vec<T>) {
    let (chunks, remainder) = indexes.as_chunks::<CHUNK_LEN>();
    out.reserve(indexes.len());
    for chunk in chunks {
        let mut values = [items[chunk[0] as usize]; CHUNK_LEN];
        gather_chunk(items, chunk, &mut values);
        out.extend_from_slice(&values);
    }
    out.extend(remainder.iter().map(|&index| items[index as usize]));
}

/// The compiler unrolls a loop with bounds checks only if its length is constant.
#[inline(always)]
fn gather_chunk<T: Copy>(items: &[T], indexes: &[u32; CHUNK_LEN], values: &mut [T; CHUNK_LEN]) {
    for (value, &index) in values.iter_mut().zip(indexes) {
        *value = items[index as usize];
    }
}

#[test]
fn selected_items_equal_those_of_a_filter() {
    let (mut rng, mut indexes) = (fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..300 {
        let (mut items, bound) = (Vec::from_iter((0..rng.usize(..300)).map(|_| rng.u8(..40))), rng.u8(..=40));
        let expected: Vec<_> = items.iter().copied().filter(|&item| item < bound).collect();
        select_indexes(&items, &mut indexes, |item| item < bound);
        let mut gathered = Vec::new();
        gather_items(&items, &indexes, &mut gathered);
        retain_items(&mut items, &indexes);
        assert_eq!([&items, &gathered], [&expected; 2]);
    }
}
