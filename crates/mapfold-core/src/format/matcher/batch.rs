//! Executes a [`Program`] on a batch of texts, one instruction at a time, without backtracking.
//!
//! At a choice, a text takes the first option that the next sequence does not exclude. Every earlier option would fail,
//! so a text that reaches the end has the backtracker's captures. Any other text is undecided.

use fearless_simd::Simd;

use super::backtracker::{check_assertion, find_run_end};
use super::program::{Instruction, Program, Run, RunOrder, Sequence};
use crate::block::Cell;
use crate::format::simd_text::SimdText;

pub const BATCH_SIZE: usize = 128;
/// The offset in the capture slots of a group that did not participate.
pub const UNSET_OFFSET: u32 = u32::MAX;
/// An instruction index that is never executed.
const UNDECIDED: u32 = u32::MAX;

/// The state of one text.
#[derive(Clone, Copy, Default)]
struct Cursor {
    /// The index of its next instruction. After a backward jump it is never reached.
    index: u32,
    offset: u32,
}

pub struct BatchRunner {
    cursors: [Cursor; BATCH_SIZE],
    /// For each capture slot, the offset of each text.
    pub slots: Vec<[u32; BATCH_SIZE]>,
}

impl BatchRunner {
    pub fn new(slot_count: usize) -> BatchRunner {
        BatchRunner { cursors: [Cursor::default(); BATCH_SIZE], slots: vec![[UNSET_OFFSET; BATCH_SIZE]; slot_count] }
    }

    /// Returns true if `program` is known to match the text at `row` of the latest batch.
    #[inline(always)]
    pub fn is_match(&self, program: &Program, row: usize) -> bool {
        self.cursors[row].index as usize + 1 == program.instructions.len()
    }

    /// `texts` are at most [`BATCH_SIZE`] spans of `input`.
    #[inline(always)]
    pub fn run<S: Simd>(&mut self, program: &Program, input: SimdText<'_, S>, texts: &[Cell]) {
        let cursors = &mut self.cursors[..texts.len()];
        for (cursor, text) in cursors.iter_mut().zip(texts) {
            *cursor = Cursor { index: 0, offset: text.start() as u32 };
        }
        if program.has_branches {
            self.slots.fill([UNSET_OFFSET; BATCH_SIZE]);
        }
        for (index, instruction) in program.instructions.iter().enumerate() {
            // Executes the instruction for each text that has reached it. `$step` gives its next index and offset.
            macro_rules! step_texts {
                (|$row:pat_param, $offset:ident, $text:pat_param| $step:expr) => {
                    for ($row, (cursor, &$text)) in cursors.iter_mut().zip(texts).enumerate() {
                        if cursor.index == index as u32 {
                            let $offset = cursor.offset as usize;
                            let (next_index, next_offset): (usize, usize) = $step.unwrap_or((UNDECIDED as usize, 0));
                            *cursor = Cursor { index: next_index as u32, offset: next_offset as u32 };
                        }
                    }
                };
            }
            match instruction {
                Instruction::Sequence(sequence) => step_texts!(|_, offset, text| {
                    let is_match = sequence.matches_at(input, offset, text.range().end) == Some(true);
                    is_match.then_some((index + 1, offset + sequence.len))
                }),
                Instruction::Run(run) => {
                    let next_sequence = find_first_sequence(program, index + 1);
                    step_texts!(|_, offset, text| {
                        choose_run_end(run, next_sequence, input, offset, text.range().end).map(|end| (index + 1, end))
                    })
                }
                &Instruction::Save(slot) => {
                    let offsets = &mut self.slots[slot][..texts.len()];
                    step_texts!(|row, offset, _text| {
                        offsets[row] = offset as u32;
                        Some((index + 1, offset))
                    })
                }
                &Instruction::Split { preferred, alternative } => {
                    let next_sequence = find_first_sequence(program, preferred);
                    step_texts!(|_, offset, text| {
                        let is_viable = is_viable(next_sequence, input, offset, text.range().end);
                        Some((if is_viable { preferred } else { alternative }, offset))
                    })
                }
                &Instruction::Jump(target) => step_texts!(|_, offset, _text| Some((target, offset))),
                &Instruction::Assert(look) => step_texts!(|_, offset, text| {
                    check_assertion(look, input.text, text.range(), offset).then_some((index + 1, offset))
                }),
                Instruction::Match => {}
            }
        }
    }
}

/// Returns the sequence with which the instructions from `index` on begin, if they do.
fn find_first_sequence(program: &Program, index: usize) -> Option<&Sequence> {
    match program.instructions[index..].iter().find(|instruction| !matches!(instruction, Instruction::Save(_)))? {
        Instruction::Sequence(sequence) => Some(sequence),
        _ => None,
    }
}

/// Returns false if `next_sequence` is known not to match at `offset` of a text that ends at `end`.
#[inline(always)]
fn is_viable<S: Simd>(next_sequence: Option<&Sequence>, input: SimdText<'_, S>, offset: usize, end: usize) -> bool {
    match next_sequence {
        Some(sequence) => sequence.matches_at(input, offset, end) != Some(false),
        None => true,
    }
}

/// Returns the first viable end of `run`, which begins at `start` of a text that ends at `end`.
#[inline(always)]
fn choose_run_end<S: Simd>(
    run: &Run,
    next_sequence: Option<&Sequence>,
    input: SimdText<'_, S>,
    start: usize,
    end: usize,
) -> Option<usize> {
    let min_end = start + run.min_count;
    if run.order == RunOrder::ShortestFirst {
        let mut offset = input.find(&run.follow_bytes, min_end.min(end), end);
        while offset < end && !is_viable(next_sequence, input, offset, end) {
            offset = input.find(&run.follow_bytes, offset + 1, end);
        }
        return (min_end <= offset && find_run_end(run, input, start..offset)? == offset).then_some(offset);
    }
    let mut offset = find_run_end(run, input, start..end)?;
    if run.order == RunOrder::LongestFirst {
        while !is_viable(next_sequence, input, offset, end) {
            offset = input.find_last(&run.follow_bytes, min_end, offset)?;
            if run.splits_character(input.text[offset]) {
                return None;
            }
        }
    }
    (min_end <= offset).then_some(offset)
}
