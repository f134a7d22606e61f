//! A square matrix, tiled in place for multiplying its transpose by a vector.
//!
//! Columns are grouped into bands whose sums fit in the CPU cache, and the entries of a band are ordered by row. The
//! vector is therefore read sequentially, and each sum adds its terms in row order regardless of the band width.
//! A vector that exceeds the cache is read once for several bands.

use std::ops::Range;

use super::matrix::MatrixPartition;
use super::partitioned_buffer::SpillableArray;
use super::{CsrMatrix, GraphBudget, map_in_parallel, split_by_cost};
use crate::Result;
use mapfold_core::executor::Job;
use mapfold_core::runtime::memory::prefetch;

/// An entry packs a stripe-relative row (high half) and a band-relative column (low half), each of this many bits.
const INDEX_BITS: u32 = 16;
/// Up to this many passes over the vector, each covers one band.
const MIN_PASS_COUNT: usize = 16;
/// The sums of this many bands for each thread fit in the last-level cache.
const MAX_BANDS_PER_PASS: usize = 8;

pub struct TiledMatrix {
    /// The entries and stripes of each matrix partition, in row order.
    partitions: Vec<(SpillableArray, Vec<Stripe>)>,
    shift: u32,
    bands_per_pass: usize,
}

/// A range of consecutive rows whose entries are sorted by band.
struct Stripe {
    first_row: usize,
    /// The entries of band `n` are at `bounds[n]..bounds[n + 1]`.
    bounds: Vec<usize>,
}

impl TiledMatrix {
    /// Every band width is a multiple of this.
    pub const MIN_BAND_WIDTH: usize = 256;

    pub fn new(job: &Job, matrix: CsrMatrix, dimension: usize) -> Result<TiledMatrix> {
        let shift = (dimension / 4 / job.threads())
            .clamp(TiledMatrix::MIN_BAND_WIDTH, 1 << INDEX_BITS)
            .next_power_of_two()
            .ilog2();
        // The minimum cost of a row limits a stripe to the `1 << INDEX_BITS` rows that an entry can address.
        let target_cost = (GraphBudget::compute_scratch_size(job) as u64 / 8).next_multiple_of(1 << INDEX_BITS);
        let partitions = map_in_parallel(job, matrix.into_partitions(), |(first_row, mut partition), scratch| {
            let row_cost =
                |row: u32| Ok((partition.row_range(row as usize).len() as u64).max(target_cost >> INDEX_BITS));
            let mut stripes = Vec::new();
            for rows in split_by_cost(0..partition.row_offsets.len() as u32 - 1, target_cost, row_cost)? {
                let rows = rows.start as usize..rows.end as usize;
                let first_row = first_row + rows.start;
                stripes
                    .push(Stripe { first_row, bounds: sort_by_band(&mut partition, rows, dimension, shift, scratch)? });
            }
            Ok((partition.columns, stripes))
        })?;
        let bands_per_pass =
            ((dimension >> shift) / MIN_PASS_COUNT.max(4 * job.threads())).clamp(1, MAX_BANDS_PER_PASS);
        Ok(TiledMatrix { partitions, shift, bands_per_pass })
    }

    /// Returns the number of columns that one pass over the vector covers.
    pub fn pass_width(&self) -> usize {
        self.bands_per_pass << self.shift
    }

    /// Adds `values[row]` to `sums[column]` for each entry in the columns of `pass`, to which `sums` is relative.
    pub fn accumulate_pass(&self, pass: usize, values: &[f64], sums: &mut [f64], scratch: &mut Vec<u32>) -> Result<()> {
        for (entries, stripes) in &self.partitions {
            for Stripe { first_row, bounds } in stripes {
                for (band, sums) in (pass * self.bands_per_pass..).zip(sums.chunks_mut(1 << self.shift)) {
                    accumulate_tile(
                        entries.read(bounds[band]..bounds[band + 1], scratch)?,
                        &values[*first_row..],
                        sums,
                    );
                }
            }
        }
        Ok(())
    }
}

#[inline(never)]
fn accumulate_tile(entries: &[u32], values: &[f64], sums: &mut [f64]) {
    let mut add_entry =
        |entry: u32| sums[(entry % (1 << INDEX_BITS)) as usize] += values[(entry >> INDEX_BITS) as usize];
    let (chunks, remainder) = entries.as_chunks::<4>();
    for (index, chunk) in chunks.iter().enumerate() {
        prefetch(entries, 4 * index + 512);
        prefetch(values, (chunks[(index + 32).min(chunks.len() - 1)][0] >> INDEX_BITS) as usize);
        chunk.iter().copied().for_each(&mut add_entry);
    }
    remainder.iter().copied().for_each(add_entry);
}

/// Sorts the entries of `rows` by band, in place, and returns the bounds of the bands.
fn sort_by_band(
    partition: &mut MatrixPartition,
    rows: Range<usize>,
    dimension: usize,
    shift: u32,
    [scratch, entries]: &mut [Vec<u32>; 2],
) -> Result<Vec<usize>> {
    let start = partition.row_offsets[rows.start];
    let columns = partition.columns.read(start..partition.row_offsets[rows.end], scratch)?;
    // Counts are stored at `band + 2`, so the prefix sum leaves each band's start at `band + 1`, and the scatter
    // advances it to the band's end.
    let mut bounds = vec![0; dimension.div_ceil(1 << shift) + 2];
    columns.iter().for_each(|column| bounds[(column >> shift) as usize + 2] += 1);
    (1..bounds.len()).for_each(|band| bounds[band] += bounds[band - 1]);
    entries.resize(columns.len(), 0);
    for (local_row, row) in (0..).zip(rows) {
        let span = partition.row_range(row);
        for column in &columns[span.start - start..span.end - start] {
            let cursor = &mut bounds[(column >> shift) as usize + 1];
            entries[*cursor] = local_row << INDEX_BITS | column & ((1 << shift) - 1);
            *cursor += 1;
        }
    }
    partition.columns.overwrite(start, entries)?;
    Ok(bounds.iter().map(|bound| start + bound).collect())
}

#[test]
fn passes_of_several_bands_cover_each_column_once() {
    let mut entries = super::partitioned_buffer::ArrayAllocator::new(64).allocate(4).unwrap();
    // Three bands of two columns. Row 0 has the columns 0, 3 and 4, and row 1 has column 3.
    entries.append(&[0, 1, 1 << INDEX_BITS | 1, 0]).unwrap();
    let partitions = vec![(entries, vec![Stripe { first_row: 0, bounds: vec![0, 1, 3, 4] }])];
    let (matrix, mut sums) = (TiledMatrix { partitions, shift: 1, bands_per_pass: 2 }, [0.0; 5]);
    for (pass, sums) in sums.chunks_mut(matrix.pass_width()).enumerate() {
        matrix.accumulate_pass(pass, &[1.0, 10.0], sums, &mut Vec::new()).unwrap();
    }
    assert_eq!(sums, [1.0, 0.0, 0.0, 11.0, 1.0]);
}
