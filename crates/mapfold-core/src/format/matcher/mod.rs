//! Matches a regular expression against many short texts, and extracts its capture groups.
//!
//! The general engine resolves captures one byte at a time. Log patterns are mostly literals and runs of a character
//! class, so they are also compiled to a backtracking program whose instructions are SIMD scans. Most texts
//! match without backtracking, a batch at a time. The general engine takes over for a pattern that has no such program,
//! and for a text on which the program exceeds a linear budget.

mod backtracker;
mod batch;
mod byte_set;
mod program;
#[cfg(test)]
mod tests;

use std::ops::Range;

use fearless_simd::{Level, dispatch};
use regex_automata::meta::{Cache, Regex};
use regex_automata::util::pool::{Pool, PoolGuard};
use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::util::syntax;
use regex_automata::{Input, PatternID};
use regex_syntax::hir::Hir;

use self::backtracker::{Backtracker, UNSET_SLOT};
use self::batch::{BATCH_SIZE, BatchRunner, UNSET_OFFSET};
use self::program::Program;
use super::simd_text::SimdText;
use crate::block::Cell;
use crate::message::quote_value;
use crate::{Error, Result};

/// A valid pattern in the syntax of the `regex` crate.
#[derive(Clone)]
pub struct ParsedPattern {
    hir: Hir,
    regex: Regex,
}

impl ParsedPattern {
    /// Parses `pattern`. An error names `flag`, the option that holds it.
    pub fn new(pattern: &str, flag: &str) -> Result<ParsedPattern> {
        let build_error = |reason: &str| {
            Error::Usage(format!("{flag} {} is not a valid pattern: {reason}", quote_value(pattern.as_bytes())))
        };
        let hir = syntax::parse_with(pattern, &syntax::Config::new().utf8(false)).map_err(|error| {
            // A syntax error is rendered on several lines, with the reason on the last.
            build_error(error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: "))
        })?;
        let regex = Regex::builder().configure(Regex::config().utf8_empty(false)).build_from_hir(&hir);
        Ok(ParsedPattern { hir, regex: regex.map_err(|_| build_error("it is too large"))? })
    }

    /// Returns the name of each capture group. Group 0 is the whole match.
    pub fn get_group_names(&self) -> Vec<Option<&str>> {
        self.regex.group_info().pattern_names(PatternID::ZERO).collect()
    }

    /// Returns a matcher that extracts the capture groups with the non-zero indexes `groups`.
    pub fn create_matcher(&self, groups: &[usize]) -> Matcher {
        let (regex, slot_count) = (self.regex.clone(), groups.iter().max().map_or(0, |last| 2 * last + 2));
        let create_scratch = move || Scratch {
            backtracker: Backtracker::new(slot_count),
            batch_runner: BatchRunner::new(slot_count),
            cache: regex.create_cache(),
            general_slots: vec![None; slot_count],
        };
        Matcher {
            program: Program::compile(&self.hir, groups),
            regex: self.regex.clone(),
            groups: groups.to_vec(),
            scratch_pool: Pool::new(Box::new(create_scratch)),
        }
    }
}

struct Scratch {
    backtracker: Backtracker,
    batch_runner: BatchRunner,
    cache: Cache,
    general_slots: Vec<Option<NonMaxUsize>>,
}

type ScratchFactory = Box<dyn Fn() -> Scratch + Send + Sync>;

pub struct Matcher {
    program: Option<Program>,
    regex: Regex,
    groups: Vec<usize>,
    scratch_pool: Pool<Scratch, ScratchFactory>,
}

impl Matcher {
    /// Returns a searcher for the calling thread. It should serve many searches.
    pub fn create_searcher(&self) -> Searcher<'_> {
        Searcher { matcher: self, scratch: self.scratch_pool.get(), level: Level::new() }
    }
}

pub struct Searcher<'a> {
    matcher: &'a Matcher,
    scratch: PoolGuard<'a, Scratch, ScratchFactory>,
    level: Level,
}

impl Searcher<'_> {
    /// Appends to each of `columns` the span of one of the matcher's groups in each of `texts`, which are spans of
    /// `padded`. Returns the indexes of the texts that do not match, whose cells are null.
    pub fn extract_groups(&mut self, padded: &[u8], texts: &[Cell], columns: &mut [Vec<Cell>]) -> Vec<usize> {
        let (Matcher { program, groups, .. }, mut mismatched_rows) = (self.matcher, Vec::new());
        for (first_row, texts) in (0..).step_by(BATCH_SIZE).zip(texts.chunks(BATCH_SIZE)) {
            let runner = &mut self.scratch.batch_runner;
            if let Some(program) = program {
                dispatch!(self.level, simd => runner.run(program, SimdText { simd, text: padded }, texts));
            }
            for (cells, &group) in columns.iter_mut().zip(groups) {
                let bounds = runner.slots[2 * group].iter().zip(&runner.slots[2 * group + 1][..texts.len()]);
                // The slots of an undecided text are arbitrary.
                cells.extend(bounds.map(|(&start, &end)| match end.wrapping_sub(start) as usize {
                    len if start == UNSET_OFFSET || len > Cell::MAX_LEN => Cell::NULL,
                    len => Cell::text(start as usize, len),
                }));
            }
            for (row, text) in texts.iter().enumerate() {
                if program.as_ref().is_some_and(|program| self.scratch.batch_runner.is_match(program, row)) {
                    continue;
                }
                let is_match = self.search(padded, text.range());
                mismatched_rows.extend((!is_match).then_some(first_row + row));
                for (cells, &group) in columns.iter_mut().zip(groups) {
                    let index = cells.len() - texts.len() + row;
                    cells[index] = if is_match { self.get_group(group) } else { Cell::NULL };
                }
            }
        }
        mismatched_rows
    }

    /// Returns true if the pattern matches anywhere in `padded[range]`. `padded` must have 32 bytes after `range`.
    pub fn search(&mut self, padded: &[u8], range: Range<usize>) -> bool {
        let (backtracker, bounds) = (&mut self.scratch.backtracker, range.clone());
        let outcome = self.matcher.program.as_ref().and_then(
            |program| dispatch!(self.level, simd => backtracker.run(program, SimdText { simd, text: padded }, bounds)),
        );
        outcome.unwrap_or_else(|| self.search_with_general_engine(padded, range))
    }

    #[inline(never)]
    fn search_with_general_engine(&mut self, padded: &[u8], range: Range<usize>) -> bool {
        let Scratch { backtracker, cache, general_slots, .. } = &mut *self.scratch;
        // A search is not guaranteed to clear the slots of groups that do not participate.
        general_slots.fill(None);
        let input = Input::new(&padded[range.clone()]);
        let is_match = self.matcher.regex.search_slots_with(cache, &input, general_slots).is_some();
        for (slot, offset) in backtracker.slots.iter_mut().zip(general_slots) {
            *slot = offset.map_or(UNSET_SLOT, |offset| range.start + offset.get());
        }
        is_match
    }

    /// Returns the span of `group` in the latest match, or null if it did not participate.
    #[inline(always)]
    fn get_group(&self, group: usize) -> Cell {
        let slots = &self.scratch.backtracker.slots;
        match (slots[2 * group], slots[2 * group + 1]) {
            (UNSET_SLOT, _) | (_, UNSET_SLOT) => Cell::NULL,
            (start, end) => Cell::text(start, end - start),
        }
    }
}
