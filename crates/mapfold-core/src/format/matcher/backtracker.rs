//! Executes a [`Program`]. The work and the stack are bounded, so a pattern that backtracks heavily is abandoned.

use std::ops::{Range, RangeInclusive};

use fearless_simd::Simd;
use regex_automata::util::look::{Look, LookMatcher};

use super::program::{Instruction, NonAsciiCharacters, Program, Run, RunOrder};
use crate::format::simd_text::SimdText;

/// The offset in the capture slots of a group that did not participate.
pub const UNSET_SLOT: usize = usize::MAX;

const MAX_STACK_LEN: usize = 4096;
/// The cost of one instruction, in scanned bytes.
const INSTRUCTION_COST: usize = 32;
/// The allowed cost for each byte of the text. It is about what the general engine would spend.
const BUDGET_PER_BYTE: usize = 128;

/// What to do after a failure.
#[derive(Clone, Copy)]
enum Frame {
    Resume {
        index: usize,
        offset: usize,
    },
    RestoreSlot {
        slot: usize,
        offset: usize,
    },
    /// Ends the run at instruction `index` at another offset. The untried ones are `start..end`.
    ResizeRun {
        index: usize,
        start: usize,
        end: usize,
    },
}

pub struct Backtracker {
    /// The start and end offset of each capture group.
    pub slots: Vec<usize>,
    stack: Vec<Frame>,
}

impl Backtracker {
    pub fn new(slot_count: usize) -> Backtracker {
        Backtracker { slots: vec![UNSET_SLOT; slot_count], stack: Vec::new() }
    }

    /// Returns whether `program` matches `input[range]`, or `None` if the general engine must decide.
    #[inline(always)]
    pub fn run<S: Simd>(&mut self, program: &Program, input: SimdText<'_, S>, range: Range<usize>) -> Option<bool> {
        let (instructions, budget) = (&program.instructions[..], BUDGET_PER_BYTE * (range.len() + 16));
        let (mut index, mut offset, mut cost) = (0, range.start, 0);
        self.stack.clear();
        if program.has_branches {
            self.slots.fill(UNSET_SLOT);
        }
        loop {
            cost += INSTRUCTION_COST;
            let is_success = match &instructions[index] {
                Instruction::Sequence(sequence) => {
                    let is_match = sequence.matches_at(input, offset, range.end)?;
                    offset += sequence.len;
                    is_match
                }
                Instruction::Run(run) => {
                    let (min_end, max_end) = (offset + run.min_count, find_run_end(run, input, offset..range.end)?);
                    cost += max_end - offset;
                    offset = max_end;
                    if run.order != RunOrder::LongestOnly && min_end < max_end {
                        // The longest run is tried at once, and the shortest through the stack.
                        let is_longest_first = run.order == RunOrder::LongestFirst;
                        let end = max_end + usize::from(!is_longest_first);
                        self.push_frame(Frame::ResizeRun { index, start: min_end, end }, cost <= budget)?;
                        is_longest_first
                    } else {
                        min_end <= max_end
                    }
                }
                &Instruction::Save(slot) => {
                    if program.has_branches {
                        self.stack.push(Frame::RestoreSlot { slot, offset: self.slots[slot] });
                    }
                    self.slots[slot] = offset;
                    true
                }
                &Instruction::Split { preferred, alternative } => {
                    self.push_frame(Frame::Resume { index: alternative, offset }, cost <= budget)?;
                    index = preferred;
                    continue;
                }
                &Instruction::Jump(target) => {
                    index = target;
                    continue;
                }
                &Instruction::Assert(look) => check_assertion(look, input.text, range.clone(), offset),
                Instruction::Match => return Some(true),
            };
            if is_success {
                index += 1;
                continue;
            }
            (index, offset) = loop {
                match self.stack.pop() {
                    None => return Some(false),
                    _ if cost > budget => return None,
                    Some(Frame::Resume { index, offset }) => break (index, offset),
                    Some(Frame::RestoreSlot { slot, offset }) => self.slots[slot] = offset,
                    Some(Frame::ResizeRun { index, start, end }) => {
                        cost += INSTRUCTION_COST;
                        if let Instruction::Run(run) = &instructions[index]
                            && let Some(offset) = self.resize_run(run, input, index, start..end)
                        {
                            break (index + 1, offset);
                        }
                    }
                }
            };
        }
    }

    #[inline(always)]
    fn push_frame(&mut self, frame: Frame, is_within_budget: bool) -> Option<()> {
        (is_within_budget && self.stack.len() < MAX_STACK_LEN).then(|| self.stack.push(frame))
    }

    /// Takes the next of `untried` at which `run`, the instruction at `index`, may end, and pushes a frame for the
    /// others. Returns `None` if there is none or it is inside a character.
    #[inline(always)]
    fn resize_run<S: Simd>(
        &mut self,
        run: &Run,
        input: SimdText<'_, S>,
        index: usize,
        untried: Range<usize>,
    ) -> Option<usize> {
        let (offset, Range { start, end }) = if run.order == RunOrder::LongestFirst {
            let offset = input.find_last(&run.follow_bytes, untried.start, untried.end)?;
            (offset, untried.start..offset)
        } else {
            let offset = input.find(&run.follow_bytes, untried.start, untried.end - 1);
            if offset == untried.end - 1 {
                return Some(offset);
            }
            (offset, offset + 1..untried.end)
        };
        self.stack.push(Frame::ResizeRun { index, start, end });
        (!run.splits_character(input.text[offset])).then_some(offset)
    }
}

/// Returns true if `look` holds at `offset` of the text `padded[range]`.
#[inline(always)]
pub fn check_assertion(look: Look, padded: &[u8], range: Range<usize>, offset: usize) -> bool {
    #[inline(never)]
    fn check_any_assertion(look: Look, text: &[u8], offset: usize) -> bool {
        LookMatcher::new().matches(look, text, offset)
    }
    match look {
        Look::Start => offset == range.start,
        Look::End => offset == range.end,
        _ => check_any_assertion(look, &padded[range.clone()], offset - range.start),
    }
}

/// Returns the end of the longest `run` at the start of `range`, or `None` if multi-byte characters must be counted.
#[inline(always)]
pub fn find_run_end<S: Simd>(run: &Run, input: SimdText<'_, S>, range: Range<usize>) -> Option<usize> {
    let limit = range.end.min(range.start + run.max_count);
    let end = input.find(&run.stop_bytes, range.start, limit);
    if input.text[end] < 0x80 || end == limit {
        return Some(end);
    }
    match &run.characters {
        NonAsciiCharacters::None => Some(end),
        _ if run.min_count > 1 || run.max_count < u32::MAX as usize => None,
        NonAsciiCharacters::All(stop_bytes) => {
            let rest = &input.text[end..input.find(stop_bytes, end, limit)];
            Some(end + simdutf8::compat::from_utf8(rest).map_or_else(|error| error.valid_up_to(), str::len))
        }
        NonAsciiCharacters::Some(ranges) => Some(end + measure_member_prefix(ranges, &input.text[end..limit])),
    }
}

/// Returns the length in bytes of the longest prefix of `text` whose characters are in `ranges`.
#[inline(never)]
fn measure_member_prefix(ranges: &[RangeInclusive<char>], text: &[u8]) -> usize {
    let mut len = 0;
    while let (Some(character), character_len) = bstr::decode_utf8(&text[len..])
        && let Some(range) = ranges.get(ranges.partition_point(|range| *range.end() < character))
        && range.contains(&character)
    {
        len += character_len;
    }
    len
}
