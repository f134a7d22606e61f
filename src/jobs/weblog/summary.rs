//! The human-readable report: value formatting shared with the HTML page, and the terminal layout.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::chart::Timeline;
use super::ranking::{Ranking, Rankings};
use super::report::{DATE_PATTERN, DATETIME_PATTERN, MINUTES_PER_DAY, Report, Series, TIME_PATTERN, format_minute};
use crate::jobs::report::{format_count, format_percentage, write_table};

pub const DAY_HEADINGS: [&str; 6] = ["Day", "Hits", "Visitors", "Sent", "Busiest minute", "Quietest minute"];

/// Longer labels are truncated on a terminal, so that one long label does not push the numeric columns off screen.
const MAX_LABEL_WIDTH: usize = 60;
/// The maximum number of rows in the table of errors over time, and the width of its longest bar.
const MAX_TIMELINE_ROWS: usize = 32;
const BAR_WIDTH: u64 = 20;

/// Formats `bytes` in decimal units (powers of 1,000) with one fractional digit.
pub fn format_size(bytes: u128) -> String {
    let units = ["kB", "MB", "GB", "TB", "PB", "EB"].into_iter().zip(1..);
    let candidates = units
        .map(|(unit, power)| (unit, bytes as f64 / 1000f64.powi(power)))
        .take_while(|(_, scaled)| *scaled >= 0.99995);
    candidates.last().map_or_else(|| format!("{bytes} B"), |(unit, amount)| format!("{amount:.1} {unit}"))
}

/// Formats a latency without rounding it.
pub fn format_latency(millis: f64) -> String {
    if millis < 1000.0 { format!("{millis} ms") } else { format!("{} s", (millis * 1e6).round() / 1e9) }
}

/// Describes the earliest minute with the most server errors, if there are any.
pub fn format_error_peak(report: &Report) -> Option<String> {
    let (minute, errors) = report.iter_minutes(Series::ServerErrors).min_by_key(|&(_, errors)| Reverse(errors))?;
    let (_, hits) = report.iter_minutes(Series::AllHits).find(|&(other, _)| other == minute)?;
    let time = format_minute(minute, DATETIME_PATTERN);
    Some(format!("Most 5xx in a minute: {} of {} hits at {time}", format_count(errors), format_count(hits)))
}

/// Formats the time range from the first hit to the last.
pub fn format_period(report: &Report) -> String {
    let bounds = report.iter_minutes(Series::AllHits).next().zip(report.iter_minutes(Series::AllHits).next_back());
    bounds.map_or("No hits".to_owned(), |(first, last)| {
        format!("{} to {}", format_minute(first.0, DATETIME_PATTERN), format_minute(last.0, DATETIME_PATTERN))
    })
}

/// Returns one row per day, with the columns of [`DAY_HEADINGS`].
pub fn format_day_rows(report: &Report) -> impl Iterator<Item = [String; 6]> {
    report.days.iter().map(|(day_index, day)| {
        let [busiest, quietest] = day
            .find_extremes()
            .map(|(minute, hits)| format!("{} at {}", format_count(hits), format_minute(minute, TIME_PATTERN)));
        [
            format_minute(day_index * MINUTES_PER_DAY, DATE_PATTERN),
            format_count(day.total_hits()),
            format_count(day.visitors),
            format_size(day.bytes),
            busiest,
            quietest,
        ]
    })
}

pub fn write_summary(report: &Report, rankings: &Rankings, out: &mut impl Write) -> io::Result<()> {
    let total_hits = report.total_hits();
    writeln!(out, "{}", format_period(report))?;
    let totals = [format_count(total_hits), format_count(report.visitors), format_size(report.total_bytes())];
    write_section(["Hits", "Visitors", "Sent"], || [totals.clone()].into_iter(), out)?;
    write_section(DAY_HEADINGS, || format_day_rows(report), out)?;
    let percentiles = report.compute_percentiles(rankings);
    let iter_percentiles = || percentiles.iter().map(|&(name, millis)| [name.to_owned(), format_latency(millis)]);
    write_section(["Percentile", "Latency"], iter_percentiles, out)?;
    if report.latency_count > 0 {
        writeln!(out, "Hits with a latency: {} of {}", format_count(report.latency_count), format_count(total_hits))?;
    }
    write_error_timeline(report, out)?;
    let format_row = |(mut label, hits): (String, u64)| {
        if let Some((end, _)) = label.char_indices().nth(MAX_LABEL_WIDTH) {
            label.replace_range(end.., "…");
        }
        [label, format_count(hits), format_percentage(hits, total_hits)]
    };
    write_section(["Status", "Hits", "Share"], || report.iter_statuses().map(format_row), out)?;
    Ranking::ALL.into_iter().try_for_each(|ranking| {
        write_section(
            [ranking.get_names().title, "Hits", "Share"],
            || rankings.iter_escaped(ranking).map(format_row),
            out,
        )
    })
}

/// Writes the hits and errors of each period that has hits, with a bar for its server errors, if there are any at all.
fn write_error_timeline(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let Some(peak) = format_error_peak(report) else { return Ok(()) };
    let timeline = Timeline::new(report.iter_minutes(Series::AllHits), MAX_TIMELINE_ROWS);
    let [client_errors, server_errors] =
        [Series::ClientErrors, Series::ServerErrors].map(|series| timeline.sum_by_bar(report.iter_minutes(series)));
    let max_errors = server_errors.iter().copied().max().unwrap_or(1);
    let format_row = |index: usize| {
        let (bar, errors) = (&timeline.bars[index], server_errors[index]);
        let counts = [bar.hits, client_errors[index], errors].map(format_count);
        let blocks = "█".repeat((errors * BAR_WIDTH / max_errors) as usize);
        [&[timeline.format_start(bar)][..], &counts, &[format_percentage(errors, bar.hits), blocks]].concat()
    };
    let headings = [&format!("Per {}", timeline.format_step()), "Hits", "4xx", "5xx", "5xx share", ""];
    writeln!(out)?;
    write_table(&headings, || (0..timeline.bars.len()).map(format_row), &[0, 5], out)?;
    writeln!(out, "{peak}")
}

/// Writes a table with left-aligned labels and right-aligned numbers, or nothing if it has no rows.
fn write_section<const N: usize, Rows: Iterator<Item = [String; N]>>(
    headings: [&str; N],
    iter_rows: impl Fn() -> Rows,
    out: &mut impl Write,
) -> io::Result<()> {
    if iter_rows().next().is_none() {
        return Ok(());
    }
    writeln!(out)?;
    write_table(&headings, || iter_rows().map(Vec::from), &[0], out)
}
