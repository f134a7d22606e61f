//! A single-pass report on access logs: hits, bytes and exact distinct IPs (total and per day), statuses, hits and errors
//! per minute, latency percentiles, and the top paths, addresses, referrers and agents.
//!
//! All counted keys go through one shuffle, so their cardinality is not limited by memory. Apart from its rankings and
//! latencies, the report is held in memory, at sixteen bytes per minute with a hit, a 4xx or a 5xx.

mod chart;
mod columns;
mod count;
mod latency;
mod page;
mod path;
mod ranking;
mod report;
mod summary;
mod visitors;

use std::sync::Arc;

use self::columns::{OPTIONAL_COLUMNS, REQUIRED_COLUMNS};
use self::count::{HitCounter, InputTraits};
use self::latency::{KNOWN_COLUMNS, LatencyColumn};
pub use self::latency::{LatencyUnit, UNIT_SYMBOLS};
use self::ranking::Rankings;
use self::report::Report;
use super::report::ReportFile;
use super::row_buffer::RowBuffer;
use super::words::open_columns;
use crate::{Error, Result};
use mapfold_core::block::Kind;
use mapfold_core::executor::{IndexSource, Job, RowLocation};
use mapfold_core::format::{Column, InputFormat, ReadOptions, find_field};
use mapfold_core::io::input::{Files, Input, RowSource, ScanColumn};
use mapfold_core::io::output::{Destination, Output, OutputSchema};
use mapfold_core::message::{quote_value, warn_once};

/// The output format of the report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReportFormat {
    /// Rows of `section label figure`, in the destination's format.
    Rows,
    Summary,
    Json,
    Html,
}

#[derive(Clone, Debug)]
pub struct WeblogJob {
    /// The length of each ranking.
    pub top: usize,
    /// The column that holds the latency. By default it is the first known one that has a value.
    pub latency_column: Option<String>,
    pub latency_unit: Option<LatencyUnit>,
    pub format: ReportFormat,
}

impl WeblogJob {
    /// Runs the job. The input may be in any format that has the columns `ip`, `time`, `path`, `status` and `bytes`.
    pub fn run(&self, job: &Job, files: Files, options: &ReadOptions, destination: &Destination) -> Result<()> {
        let options = ReadOptions {
            format: options.format.or(Some(InputFormat::Log)),
            is_log_format_assumed: options.format.is_none(),
            ..options.clone()
        };
        let columns = REQUIRED_COLUMNS.map(|name| Column::Named(name.to_owned()));
        let input = Arc::new(open_columns(job, files, &options, &columns)?);
        let (rows, traits) = self.create_scan(&input, &options);
        let rankings = Rankings::new(job, self.top);
        if self.format == ReportFormat::Rows {
            let output = Output::open(job, destination, &OutputSchema::from_names(&["section", "label", "figure"]))?;
            return write_rows(job, &compute_report(job, &rows, &traits, &rankings)?, &rankings, output);
        }
        let file = ReportFile::open(job, destination)?;
        let report = compute_report(job, &rows, &traits, &rankings)?;
        file.write_and_commit(job, |out| {
            match self.format {
                ReportFormat::Json => report.write_json(&rankings, out),
                ReportFormat::Html => page::write_html(&report, &rankings, input.files(), out),
                _ => summary::write_summary(&report, &rankings, out),
            }?;
            Ok(rankings.check_read_error()?)
        })
    }

    /// Returns the source of the columns that [`HitCounter`] reads.
    fn create_scan(&self, input: &Arc<Input>, options: &ReadOptions) -> (RowSource, InputTraits) {
        let fields = &input.schema().fields;
        let create_required_column = |name: &str| {
            if options.log_format.is_none() || name == "time" || find_field(fields, name).is_some() {
                return ScanColumn::Column(Column::Named(name.to_owned()));
            }
            warn_once(
                &format!("log format {name}"),
                &format!("--log-format has no field for \"{name}\", so it is missing"),
            );
            ScanColumn::IfPresent(name.to_owned())
        };
        let mut scan_columns = REQUIRED_COLUMNS.map(create_required_column).to_vec();
        scan_columns.extend(OPTIONAL_COLUMNS.map(|name| ScanColumn::IfPresent(name.to_owned())));
        // Another file or a later row may have a column that the first rows lack.
        let has_fixed_columns =
            !input.schema().is_open_ended && (options.log_format.is_some() || input.files().entries().len() == 1);
        let may_be_present = |name: &&str| !has_fixed_columns || find_field(fields, name).is_some();
        let latency_names = match &self.latency_column {
            Some(name) => vec![name.as_str()],
            None => KNOWN_COLUMNS.into_iter().filter(may_be_present).collect(),
        };
        scan_columns.extend(latency_names.iter().map(|&name| match self.latency_column {
            Some(_) => ScanColumn::Column(Column::Named(name.to_owned())),
            None => ScanColumn::IfPresent(name.to_owned()),
        }));
        let traits = InputTraits {
            latency_columns: latency_names.iter().map(|name| LatencyColumn::new(name, self.latency_unit)).collect(),
            has_queries_in_paths: find_field(fields, "query").is_none(),
        };
        (input.scan(scan_columns).with_provisional_lines(true), traits)
    }
}

fn compute_report(job: &Job, rows: &RowSource, traits: &InputTraits, rankings: &Rankings) -> Result<Report> {
    let shuffle = job.create_shuffle();
    let mut partial_reports = job.run_stage("read the hits, and count them by IP, path and minute", rows, |task| {
        let mut counter = HitCounter::new(job, &shuffle, traits);
        task.for_each_item(|block, context| counter.add_block(block, context))?;
        counter.finish()
    })?;
    partial_reports.extend(job.run_stage("aggregate by IP, path and minute", &shuffle, |task| {
        count::reduce_counts(task, rankings.create_writer(job))
    })?);
    let report = Report::from_partials(partial_reports);
    if let Some((&file_number, _)) = report.number_forms.iter().find(|(_, forms)| forms.is_mixed()) {
        let path = &rows.input().get_entry(RowLocation::from_file(file_number).0).path;
        return Err(Error::Data(format!(
            "{path}: \"time-taken\" has both integers and fractions, so its unit is unknown; pass --latency-unit s or ms"
        )));
    }
    for (name, count) in &report.invalid_latency_counts {
        let name = quote_value(name.as_bytes());
        warn_once(
            &format!("latency {name}"),
            &format!("the latency percentiles omit the values of {name} that are not durations: {count}"),
        );
    }
    Ok(report)
}

fn write_rows(job: &Job, report: &Report, rankings: &Rankings, output: Output) -> Result<()> {
    job.run_output_stage("write the report", &IndexSource(1), &output, |task| {
        task.for_each_item(|_, context| {
            let mut row_buffer = RowBuffer::default();
            report.for_each_row(rankings, &mut |section, label, value| {
                let cells = [(Kind::Text, section), (Kind::Text, label), (Kind::Number, &value.to_string())];
                let row = cells.map(|(kind, text)| row_buffer.block.append_cell(kind, text.as_bytes()));
                row_buffer.push(row, context)
            })?;
            rankings.check_read_error()?;
            row_buffer.flush(context)
        })
    })?;
    output.commit(job)
}
