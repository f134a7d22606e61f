//! Compares the batch runner and the backtracker with the `regex` crate on random patterns and texts.

use fastrand::Rng;

use super::*;
use crate::buffer::Buffer;

const ATOMS: [&str; 22] = [
    "a",
    "b",
    " ",
    "ab",
    "中",
    "1",
    r"\n",
    ".",
    "(?s:.)",
    r"\d",
    r"\S",
    r"\s",
    "[^a]",
    "[a-c]",
    "[a1中]",
    "(?i:a)",
    "(?-u:.)",
    r"(?-u:\w)",
    "[^a ]",
    r"(?-u:\xB8)",
    "é",
    "[b-é]",
];
const ASSERTIONS: [&str; 8] = ["^", "$", "(?m:^)", "(?m:$)", "(?mR:$)", r"\b", r"(?-u:\B)", r"\b{end}"];
const QUANTIFIERS: [&str; 14] = ["", "", "", "", "*", "+", "?", "*?", "+?", "??", "{2}", "{1,3}", "{2,}", "{0,2}?"];

fn generate_pattern(rng: &mut Rng, depth: usize) -> String {
    let generate_term = |rng: &mut Rng| {
        let atom = match rng.u8(..12) {
            0 => return rng.choice(ASSERTIONS).unwrap().to_owned(),
            1..4 if depth > 0 => format!("({})", generate_pattern(rng, depth - 1)),
            4 if depth > 0 => format!("({}|{})", generate_pattern(rng, depth - 1), generate_pattern(rng, 0)),
            _ => rng.choice(ATOMS).unwrap().to_owned(),
        };
        atom + rng.choice(QUANTIFIERS).unwrap()
    };
    (0..rng.usize(1..4)).map(|_| generate_term(rng)).collect()
}

fn generate_text(rng: &mut Rng) -> Vec<u8> {
    let mut segments =
        ["a", "a", "b", " ", "1", "ab", "\n", "\r", "A", "中", "é", "٣", "\u{a0}"].map(str::as_bytes).to_vec();
    segments.extend([&[b'b'; 37][..], b"\xB8"]);
    let segment_count = if rng.bool() { 7 } else { segments.len() };
    (0..rng.usize(..10)).flat_map(|_| segments[rng.usize(..segment_count)]).copied().collect()
}

/// Returns the outcome of the program alone, which is `None` if it defers to the general engine.
fn run_program(matcher: &Matcher, text: &Buffer, range: Range<usize>) -> Option<bool> {
    let (program, mut scratch) = (matcher.program.as_ref()?, matcher.scratch_pool.get());
    dispatch!(Level::new(), simd => scratch.backtracker.run(program, SimdText { simd, text: text.padded() }, range))
}

#[test]
fn captures_match_the_regex_crate() {
    let (mut rng, mut decided_count) = (Rng::with_seed(11), 0);
    let pattern_count = std::env::var("MUTANTS").map_or(300, |count| count.parse().unwrap());
    for _ in 0..pattern_count {
        let pattern = format!("({})", generate_pattern(&mut rng, 2));
        let reference = regex::bytes::Regex::new(&pattern).unwrap();
        let groups: Vec<_> = (1..reference.captures_len()).filter(|&group| group == 1 || rng.u8(..4) > 0).collect();
        let matcher = ParsedPattern::new(&pattern, "--regex").unwrap().create_matcher(&groups);
        let (mut buffer, mut columns) = (Buffer::default(), vec![Vec::new(); groups.len()]);
        // The surrounding bytes expose a scan that leaves its range.
        let append_text = |_| {
            let (text, start) = (generate_text(&mut rng), buffer.len() + 2);
            buffer.append(&[b"a1", &text[..], b"a1b"].concat());
            Cell::text(start, text.len())
        };
        let texts: Vec<_> = (0..12).map(append_text).collect();
        let mismatched_rows = matcher.create_searcher().extract_groups(buffer.padded(), &texts, &mut columns);
        for (row, range) in texts.iter().map(|text| text.range()).enumerate() {
            decided_count += usize::from(run_program(&matcher, &buffer, range.clone()).is_some());
            let (text, start) = (&buffer[range.clone()], range.start);
            let to_range = |cell: Cell| (!cell.is_null()).then(|| cell.start() - start..cell.range().end - start);
            let actual = (!mismatched_rows.contains(&row))
                .then(|| columns.iter().map(|cells| to_range(cells[row])).collect::<Vec<_>>());
            assert_eq!(matcher.create_searcher().search(buffer.padded(), range), actual.is_some(), "{pattern}");
            let expected = reference.captures(text).map(|captures| {
                groups.iter().map(|&group| captures.get(group).map(|found| found.range())).collect::<Vec<_>>()
            });
            assert_eq!(actual, expected, "{pattern} on {:?}", bstr::BStr::new(text));
        }
    }
    assert!(decided_count > 8 * pattern_count, "the program decided only {decided_count} searches");
}

#[test]
fn heavy_backtracking_defers_to_the_general_engine() {
    for (pattern, is_match) in [("^(a+)+b", false), ("(.*a){9}b", false), ("^(a|bc)*$", true)] {
        let matcher = ParsedPattern::new(pattern, "--regex").unwrap().create_matcher(&[1]);
        let text = Buffer::from(vec![b'a'; 5000]);
        assert_eq!(run_program(&matcher, &text, 0..5000), None, "{pattern}");
        assert_eq!(matcher.create_searcher().search(text.padded(), 0..5000), is_match, "{pattern}");
    }
}
