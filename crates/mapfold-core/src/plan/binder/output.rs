//! Binds a relation's visible columns for writing.
//!
//! This holds the rule for encoded-row pass-through: where the output is text, a run of columns from one table becomes a
//! single cell. For the main table that is the input row's own bytes, and for a joined table it is encoded once.

use super::expressions::count_leading_fields;
use super::relation::Relation;
use super::scope::ColumnSource;
use crate::Result;
use crate::executor::Job;
use crate::expr::Expr;
use crate::format::{Column, SourceFormat, find_field};
use crate::io::input::{InputSchema, RowFormat, ScanColumn};
use crate::io::output::{Destination, Output, OutputSchema, Syntax};
use crate::plan::bound::{BoundPlan, ColumnId, EncodedRow, JoinNode, Node};

/// How the rows of a table reach the output.
enum TableRole<'a> {
    /// Every output row has a row of the table.
    Main,
    /// The table is the right input of this join, and no other join replaces its rows with nulls.
    Joined(&'a mut JoinNode),
}

/// Returns the role of the table `table_id` in `plan`, or `None` if it has neither.
fn find_table_role(plan: &mut BoundPlan, table_id: usize) -> Option<TableRole<'_>> {
    let is_table = |plan: &BoundPlan| matches!(&plan.node, Node::Scan(scan) if scan.table_id == table_id);
    if is_table(plan) {
        return Some(TableRole::Main);
    }
    if matches!(&plan.node, Node::UnplannedJoin(join) if join.kind.keeps_unmatched_right()) {
        return None;
    }
    if let Node::Join(join) = &mut plan.node {
        if is_table(&plan.inputs[1]) {
            return Some(TableRole::Joined(join));
        }
        if join.kind.keeps_unmatched_right() {
            return None;
        }
    }
    find_table_role(plan.inputs.first_mut()?, table_id)
}

impl Relation {
    /// Removes the visible column that the Hive partition column `name` with the values of `expr` would repeat. A
    /// positional name is not removed, since another column would take it when the files are read.
    pub(in crate::plan) fn remove_partition_column(&mut self, name: &str, expr: &Expr) {
        let scope = &mut self.scope;
        if let (Ok(Column::Named(_)), Some(Expr::Column(column))) = (Column::parse(name), expr.as_source_column())
            && let Some(index) = scope.find_field_index(column)
            && find_field(scope.visible_fields(), name) == Some(index)
            && scope.visible_count > 1
        {
            scope.remove_visible(index);
        }
    }

    /// Returns the visible fields, with the dialect and header setting of the main input as defaults.
    pub(in crate::plan) fn create_output_schema(&self, job: &Job, destination: &Destination) -> Result<OutputSchema> {
        let constant_schema = InputSchema::for_constant_rows();
        let schema = self.find_main_input().map_or(&constant_schema, |input| input.schema());
        let syntax = destination.resolve_syntax(&schema.dialect());
        let has_exact_types =
            matches!(syntax, Syntax::Parquet | Syntax::Orc | Syntax::Arrow) && self.has_exact_types(job)?;
        let fields = self.derive_output_fields(has_exact_types && !destination.infer_types);
        let is_unchanged =
            fields.len() == schema.fields.len() && count_leading_fields(&self.scope.sources, 0) == fields.len();
        let header_line = match &schema.source_format {
            SourceFormat::Delimited(detected)
                if is_unchanged && syntax.can_pass_through(&schema.source_format, true) =>
            {
                detected.header_line.clone()
            }
            _ => None,
        };
        Ok(OutputSchema {
            header: schema.has_header() && !fields.is_empty(),
            has_workbook_header: false,
            header_line,
            has_exact_types,
            dialect: schema.dialect(),
            fields,
        })
    }

    /// Returns the ids of the columns to write to `output`.
    pub(in crate::plan) fn bind_output_columns(&mut self, output: &Output) -> Vec<ColumnId> {
        let sources = self.scope.sources[..self.scope.visible_count].to_vec();
        let is_same_run = |a: &ColumnSource, b: &ColumnSource| match (a, b) {
            (
                ColumnSource::Table { table_id, field_index },
                ColumnSource::Table { table_id: next_id, field_index: next },
            ) => table_id == next_id && field_index < next,
            _ => false,
        };
        let runs: Vec<_> = sources.chunk_by(is_same_run).collect();
        let format = RowFormat {
            syntax: output.syntax().clone(),
            encoder: output.encoder().clone(),
            is_standalone: runs.len() <= 1,
        };
        if let ([], Some(&table_id)) = (runs.as_slice(), self.scope.open_tables.first()) {
            // No field is known, yet the table may have rows.
            return self.bind_table_fields(table_id, &[], &format);
        }
        let get_field_index = |source: &ColumnSource| match source {
            ColumnSource::Table { field_index, .. } => Some(*field_index),
            ColumnSource::Bound(_) => None,
        };
        let bind_run = |run: &[ColumnSource]| match &run[0] {
            ColumnSource::Bound(expr) => expr.iter_bound_columns().map(|column| column.index).collect(),
            ColumnSource::Table { table_id, .. } => {
                self.bind_table_fields(*table_id, &run.iter().filter_map(get_field_index).collect::<Vec<_>>(), &format)
            }
        };
        runs.into_iter().flat_map(bind_run).collect()
    }

    /// Returns the ids of one or more columns that hold the fields `field_indexes` of a table.
    fn bind_table_fields(&mut self, table_id: usize, field_indexes: &[usize], format: &RowFormat) -> Vec<ColumnId> {
        let builder = &mut self.builder;
        let input = builder.plan.get_scan(table_id).input.clone();
        let is_delimited = matches!(format.syntax, Syntax::Delimited { .. });
        if matches!(find_table_role(&mut builder.plan, table_id), Some(TableRole::Main))
            && field_indexes.len() == input.schema().fields.len()
            && (format.can_pass_through(&input.schema().source_format) || field_indexes.is_empty() && is_delimited)
        {
            return vec![builder.add_scan_column(table_id, ScanColumn::Row(format.clone()), None)];
        }
        builder.plan.get_scan_mut(table_id).is_whole_row = true;
        let create_column =
            if format.syntax == Syntax::Jsonl { ScanColumn::JsonField } else { ScanColumn::PassThrough };
        let add_field =
            |&index: &usize| builder.add_scan_column(table_id, create_column(index), Some(Column::Numbered(index)));
        let columns = field_indexes.iter().map(add_field).collect();
        let id = builder.allocate_column();
        match find_table_role(&mut builder.plan, table_id) {
            Some(TableRole::Joined(join)) if is_delimited && join.encoded_row.is_none() => {
                join.encoded_row =
                    Some(EncodedRow { id, columns, format: RowFormat { is_standalone: false, ..format.clone() } });
                vec![id]
            }
            _ => columns,
        }
    }
}
