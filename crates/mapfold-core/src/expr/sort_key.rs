//! Encodes an expression's values as sort keys. Equal values have equal keys, regardless of their text form.

use serde::{Deserialize, Serialize};

pub use super::sort_key_kernels::abbreviate_integers;
pub use super::value_encoding::EncodedKeys;
use super::value_encoding::EncodingMode;
use super::{Expr, PhysicalExpr};
use crate::Result;
use crate::block::{Block, Cell};
use crate::types::ParseOptions;
use crate::types::key::ValueClass;
use crate::types::time::TimeBasis;

/// Specifies which value types may be ordered together. `text(x)` is ordered bytewise under every collation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Collation {
    /// For `--by`, `min` and `max`. Rejects text in a numeric or time column, and number-like text in a text column.
    SingleType,
    /// For `sort -k`. Orders numbers first, then clock times, then times, then text.
    Mixed,
    /// For `--time`. Converts every value as `time(x)` does.
    Time,
}

/// Evaluates one expression and encodes its values as sort keys.
#[derive(Clone, Debug)]
pub struct SortKeyEncoder {
    physical_expr: PhysicalExpr,
    mode: EncodingMode,
    label: String,
    parse_options: ParseOptions,
}

impl SortKeyEncoder {
    /// The types in `expr` must be resolved.
    pub fn new(expr: &Expr, collation: Collation, parse_options: &ParseOptions) -> Result<SortKeyEncoder> {
        let physical_expr = PhysicalExpr::new(expr, parse_options)?.into_numeric();
        let mode = match (collation, expr.result_type().value_class()) {
            _ if expr.is_text() => EncodingMode::Bytes,
            (_, Some(ValueClass::Interval)) => EncodingMode::Intervals,
            (Collation::SingleType | Collation::Time, Some(ValueClass::Clock)) => EncodingMode::Clocks,
            (Collation::Time, _) => EncodingMode::CoercedTimes(TimeBasis::Instant),
            (Collation::Mixed, class) => EncodingMode::Mixed(class),
            (Collation::SingleType, Some(ValueClass::Number)) => EncodingMode::Numbers,
            (Collation::SingleType, Some(ValueClass::Time)) => EncodingMode::Times(TimeBasis::Instant),
            (Collation::SingleType, Some(_)) => EncodingMode::Texts,
            (Collation::SingleType, None) => EncodingMode::Untyped,
        };
        Ok(SortKeyEncoder { physical_expr, mode, label: expr.format_label(), parse_options: parse_options.clone() })
    }

    /// Overwrites `encoded_keys` with the keys of `block`, and rejects rows whose value cannot be encoded.
    pub fn encode_block(&self, block: &mut Block, encoded_keys: &mut EncodedKeys) {
        if let Some(index) = self.physical_expr.as_column_index() {
            let cells = std::mem::take(&mut block.columns[index]);
            self.encode_cells(block, &cells, encoded_keys);
            block.columns[index] = cells;
        } else {
            let mut cells = Vec::new();
            self.physical_expr.eval(block, &mut cells);
            self.encode_cells(block, &cells, encoded_keys);
        }
    }

    /// Calls [`abbreviate_integers`] if the expression is a column whose numbers sort by value. Otherwise returns false.
    pub fn abbreviate_block(&self, block: &Block, abbreviations: &mut Vec<u32>) -> bool {
        let column = self
            .physical_expr
            .as_column_index()
            .filter(|_| matches!(self.mode, EncodingMode::Numbers | EncodingMode::Mixed(_)));
        column.is_some_and(|index| {
            abbreviate_integers(&block.columns[index], &block.text, &self.parse_options, abbreviations)
        })
    }

    /// Like [`SortKeyEncoder::encode_block`], for already evaluated `cells`.
    pub fn encode_cells(&self, block: &mut Block, cells: &[Cell], encoded_keys: &mut EncodedKeys) {
        self.mode.encode_cells(block, cells, None, &self.label, &self.parse_options, encoded_keys);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expr::tests::{build_block, parse_and_bind};

    /// Returns the accepted rows in sorted order, and the concatenated reasons for the rejected rows.
    fn sort_rows(text: &str, collation: Collation, rows: &str) -> (String, String) {
        let (mut block, mut encoded_keys) = (build_block(rows), EncodedKeys::default());
        SortKeyEncoder::new(&parse_and_bind(text, &mut block), collation, &ParseOptions::default())
            .unwrap()
            .encode_block(&mut block, &mut encoded_keys);
        let is_accepted = |(row, _): &(usize, &str)| block.rejected.iter().all(|rejection| rejection.row != *row);
        let mut accepted: Vec<_> = rows.split(';').enumerate().filter(is_accepted).collect();
        accepted.sort_by_key(|&(row, _)| (encoded_keys.heads[row], block.get_bytes(encoded_keys.tails[row])));
        let reasons = block.rejected.iter().map(|rejection| rejection.reason.as_str()).collect();
        (accepted.iter().map(|(_, row)| *row).collect::<Vec<_>>().join(";"), reasons)
    }

    #[test]
    fn rows_sort_by_value_and_ties_are_stable() {
        for (text, collation, rows, expected) in [
            (
                "c1",
                Collation::Mixed,
                "a long text;2021-1-1;10;7.0;;007;34c;a long",
                ";7.0;007;10;2021-1-1;34c;a long;a long text",
            ),
            ("c1", Collation::SingleType, "10:00;9:05:00;1:30 PM", "9:05:00;10:00;1:30 PM"),
            ("c1", Collation::Mixed, "1,250.00;-3;980", "-3;980;1,250.00"),
            ("c1", Collation::Mixed, "NA;b;May 5;a", "May 5;NA;a;b"),
            ("text(c1)", Collation::SingleType, "9;10;34c", "10;34c;9"),
            ("c1 / 3", Collation::SingleType, "2;1;3", "1;2;3"),
            (
                "c1",
                Collation::Time,
                "2015-07-11   01:00:00;1436529600;20150710",
                "20150710;1436529600;2015-07-11   01:00:00",
            ),
        ] {
            assert_eq!(sort_rows(text, collation, rows), (expected.into(), String::new()));
        }
    }

    #[test]
    fn type_mismatch_rejects_row_with_hint() {
        for (collation, rows, expected_reason) in [
            (Collation::SingleType, "5;n/a", "column 1 holds \"n/a\", not a number"),
            (Collation::SingleType, "2021-01-01;2021-01-02;20210103", "time(…)"),
            (Collation::SingleType, "1,5;2,5", "--decimal-comma"),
            (Collation::SingleType, "34c;35c", "text(…)"),
            (Collation::SingleType, "a;b;2021-13-01", "impossible"),
            (Collation::SingleType, "NA;NA;NA;1", "--null NA"),
            (Collation::SingleType, "NA;NA", "--null NA"),
            (Collation::Mixed, "1;null;2", "--null null"),
            (Collation::Mixed, "Jun 14 15:16:01;Jul 27 14:42:00", "--time-format"),
            (Collation::Mixed, "03/04/2019", "--time-format"),
        ] {
            let reasons = sort_rows("c1", collation, rows).1;
            assert!(reasons.contains(expected_reason), "{reasons}");
        }
    }
}
