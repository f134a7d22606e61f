//! Evaluates an expression of one column once for each distinct value, such as a dictionary entry or a repeated string.

use super::{EvalContext, Node};
use crate::block::{Cell, Kind, find_indexes, gather_items};
use crate::buffer::Buffer;
use crate::expr::TextBuilder;
use crate::hash::CachedKeyTable;

/// The size in bytes above which a cache accepts no more blocks.
const MAX_SIZE: usize = 2 << 20;
/// The text of further results is not stored once it has this many bytes.
const MAX_TEXT_SIZE: usize = 512 << 10;
/// An upper bound on the bytes of a cache, including what its last block adds.
pub(super) const RESERVED_SIZE: usize = MAX_SIZE + 2 * MAX_TEXT_SIZE;
/// Longer results are not stored.
const MAX_RESULT_LEN: usize = 256;
/// Up to this many bytes per row, copying the text of all results to a block is faster than copying each row's.
const MAX_BULK_COPY_ROW_SIZE: usize = 16;

/// The results of one expression. A value whose result is not stored, or that is rejected, is evaluated in every row.
#[derive(Default)]
pub(super) struct ResultCache {
    values: CachedKeyTable,
    /// The result for each value ID, or a [`Kind::Unwritable`] if it is not stored. Spans refer to `text`.
    results: Vec<Cell>,
    text: Buffer,
    has_unstored_results: bool,
}

impl ResultCache {
    /// Evaluates `node`, which must read no column other than `column`. Returns `None` if the values might not fit.
    pub fn eval(&mut self, node: &Node, column: usize, context: &mut EvalContext) -> Option<Vec<Cell>> {
        let (mut cells, mut ids) = (context.read_column(column), Vec::new());
        let size = self.values.memory_usage(cells.len())
            + size_of_val(&*self.results)
            + cells.iter().copied().map(Cell::span_len).sum::<usize>();
        if size > MAX_SIZE || TextBuilder::new(context.block).check_len(MAX_RESULT_LEN * cells.len()).is_err() {
            return None;
        }
        self.values.intern_cells(context.block, &cells, &mut ids);
        if self.values.table.len() > self.results.len() {
            self.add_results(node, &ids, context);
        }
        cells.clear();
        gather_items(&self.results, &ids, &mut cells);
        self.copy_text(&mut cells, &mut context.block.text);
        if self.has_unstored_results {
            let indexes = find_indexes(&cells, |cell| cell.is_kind(Kind::Unwritable));
            context.eval_into(&indexes, node, &mut cells);
        }
        Some(cells)
    }

    /// Evaluates `node` in the first row of each of `ids` that has no result yet.
    fn add_results(&mut self, node: &Node, ids: &[u32], context: &mut EvalContext) {
        let mut next_id = self.results.len() as u32;
        let mut indexes = find_indexes(ids, |id| id >= next_id);
        indexes.retain(|&index| {
            let is_first = ids[index as usize] == next_id;
            next_id += u32::from(is_first);
            is_first
        });
        let unstored = Cell::span(Kind::Unwritable, 0, 0);
        let results = context.with_selection(&indexes, |context| context.eval_or_replace(node, unstored));
        for cell in results {
            let (len, start) = (cell.span_len(), self.text.len());
            let result = match len {
                0 if cell.is_span() => cell.with_start(0),
                0 => cell,
                _ if len > MAX_RESULT_LEN || start > MAX_TEXT_SIZE => unstored,
                _ => {
                    self.text.append(context.block.get_bytes(cell));
                    cell.with_start(start)
                }
            };
            self.has_unstored_results |= result.is_kind(Kind::Unwritable);
            self.results.push(result);
        }
    }

    /// Appends the text of `cells`, which are stored results, to `out`, and makes them refer to it.
    fn copy_text(&self, cells: &mut [Cell], out: &mut Buffer) {
        if self.text.len() > MAX_BULK_COPY_ROW_SIZE * cells.len() {
            for cell in cells.iter_mut().filter(|cell| cell.span_len() > 0) {
                let start = out.len();
                out.append_padded(&self.text.padded()[cell.start()..], cell.len());
                *cell = cell.with_start(start);
            }
        } else if !self.text.is_empty() {
            let offset = out.len() as u64;
            out.append(&self.text);
            for cell in cells {
                *cell = Cell::from_bits(cell.to_bits() + if cell.span_len() > 0 { offset } else { 0 });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::block::Block;
    use crate::expr::physical::compile::compile;
    use crate::expr::tests::{build_block, parse_and_bind};
    use crate::types::ParseOptions;

    /// Evaluates every other row of `rows`, and returns the kind and text of each result, and the rejections.
    fn describe_results(rows: &str, eval: impl FnOnce(&mut EvalContext) -> Vec<Cell>) -> Vec<String> {
        let (mut block, parse_options) = (build_block(rows), &ParseOptions::default());
        let rows = Vec::from_iter((0..block.row_count() as u32).step_by(2));
        let cells = eval(&mut EvalContext { block: &mut block, rows: &rows, parse_options });
        let Block { text, rejected, .. } = &block;
        let describe_row = |(&row, cell): (&u32, Cell)| match rejected.iter().find(|other| other.row == row as usize) {
            Some(rejection) => rejection.reason.clone(),
            None => format!("{:?} {:?}", cell.kind(), cell.format_value(text, &mut [0; 40])),
        };
        rows.iter().zip(cells).map(describe_row).collect()
    }

    #[test]
    fn cached_results_and_rejections_equal_computed_ones() {
        let mut rng = fastrand::Rng::with_seed(8);
        let exprs = ["upper(c1)", "substr(c1, 3)", "c1 % 7", "repeat('x', c1)", "coalesce(c1, 'none')", "c1 like '1%'"];
        for (text, value_count) in exprs.into_iter().flat_map(|text| [(text, 12), (text, 600)]) {
            let node = compile(&parse_and_bind(text, &mut build_block("1")), &ParseOptions::default()).unwrap();
            let mut cache = ResultCache::default();
            for _ in 0..12 {
                let row_count = rng.usize(1..300);
                let generate_row = |_| match rng.u32(..value_count) {
                    0 => String::new(),
                    1 => "not a number".repeat(30),
                    2 => "a".into(),
                    number => number.to_string(),
                };
                let rows = Vec::from_iter((0..row_count).map(generate_row)).join(";");
                let actual = describe_results(&rows, |context| cache.eval(&node, 0, context).unwrap());
                assert_eq!(actual, describe_results(&rows, |context| context.eval(&node)), "{text}");
            }
            assert!(cache.results.len() <= value_count as usize);
        }
    }

    #[test]
    fn values_beyond_the_size_limit_are_refused() {
        let (mut block, parse_options) = (build_block(&"x".repeat(MAX_SIZE)), &ParseOptions::default());
        let node = compile(&parse_and_bind("upper(c1)", &mut block), parse_options).unwrap();
        let context = &mut EvalContext { block: &mut block, rows: &[0], parse_options };
        assert_eq!(ResultCache::default().eval(&node, 0, context), None);
    }
}
