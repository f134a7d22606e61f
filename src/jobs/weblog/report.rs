//! The report's data, and its two machine-readable formats: JSON and rows.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};

use jiff::SignedDuration;
use jiff::civil::DateTime;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use super::latency::{NumberForms, compute_percentiles};
use super::ranking::{RankedLabel, Ranking, Rankings};
use crate::Result;
use mapfold_core::message::escape_for_display;

pub const MINUTES_PER_DAY: i64 = 24 * 60;

/// The sentinel for a null status. It sorts after all three-digit statuses.
pub const NULL_STATUS: u16 = 1000;

/// The kinds of hits that are counted for each minute.
#[derive(Clone, Copy)]
pub enum Series {
    AllHits,
    ClientErrors,
    ServerErrors,
}

impl Series {
    pub const ALL: [Series; 3] = [Series::AllHits, Series::ClientErrors, Series::ServerErrors];

    #[inline(always)]
    pub fn includes(self, status: u64) -> bool {
        match self {
            Series::AllHits => true,
            Series::ClientErrors => (400..500).contains(&status),
            Series::ServerErrors => (500..600).contains(&status),
        }
    }

    /// Returns the section of the series in the rows. Its key in JSON is the plural.
    fn get_row_section(self) -> &'static str {
        ["minute", "client_error_minute", "server_error_minute"][self as usize]
    }
}

/// A minute (since 1970-01-01 00:00 in local time) and its hit count.
pub type MinuteHits = (i64, u64);

/// A complete report, or the partial report of one task, without the rankings.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub visitors: u64,
    pub statuses: BTreeMap<u16, u64>,
    /// The number of hits that have a latency.
    pub latency_count: u64,
    /// The number of values that are not durations, by column.
    pub invalid_latency_counts: BTreeMap<String, u64>,
    /// The forms of `time-taken`, by file number.
    pub number_forms: BTreeMap<usize, NumberForms>,
    /// Keyed by days since 1970-01-01. In a complete report, each day has at least one minute.
    pub days: BTreeMap<i64, DayStatistics>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct DayStatistics {
    pub bytes: u128,
    pub visitors: u64,
    /// For each [`Series`], the minutes with at least one hit.
    pub minutes: [Vec<MinuteHits>; 3],
}

impl DayStatistics {
    pub fn total_hits(&self) -> u64 {
        self.minutes[Series::AllHits as usize].iter().map(|minute| minute.1).sum()
    }

    /// Returns the minutes with the most and the fewest hits, among those with any. Ties go to the earliest.
    pub fn find_extremes(&self) -> [MinuteHits; 2] {
        let minutes = || self.minutes[Series::AllHits as usize].iter().copied();
        [minutes().min_by_key(|minute| Reverse(minute.1)), minutes().min_by_key(|minute| minute.1)]
            .map(Option::unwrap_or_default)
    }
}

/// Formats `minute` with the `strftime` pattern `pattern`.
pub fn format_minute(minute: i64, pattern: &str) -> String {
    let datetime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0).saturating_add(SignedDuration::from_mins(minute));
    datetime.strftime(pattern).to_string()
}

pub const DATE_PATTERN: &str = "%Y-%m-%d";
pub const TIME_PATTERN: &str = "%H:%M";
pub const DATETIME_PATTERN: &str = "%Y-%m-%d %H:%M";

impl Report {
    pub fn from_partials(partials: Vec<Report>) -> Report {
        let mut merged = Report::default();
        for partial in partials {
            merged.visitors += partial.visitors;
            merged.latency_count += partial.latency_count;
            for (name, count) in partial.invalid_latency_counts {
                *merged.invalid_latency_counts.entry(name).or_default() += count;
            }
            for (file_number, forms) in partial.number_forms {
                merged.number_forms.entry(file_number).or_default().merge(forms);
            }
            partial.statuses.into_iter().for_each(|(status, hits)| *merged.statuses.entry(status).or_default() += hits);
            for (day_index, DayStatistics { bytes, visitors, minutes }) in partial.days {
                let day = merged.days.entry(day_index).or_default();
                day.bytes += bytes;
                day.visitors += visitors;
                day.minutes.iter_mut().zip(minutes).for_each(|(merged, partial)| merged.extend(partial));
            }
        }
        merged.days.values_mut().flat_map(|day| &mut day.minutes).for_each(|minutes| minutes.sort_unstable());
        merged
    }

    pub fn total_hits(&self) -> u64 {
        self.statuses.values().sum()
    }

    pub fn total_bytes(&self) -> u128 {
        self.days.values().map(|day| day.bytes).sum()
    }

    /// Returns all minutes with at least one hit in `series`, in time order.
    pub fn iter_minutes(&self, series: Series) -> impl DoubleEndedIterator<Item = MinuteHits> + Clone {
        self.days.values().flat_map(move |day| day.minutes[series as usize].iter().copied())
    }

    pub fn count_hits(&self, series: Series) -> u64 {
        self.statuses.iter().filter(|&(&status, _)| series.includes(status.into())).map(|(_, hits)| hits).sum()
    }

    /// Returns the name and the milliseconds of each latency percentile, or nothing if no hit has a latency.
    pub fn compute_percentiles(&self, rankings: &Rankings) -> Vec<(&'static str, f64)> {
        compute_percentiles(rankings.iter_latencies(), self.latency_count)
    }

    /// Returns each status and its hit count. A null status is shown as `-`.
    pub fn iter_statuses(&self) -> impl Iterator<Item = (String, u64)> {
        let format_status = |status: u16| if status == NULL_STATUS { "-".to_owned() } else { format!("{status:03}") };
        self.statuses.iter().map(move |(&status, &hits)| (format_status(status), hits))
    }

    /// Calls `on_row` with the section, label and figure of each row.
    pub fn for_each_row(
        &self,
        rankings: &Rankings,
        on_row: &mut dyn FnMut(&str, &str, &dyn Display) -> Result<()>,
    ) -> Result<()> {
        on_row("hits", "", &self.total_hits())?;
        on_row("bytes", "", &self.total_bytes())?;
        on_row("visitors", "", &self.visitors)?;
        self.iter_statuses().try_for_each(|(status, hits)| on_row("status", &status, &hits))?;
        for ranking in Ranking::ALL {
            let section = ranking.get_names().row_section;
            rankings.iter_escaped(ranking).try_for_each(|(label, hits)| on_row(section, &label, &hits))?;
        }
        if self.latency_count > 0 {
            on_row("latency_hits", "", &self.latency_count)?;
        }
        self.compute_percentiles(rankings).iter().try_for_each(|(name, millis)| on_row("latency_ms", name, millis))?;
        for (day_index, day) in &self.days {
            let date = format_minute(day_index * MINUTES_PER_DAY, DATE_PATTERN);
            on_row("day_hits", &date, &day.total_hits())?;
            on_row("day_bytes", &date, &day.bytes)?;
            on_row("day_visitors", &date, &day.visitors)?;
            for (section, (minute, hits)) in ["busiest", "quietest"].into_iter().zip(day.find_extremes()) {
                on_row(section, &format_minute(minute, DATETIME_PATTERN), &hits)?;
            }
        }
        for series in Series::ALL {
            for (minute, hits) in self.iter_minutes(series) {
                on_row(series.get_row_section(), &format_minute(minute, DATETIME_PATTERN), &hits)?;
            }
        }
        Ok(())
    }

    pub fn write_json(&self, rankings: &Rankings, out: &mut impl Write) -> io::Result<()> {
        let days = self.days.iter().map(|(day_index, day)| {
            let [busiest, quietest] = day
                .find_extremes()
                .map(|(minute_index, hits)| JsonMinute { minute: format_minute(minute_index, TIME_PATTERN), hits });
            let DayStatistics { bytes, visitors, .. } = *day;
            JsonDay {
                date: format_minute(day_index * MINUTES_PER_DAY, DATE_PATTERN),
                hits: day.total_hits(),
                bytes,
                visitors,
                busiest,
                quietest,
            }
        });
        let percentiles = self.compute_percentiles(rankings);
        let mut serializer = serde_json::Serializer::pretty(&mut *out);
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("hits", &self.total_hits())?;
        object.serialize_entry("bytes", &self.total_bytes())?;
        object.serialize_entry("visitors", &self.visitors)?;
        object.serialize_entry("statuses", &BTreeMap::from_iter(self.iter_statuses()))?;
        for ranking in Ranking::ALL {
            object.serialize_entry(ranking.get_names().json_key, &JsonRanking(rankings, ranking))?;
        }
        let latency = (!percentiles.is_empty()).then_some(JsonObject(|| percentiles.iter().copied()));
        object.serialize_entry("latency_hits", &self.latency_count)?;
        object.serialize_entry("latency_ms", &latency)?;
        object.serialize_entry("days", &Vec::from_iter(days))?;
        for series in Series::ALL {
            let format_entry = |(minute, hits)| (format_minute(minute, DATETIME_PATTERN), hits);
            let minutes = JsonObject(|| self.iter_minutes(series).map(format_entry));
            object.serialize_entry(&format!("{}s", series.get_row_section()), &minutes)?;
        }
        object.end()?;
        writeln!(out)
    }
}

/// An object whose entries are streamed from the iterator that the function returns.
struct JsonObject<F>(F);

impl<F: Fn() -> I, I: Iterator<Item = (K, V)>, K: Serialize, V: Serialize> Serialize for JsonObject<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0())
    }
}

struct JsonRanking<'a>(&'a Rankings, Ranking);

impl Serialize for JsonRanking<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let label_key = self.1.get_names().json_label_key;
        serializer.collect_seq(self.0.iter_labels(self.1).map(|RankedLabel { label, hits }| {
            let label = String::from_utf8(label).unwrap_or_else(|error| escape_for_display(error.as_bytes()));
            JsonObject(move || [(label_key, json!(label)), ("hits", json!(hits))].into_iter())
        }))
    }
}

#[derive(Serialize)]
struct JsonDay {
    date: String,
    hits: u64,
    bytes: u128,
    visitors: u64,
    busiest: JsonMinute,
    quietest: JsonMinute,
}

#[derive(Serialize)]
struct JsonMinute {
    minute: String,
    hits: u64,
}
