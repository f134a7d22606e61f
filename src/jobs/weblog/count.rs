//! The map and reduce tasks of `weblog`. Each returns a partial report.
//!
//! The first byte of a shuffle key is a tag for what it counts: a ranking's discriminant, or one of the `_TAG` constants.

use super::columns::{AGENT_COLUMN, FIRST_LATENCY_COLUMN, HitColumns, IP_COLUMN, PATH_COLUMN, REFERER_COLUMN};
use super::latency::LatencyColumn;
use super::path::{measure_path, normalize_path};
use super::ranking::{LATENCY_TAG, Ranking, RankingWriter};
use super::report::{MINUTES_PER_DAY, NULL_STATUS, Report, Series};
use super::visitors::{PACKED_VISITOR_TAG, TEXT_VISITOR_TAG, VisitorCounter, VisitorReducer};
use crate::Result;
use crate::jobs::key_counter::{self, KeyCounter};
use mapfold_core::block::{Block, Cell};
use mapfold_core::buffer::{Buffer, load_u64};
use mapfold_core::executor::{Job, RowLocation, Task, TaskContext};
use mapfold_core::spill::{Merge, Shuffle};
use mapfold_core::types::ParseOptions;

/// Followed by a [`Series`] and a minute.
const MINUTE_TAG: u8 = LATENCY_TAG + 1;

/// What the map tasks know about the input.
pub struct InputTraits {
    /// The latency of a hit is in the first of these that has a value.
    pub latency_columns: Vec<LatencyColumn>,
    /// Whether queries are removed from each row. Otherwise they are assumed to be rare, and removed from each key.
    pub has_queries_in_paths: bool,
}

/// The state of one map task.
pub struct HitCounter<'a> {
    parse_options: &'a ParseOptions,
    traits: &'a InputTraits,
    visitors: VisitorCounter<'a>,
    /// Indexed by tag. That of [`Ranking::Addresses`] is unused, since `visitors` counts them.
    counters: [KeyCounter<'a>; MINUTE_TAG as usize + 1],
    statuses: Vec<u64>,
    report: Report,
    hits: HitColumns,
    /// Scratch space for the keys passed to a counter, as spans of `text` or of the block's text.
    keys: Vec<Cell>,
    text: Buffer,
}

impl<'a> HitCounter<'a> {
    pub fn new(job: &'a Job, shuffle: &'a Shuffle, traits: &'a InputTraits) -> HitCounter<'a> {
        let compute_memory = |sixteenths: usize| job.task_memory() / 16 * sixteenths;
        HitCounter {
            parse_options: job.parse_options(),
            traits,
            visitors: VisitorCounter::new(shuffle, compute_memory(5)),
            counters: [4, 1, 1, 0, 2, 1, 1, 1].map(|sixteenths| KeyCounter::new(shuffle, compute_memory(sixteenths))),
            statuses: vec![0; usize::from(NULL_STATUS) + 1],
            report: Report::default(),
            hits: HitColumns::default(),
            keys: Vec::new(),
            text: Buffer::default(),
        }
    }

    pub fn add_block(&mut self, block: &mut Block, context: &mut TaskContext) -> Result<()> {
        for column in 0..block.columns.len() {
            if block.columns[column].iter().fold(false, |any_non_span, cell| any_non_span | !cell.is_span()) {
                let cells = std::mem::take(&mut block.columns[column]);
                block.columns[column] = cells.into_iter().map(|cell| block.materialize_span(cell)).collect();
            }
        }
        context.compute_without_rejected_rows(block, |block| self.hits.parse(block, self.parse_options))?;
        self.hits.statuses.iter().for_each(|&status| self.statuses[status as usize] += 1);
        self.visitors.add_hits(&block.text, &block.columns[IP_COLUMN], &self.hits.minutes)?;
        self.add_minutes();
        if self.traits.has_queries_in_paths {
            for path in block.columns[PATH_COLUMN].iter_mut().filter(|path| !path.is_null()) {
                *path = Cell::text(path.start(), measure_path(&block.text[path.range()]));
            }
        }
        self.add_labels(Ranking::Paths, block, PATH_COLUMN, |_| true);
        self.add_labels(Ranking::NotFound, block, PATH_COLUMN, |status| status == 404);
        self.add_labels(Ranking::ServerErrors, block, PATH_COLUMN, |status| Series::ServerErrors.includes(status));
        self.add_labels(Ranking::Referrers, block, REFERER_COLUMN, |_| true);
        self.add_labels(Ranking::Agents, block, AGENT_COLUMN, |_| true);
        self.add_latencies(block);
        self.drain_counters(|counter| counter.is_full(0))
    }

    /// Counts the values of `column` in the rows whose status satisfies `is_included`.
    #[inline(always)]
    fn add_labels(&mut self, ranking: Ranking, block: &Block, column: usize, is_included: impl Fn(u64) -> bool) {
        let (labels, mut key_count) = (&block.columns[column], 0);
        self.keys.resize(labels.len(), Cell::NULL);
        // A branch on each row would be mispredicted.
        for (&label, &status) in labels.iter().zip(&self.hits.statuses) {
            self.keys[key_count] = label;
            key_count += usize::from(is_included(status) & !label.is_null() & (label.len() > 0));
        }
        if key_count > 0 {
            self.counters[ranking as usize].increment(&block.text, &self.keys[..key_count]);
        }
    }

    /// Counts hits per minute and bytes per day. Logs are nearly sorted, so each run of equal minutes is one update.
    fn add_minutes(&mut self) {
        self.text.clear();
        self.keys.clear();
        let (mut counts, mut start) = (Vec::new(), 0);
        for run in self.hits.minutes.chunk_by(|a, b| a == b) {
            let rows = start..start + run.len();
            for series in Series::ALL {
                let count = self.hits.statuses[rows.clone()].iter().filter(|&&status| series.includes(status)).count();
                if count > 0 {
                    self.keys.push(Cell::text(self.text.len(), 9));
                    self.text.push(series as u8);
                    self.text.append(&run[0].to_be_bytes());
                    counts.push(count as u64);
                }
            }
            let bytes: u128 = self.hits.sizes[rows.clone()].iter().map(|&size| u128::from(size)).sum();
            self.report.days.entry(run[0].div_euclid(MINUTES_PER_DAY)).or_default().bytes += bytes;
            start = rows.end;
        }
        let counter = &mut self.counters[usize::from(MINUTE_TAG)];
        counter.update_counts(&self.text, &self.keys, counts.into_iter(), |total, count| *total += count);
    }

    fn add_latencies(&mut self, block: &Block) {
        self.text.clear();
        self.keys.clear();
        let mut earlier_columns = Vec::<&[Cell]>::new();
        for (latency, cells) in self.traits.latency_columns.iter().zip(&block.columns[FIRST_LATENCY_COLUMN..]) {
            // Most columns are absent from the file.
            if cells.iter().fold(true, |are_null, cell| are_null & cell.is_null()) {
                continue;
            }
            let is_first_value = |(row, cell): &(usize, &Cell)| {
                !cell.is_null_or_empty() && earlier_columns.iter().all(|cells| cells[*row].is_null_or_empty())
            };
            for (row, &cell) in cells.iter().enumerate().filter(is_first_value) {
                match latency.parse_nanos(&block.text.padded()[cell.start()..], cell.len()) {
                    Ok(Some(nanos)) => {
                        self.keys.push(Cell::text(self.text.len(), 8));
                        self.text.append(&nanos.to_be_bytes());
                        if latency.has_inferred_unit() {
                            let file_number = RowLocation(block.locations[row]).file();
                            self.report.number_forms.entry(file_number).or_default().add_value(block.get_bytes(cell));
                        }
                    }
                    Ok(None) => {}
                    Err(_) => *self.report.invalid_latency_counts.entry(latency.name.clone()).or_default() += 1,
                }
            }
            earlier_columns.push(cells);
        }
        self.report.latency_count += self.keys.len() as u64;
        self.counters[usize::from(LATENCY_TAG)].increment(&self.text, &self.keys);
    }

    fn drain_counters(&mut self, should_drain: impl Fn(&KeyCounter) -> bool) -> Result<()> {
        for (tag, counter) in
            (0..).zip(&mut self.counters).filter(|(_, counter)| !counter.is_empty() && should_drain(counter))
        {
            counter.drain(|key, count, sorter| {
                // A path is decoded here, once per distinct encoded form, and the reducer sums their counts.
                let key = if tag <= Ranking::ServerErrors as u8 { normalize_path(key) } else { key.into() };
                if key.is_empty() {
                    return Ok(());
                }
                key_counter::emit_count(sorter, |out| [&[tag], &*key].iter().for_each(|part| out.append(part)), count)
            })?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Report> {
        self.visitors.drain()?;
        self.drain_counters(|_| true)?;
        self.report.statuses = (0..).zip(self.statuses).filter(|&(_, hits)| hits > 0).collect();
        Ok(self.report)
    }
}

pub fn reduce_counts(task: &mut Task<Merge>, mut rankings: RankingWriter) -> Result<Report> {
    let (mut report, mut visitors) = (Report::default(), VisitorReducer::default());
    task.for_each_item(|merge, _| {
        while merge.next_group()? {
            if let PACKED_VISITOR_TAG | TEXT_VISITOR_TAG = merge.group()[0] {
                visitors.add_visitor(merge, &mut rankings)?;
                continue;
            }
            let hits = key_counter::sum_counts(merge)?;
            let key = merge.group();
            match key[0] {
                MINUTE_TAG => {
                    let minute = load_u64(key, 2).swap_bytes() as i64;
                    let day = report.days.entry(minute.div_euclid(MINUTES_PER_DAY)).or_default();
                    day.minutes[usize::from(key[1])].push((minute, hits));
                }
                LATENCY_TAG => rankings.add_latency(load_u64(key, 1).swap_bytes(), hits)?,
                tag => rankings.add_label(Ranking::ALL[usize::from(tag)], &key[1..], hits)?,
            }
        }
        Ok(())
    })?;
    visitors.finish(&mut report);
    rankings.finish().map(|()| report)
}
