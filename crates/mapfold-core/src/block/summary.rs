//! Tests on all cells of a column at once, by which kernels select a fast path.

use fearless_simd::{Level, dispatch};

use super::{Cell, Kind};

/// Returns true if `predicate` holds for every cell. The loop does not short-circuit, so that it vectorizes.
#[inline(always)]
pub fn are_all(cells: &[Cell], predicate: impl Fn(Cell) -> bool) -> bool {
    dispatch!(Level::new(), _simd => cells.iter().fold(0, |failures, &cell| failures | u64::from(!predicate(cell))) == 0)
}

/// The bits that any cell of a column has, and those that all have. It is several times cheaper than [`are_all`].
#[derive(Clone, Copy, Default)]
pub struct CellSummary {
    union: u64,
    intersection: u64,
}

impl CellSummary {
    #[inline(never)]
    pub fn compute(cells: &[Cell]) -> CellSummary {
        let (union, intersection) = dispatch!(Level::new(), _simd => cells.iter().fold((0, u64::MAX), |(union, intersection), cell| {
            (union | cell.to_bits(), intersection & cell.to_bits())
        }));
        CellSummary { union, intersection }
    }

    fn to_cells(self) -> [Cell; 2] {
        [self.union, self.intersection].map(Cell::from_bits)
    }

    /// Returns true if every cell has this kind.
    pub fn has_only(self, kind: Kind) -> bool {
        self.to_cells().iter().all(|cell| cell.is_kind(kind))
    }

    /// Returns true if there are cells, and all have the same bits.
    pub fn is_constant(self) -> bool {
        self.union == self.intersection
    }

    /// Returns true if no cell is a span, and so none is null.
    pub fn has_only_inline(self) -> bool {
        !Cell::from_bits(self.intersection).is_span()
    }

    /// Returns the scale if every cell is a decimal of one scale.
    pub fn get_uniform_scale(self) -> Option<u32> {
        let [union, intersection] = self.to_cells();
        (self.has_only(Kind::Decimal) && union.scale() == intersection.scale()).then_some(union.scale())
    }

    /// Returns an upper bound on the mantissas if every cell is a decimal that is not negative.
    pub fn get_mantissa_bound(self) -> Option<u64> {
        u64::try_from(Cell::from_bits(self.union).mantissa()).ok().filter(|_| self.has_only(Kind::Decimal))
    }
}
