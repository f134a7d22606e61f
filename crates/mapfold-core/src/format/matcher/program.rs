//! Compiles a pattern to instructions for the backtracker. Alternatives are tried in the order of their priority, which
//! gives the general engine's leftmost-first captures.

use std::ops::RangeInclusive;

use fearless_simd::prelude::*;
use fearless_simd::u8x32;
use regex_automata::util::look::Look;
use regex_syntax::hir::{self, Class, Hir, HirKind, Repetition};

use super::byte_set::{ByteSet, ByteSetTable};
use crate::format::simd_text::SimdText;

/// Longer programs come from counted repetitions of groups, which the general engine handles better.
const MAX_INSTRUCTIONS: usize = 512;

pub struct Program {
    pub instructions: Vec<Instruction>,
    /// Whether there is a [`Instruction::Split`]. Without one, every match writes every slot.
    pub has_branches: bool,
}

#[repr(u8)]
pub enum Instruction {
    Sequence(Sequence),
    Run(Run),
    /// Stores the offset in this capture slot.
    Save(usize),
    /// Continues at `preferred`, and at `alternative` if that fails.
    Split {
        preferred: usize,
        alternative: usize,
    },
    Jump(usize),
    Assert(Look),
    Match,
}

/// Up to 32 bytes, each in a range.
#[derive(Default)]
pub struct Sequence {
    pub lower_bounds: [u8; 32],
    /// The upper bound minus the lower bound.
    pub range_widths: [u8; 32],
    pub len: usize,
    /// Bit `i` is set if element `i` is a class that also has non-ASCII characters.
    pub unicode_mask: u32,
}

impl Sequence {
    /// Returns whether the sequence matches at `offset` of a text that ends at `end`, or `None` if that depends on a
    /// multi-byte character.
    #[inline(always)]
    pub fn matches_at<S: Simd>(&self, input: SimdText<'_, S>, offset: usize, end: usize) -> Option<bool> {
        let distances = input.load(offset) - u8x32::from_slice(input.simd, &self.lower_bounds);
        let mismatches = distances.simd_gt(u8x32::from_slice(input.simd, &self.range_widths));
        let matched_len = (mismatches.to_bitmask() as u32).trailing_zeros() as usize;
        if matched_len >= self.len {
            return Some(offset + self.len <= end);
        }
        (self.unicode_mask >> matched_len & 1 == 0 || input.text[offset + matched_len].is_ascii()).then_some(false)
    }
}

/// A repetition of one character class.
pub struct Run {
    /// The bytes that end the run, including all non-ASCII bytes unless the class is of bytes and has them all.
    pub stop_bytes: ByteSetTable,
    /// The bytes with which the rest of the pattern may start.
    pub follow_bytes: ByteSetTable,
    pub min_count: usize,
    /// `u32::MAX` if the count is unbounded.
    pub max_count: usize,
    pub order: RunOrder,
    pub characters: NonAsciiCharacters,
    /// The bytes that the run may consume.
    members: ByteSet,
}

/// The order in which the lengths of a run are tried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunOrder {
    /// The rest of the pattern cannot match after a shorter run.
    LongestOnly,
    LongestFirst,
    ShortestFirst,
}

/// The multi-byte characters of a class.
pub enum NonAsciiCharacters {
    None,
    /// All of them. The table holds the ASCII bytes that end the run.
    All(ByteSetTable),
    /// Sorted, disjoint ranges.
    Some(Vec<RangeInclusive<char>>),
}

impl Run {
    /// Returns one occurrence of `class`, or `None` for a class of bytes that has only some of the non-ASCII ones.
    fn from_class(class: &Class) -> Option<Run> {
        let mut members = ByteSet::default();
        let characters = match class {
            Class::Bytes(class) => {
                class
                    .iter()
                    .for_each(|range| members |= ByteSet::from_range(range.start().into()..=range.end().into()));
                let has_all = class.iter().any(|range| range.start() <= 0x80 && range.end() == 0xFF);
                (has_all || !members.has_non_ascii).then_some(NonAsciiCharacters::None)?
            }
            Class::Unicode(class) => {
                class
                    .iter()
                    .for_each(|range| members |= ByteSet::from_range(range.start().into()..=range.end().into()));
                if class.iter().any(|range| range.start() <= '\u{80}' && range.end() == char::MAX) {
                    NonAsciiCharacters::All((!members).into())
                } else if members.has_non_ascii {
                    NonAsciiCharacters::Some(class.iter().map(|range| range.start()..=range.end()).collect())
                } else {
                    NonAsciiCharacters::None
                }
            }
        };
        Some(Run::new(members, characters))
    }

    fn new(members: ByteSet, characters: NonAsciiCharacters) -> Run {
        let has_non_ascii = members.has_non_ascii && matches!(characters, NonAsciiCharacters::None);
        Run {
            stop_bytes: (!ByteSet { has_non_ascii, ..members }).into(),
            follow_bytes: ByteSet::ALL.into(),
            min_count: 1,
            max_count: 1,
            order: RunOrder::LongestOnly,
            characters,
            members,
        }
    }

    fn with_counts(self, min_count: u32, max_count: Option<u32>, is_greedy: bool) -> Run {
        let order = match is_greedy {
            _ if max_count == Some(min_count) => RunOrder::LongestOnly,
            true => RunOrder::LongestFirst,
            false => RunOrder::ShortestFirst,
        };
        Run { min_count: min_count as usize, max_count: max_count.unwrap_or(u32::MAX) as usize, order, ..self }
    }

    /// Returns true if the run would end inside one of its characters if `next_byte` followed it.
    #[inline(always)]
    pub fn splits_character(&self, next_byte: u8) -> bool {
        next_byte & 0xC0 == 0x80 && !matches!(self.characters, NonAsciiCharacters::None)
    }
}

impl Program {
    /// Compiles an unanchored search for `hir` that saves the capture groups `groups`. Returns `None` if the pattern is
    /// too large or has a construct that only the general engine supports.
    pub fn compile(hir: &Hir, groups: &[usize]) -> Option<Program> {
        let mut compiler = Compiler { instructions: Vec::new(), groups, last_jump_target: 0 };
        if !hir.properties().look_set_prefix().contains(hir::Look::Start) {
            compiler.push_run(Run::new(ByteSet::ALL, NonAsciiCharacters::None).with_counts(0, None, false));
        }
        compiler.compile_hir(hir)?;
        let mut instructions = compiler.instructions;
        instructions.push(Instruction::Match);
        for index in 0..instructions.len() - 1 {
            let follow_bytes = compute_first_bytes(&instructions, index + 1);
            if let Instruction::Run(run) = &mut instructions[index] {
                run.follow_bytes = follow_bytes.into();
                if !run.members.intersects(follow_bytes) {
                    run.order = RunOrder::LongestOnly;
                }
            }
        }
        let has_branches = instructions.iter().any(|instruction| matches!(instruction, Instruction::Split { .. }));
        Some(Program { instructions, has_branches })
    }
}

/// Returns a superset of the bytes at which the instructions from index `start` on can match.
fn compute_first_bytes(instructions: &[Instruction], start: usize) -> ByteSet {
    let (mut bytes, mut pending, mut is_visited) = (ByteSet::default(), vec![start], vec![false; instructions.len()]);
    while let Some(index) = pending.pop() {
        if std::mem::replace(&mut is_visited[index], true) {
            continue;
        }
        match &instructions[index] {
            Instruction::Sequence(sequence) => {
                let lower_bound = u32::from(sequence.lower_bounds[0]);
                bytes |= ByteSet::from_range(lower_bound..=lower_bound + u32::from(sequence.range_widths[0]));
                bytes.has_non_ascii |= sequence.unicode_mask & 1 != 0;
            }
            Instruction::Run(run) => {
                bytes |= run.members;
                pending.extend((run.min_count == 0).then_some(index + 1));
            }
            Instruction::Assert(Look::End) => {}
            Instruction::Save(_) | Instruction::Assert(_) => pending.push(index + 1),
            Instruction::Split { preferred, alternative } => pending.extend([preferred, alternative]),
            Instruction::Jump(target) => pending.push(*target),
            Instruction::Match => return ByteSet::ALL,
        }
    }
    bytes
}

struct Compiler<'a> {
    instructions: Vec<Instruction>,
    groups: &'a [usize],
    /// A sequence before this index must not be extended.
    last_jump_target: usize,
}

impl Compiler<'_> {
    fn compile_hir(&mut self, hir: &Hir) -> Option<()> {
        match hir.kind() {
            HirKind::Empty => {}
            HirKind::Literal(literal) => literal.0.iter().for_each(|&byte| self.push_element(byte..=byte, false)),
            HirKind::Class(class) => self.push_run(Run::from_class(class)?),
            HirKind::Look(look) => self.instructions.push(Instruction::Assert(Look::from_repr(look.as_repr())?)),
            HirKind::Repetition(repetition) => self.compile_repetition(repetition)?,
            HirKind::Capture(capture) => {
                let group = Some(capture.index as usize).filter(|group| self.groups.contains(group));
                self.instructions.extend(group.map(|group| Instruction::Save(2 * group)));
                self.compile_hir(&capture.sub)?;
                self.instructions.extend(group.map(|group| Instruction::Save(2 * group + 1)));
            }
            HirKind::Concat(parts) => parts.iter().try_for_each(|part| self.compile_hir(part))?,
            HirKind::Alternation(branches) => self.compile_alternation(branches)?,
        }
        (self.instructions.len() <= MAX_INSTRUCTIONS).then_some(())
    }

    fn compile_alternation(&mut self, branches: &[Hir]) -> Option<()> {
        let (last_branch, other_branches) = branches.split_last()?;
        let mut exit_jumps = Vec::new();
        for branch in other_branches {
            let split_index = self.push_placeholder();
            self.compile_hir(branch)?;
            exit_jumps.push(self.push_placeholder());
            self.patch_split(split_index, true);
        }
        self.compile_hir(last_branch)?;
        let exit = self.create_jump_target();
        exit_jumps.into_iter().for_each(|index| self.instructions[index] = Instruction::Jump(exit));
        Some(())
    }

    fn compile_repetition(&mut self, repetition: &Repetition) -> Option<()> {
        let &Repetition { min, max, greedy, ref sub } = repetition;
        let single_character_run = match sub.kind() {
            HirKind::Class(class) => Some(Run::from_class(class)?),
            HirKind::Literal(literal) if let [byte @ ..0x80] = literal.0[..] => {
                Some(Run::new(ByteSet::from_range(byte.into()..=byte.into()), NonAsciiCharacters::None))
            }
            _ => None,
        };
        if let Some(run) = single_character_run {
            self.push_run(run.with_counts(min, max, greedy));
            return Some(());
        }
        // Engines differ in how they repeat an empty match.
        if sub.properties().minimum_len()? == 0 && max != Some(1) {
            return None;
        }
        (0..min).try_for_each(|_| self.compile_hir(sub))?;
        let mut split_indexes = Vec::new();
        for _ in 0..max.map_or(1, |max| max - min) {
            split_indexes.push(self.push_placeholder());
            self.compile_hir(sub)?;
        }
        if max.is_none() {
            self.instructions.push(Instruction::Jump(split_indexes[0]));
        }
        split_indexes.into_iter().for_each(|index| self.patch_split(index, greedy));
        Some(())
    }

    /// Appends an instruction that will be replaced with a jump or a split, and returns its index.
    fn push_placeholder(&mut self) -> usize {
        self.instructions.push(Instruction::Match);
        self.instructions.len() - 1
    }

    fn create_jump_target(&mut self) -> usize {
        self.last_jump_target = self.instructions.len();
        self.last_jump_target
    }

    /// Makes the instruction at `index` a split between its successor and the next instruction to be appended.
    fn patch_split(&mut self, index: usize, prefers_successor: bool) {
        let (successor, exit) = (index + 1, self.create_jump_target());
        let (preferred, alternative) = if prefers_successor { (successor, exit) } else { (exit, successor) };
        self.instructions[index] = Instruction::Split { preferred, alternative };
    }

    /// Appends `run`, as elements of a sequence if it is short, has a fixed length, and its class is a range.
    fn push_run(&mut self, run: Run) {
        match run.members.to_ascii_range().filter(|_| run.min_count == run.max_count && run.min_count <= 32) {
            Some(range) => (0..run.min_count).for_each(|_| self.push_element(range.clone(), run.members.has_non_ascii)),
            None => self.instructions.push(Instruction::Run(run)),
        }
    }

    fn push_element(&mut self, range: RangeInclusive<u8>, has_non_ascii: bool) {
        match self.instructions[self.last_jump_target..].last_mut() {
            Some(Instruction::Sequence(sequence)) if sequence.len < 32 => {
                sequence.lower_bounds[sequence.len] = *range.start();
                sequence.range_widths[sequence.len] = range.end() - range.start();
                sequence.unicode_mask |= u32::from(has_non_ascii) << sequence.len;
                sequence.len += 1;
            }
            _ => {
                self.instructions.push(Instruction::Sequence(Sequence::default()));
                self.push_element(range, has_non_ascii);
            }
        }
    }
}
