//! Access logs in a format that `--log-format` describes: an nginx `log_format`, an Apache `LogFormat` or a preset.
//!
//! 1. `directive` extracts the format string from a line of the server's configuration.
//! 2. `syntax` splits it into literals and variables, and `variable` gives each variable its shape and columns.
//! 3. `layout` pairs each variable with its delimiter, and refuses a format that is ambiguous.
//! 4. `scanner` finds the value of each variable in a line, and `extraction` derives the columns from the values.
//! 5. `concatenation` rejects a line that holds two entries.

mod concatenation;
mod directive;
mod extraction;
mod layout;
mod presets;
mod scanner;
mod syntax;
#[cfg(test)]
mod tests;
mod variable;

use std::sync::Arc;

use fearless_simd::{Level, Simd, dispatch};

use self::concatenation::ConcatenationDetector;
use self::directive::Escaping;
use self::layout::Layout;
use self::scanner::{LineScanner, search_line};
use self::variable::LogColumn;
use super::{docker, escapes};
use crate::block::{Block, Cell, Rejection};
use crate::format::simd_text::SimdText;
use crate::format::{Field, LineFormat, LineParser, ReadProjection, escaped, resolve_column};
use crate::{Error, Result};

/// The number of lines that are scanned together. They stay in the L1 cache.
const BATCH_SIZE: usize = 96;

pub struct CustomLog {
    layout: Arc<Layout>,
    fields: Vec<Field>,
    /// The source of each of `fields`.
    columns: Vec<LogColumn>,
}

impl CustomLog {
    /// Compiles `argument`, the value of `--log-format`.
    pub fn new(argument: &str) -> Result<CustomLog> {
        let layout = presets::compile_preset(argument.trim()).unwrap_or_else(|| compile_format(argument));
        let layout = layout.map_err(|reason| Error::Usage(format!("--log-format: {reason}")))?;
        let columns = variable::assign_columns(&Vec::from_iter(layout.fields.iter().map(|field| &field.variable)));
        let fields = columns.iter().map(|column| Field::new(&column.name)).collect();
        Ok(CustomLog { layout: Arc::new(layout), fields, columns })
    }
}

/// Compiles the first reading of `argument` that is valid. Otherwise returns the error of the first reading.
fn compile_format(argument: &str) -> Result<Layout, String> {
    let compile = |format: &directive::FormatString| Layout::new(syntax::parse_format(format)?, format.escaping);
    let results = directive::list_readings(argument)?.into_iter().map(|format| compile(&format));
    results.reduce(|first, second| first.or_else(|reason| second.map_err(|_| reason))).expect("there is a reading")
}

impl LineFormat for CustomLog {
    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn treats_empty_as_null(&self) -> bool {
        true
    }

    fn create_parser(&self, projection: &ReadProjection, path: &str) -> Result<Arc<dyn LineParser>> {
        let find_column = |column| Ok(self.columns[resolve_column(&self.fields, column, path)?].clone());
        let columns: Vec<LogColumn> = projection.columns.iter().map(find_column).collect::<Result<_>>()?;
        let mut column_indexes = vec![Vec::new(); self.layout.fields.len()];
        columns.iter().enumerate().for_each(|(index, column)| column_indexes[column.variable_index].push(index));
        let detector = ConcatenationDetector::new(&self.layout);
        Ok(Arc::new(CustomLogParser { layout: self.layout.clone(), detector, columns, column_indexes }))
    }
}

struct CustomLogParser {
    layout: Arc<Layout>,
    detector: Option<ConcatenationDetector>,
    /// The requested columns.
    columns: Vec<LogColumn>,
    /// For each variable, the indexes of the `columns` that are derived from it.
    column_indexes: Vec<Vec<usize>>,
}

impl CustomLogParser {
    /// Stores in each of `columns` the value of the variable that it is derived from.
    #[inline(always)]
    fn scan_lines<S: Simd>(&self, input: SimdText<'_, S>, lines: &[Cell], columns: &mut [Vec<Cell>]) -> Vec<Rejection> {
        let (layout, mut rejections) = (&*self.layout, Vec::new());
        let mut values = vec![Cell::NULL; layout.fields.len().max(BATCH_SIZE)];
        for (first_row, lines) in (0..).step_by(BATCH_SIZE).zip(lines.chunks(BATCH_SIZE)) {
            let remainders = &mut [Cell::NULL; BATCH_SIZE][..lines.len()];
            for (remainder, &line) in remainders.iter_mut().zip(lines) {
                *remainder = LineScanner::new(layout, input, line).skip_prefix();
            }
            let mut is_check_required = self.detector.as_ref().is_some_and(|detector| detector.is_always_required);
            for (field, column_indexes) in layout.fields.iter().zip(&self.column_indexes) {
                is_check_required |= LineScanner::scan_column(layout, input, field, remainders, &mut values);
                for &index in column_indexes {
                    columns[index][first_row..][..lines.len()].copy_from_slice(&values[..lines.len()]);
                }
            }
            for (row, (&line, &remainder)) in (first_row..).zip(lines.iter().zip(&*remainders)) {
                let is_complete = LineScanner::<S>::is_complete(input.text, remainder);
                let result = match &self.detector {
                    Some(detector) if is_check_required || !is_complete => {
                        detector.check_line(layout, input.text, line)
                    }
                    _ => Ok(()),
                };
                if is_complete && result.is_ok() {
                    continue;
                }
                let values = &mut values[..layout.fields.len()];
                if let Err(reason) = result.and_then(|()| search_line(layout, input.text, line, values)) {
                    rejections.push(Rejection { row, reason });
                    values.fill(Cell::NULL);
                }
                for (cells, column) in columns.iter_mut().zip(&self.columns) {
                    cells[row] = values[column.variable_index];
                }
            }
        }
        rejections
    }
}

impl LineParser for CustomLogParser {
    fn splits_at_nul(&self) -> bool {
        true
    }

    fn parse(&self, block: &mut Block, lines: &[Cell]) {
        let is_json = self.layout.prefix.starts_with(b"{");
        let lines = &*if is_json { lines.into() } else { docker::unwrap_lines(block, lines) };
        let (text, columns) = (block.text.padded(), &mut block.columns[..self.columns.len()]);
        columns.iter_mut().for_each(|cells| cells.resize(lines.len(), Cell::NULL));
        let rejections = dispatch!(Level::new(), simd => self.scan_lines(SimdText { simd, text }, lines, columns));
        let is_json_escaped = self.layout.escaping == Escaping::Json;
        let unescape = if is_json_escaped { escapes::unescape_json_field } else { escapes::unescape_field };
        for (cells, column) in columns.iter_mut().zip(&self.columns) {
            column.extraction.apply(&mut block.text, cells);
            escaped::unescape_cells(&mut block.text, cells, |raw, value| {
                unescape(raw, value);
                Some(())
            });
        }
        block.rejected.extend(rejections);
    }
}
