//! Line formats whose columns are the capture groups of a regular expression, or the whole line.

use std::sync::Arc;

use super::matcher::{Matcher, ParsedPattern};
use super::{Field, LineFormat, LineParser, ReadProjection, resolve_column};
use crate::block::{Block, Cell};
use crate::message::{escape_for_display, quote_value, warn_once};
use crate::{Result, refuse};

/// The columns are the named groups or, if there are none, the numbered groups. The pattern is unanchored, and a line
/// that does not match is rejected. A group that does not participate in the match is null.
#[derive(Clone)]
pub struct Pattern {
    pattern: ParsedPattern,
    fields: Vec<Field>,
    /// The capture group index of each field.
    groups: Vec<usize>,
    /// True if the pattern ends in a repeated `.` that does not match line breaks.
    may_truncate_records: bool,
}

impl Pattern {
    pub fn new(pattern: &str) -> Result<Pattern> {
        let parsed_pattern = ParsedPattern::new(pattern, "--regex")?;
        let names = parsed_pattern.get_group_names();
        let any_named = names.iter().any(Option::is_some);
        let groups: Vec<_> = (1..names.len()).filter(|&group| names[group].is_some() == any_named).collect();
        if groups.is_empty() {
            let pattern = escape_for_display(pattern.as_bytes());
            refuse!("--regex {pattern} has no groups, so it gives no columns (write each as `(?<name>…)`)");
        }
        let field = |&group: &usize| Field::new(names[group].map_or_else(|| format!("c{group}"), str::to_owned));
        let has_open_end = [".*", ".+"].iter().any(|end| pattern.trim_end_matches(')').ends_with(end));
        let may_truncate_records = has_open_end && !pattern.contains("(?s") && !pattern.contains("(?-s");
        Ok(Pattern {
            fields: groups.iter().map(field).collect(),
            groups,
            pattern: parsed_pattern,
            may_truncate_records,
        })
    }
}

impl LineFormat for Pattern {
    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn uses_null_literal(&self) -> bool {
        true
    }

    fn create_parser(&self, projection: &ReadProjection, path: &str) -> Result<Arc<dyn LineParser>> {
        let groups =
            projection.columns.iter().map(|column| Ok(self.groups[resolve_column(&self.fields, column, path)?]));
        let groups = groups.collect::<Result<Vec<_>>>()?;
        let matcher = self.pattern.create_matcher(&groups);
        Ok(Arc::new(PatternParser {
            matcher,
            column_count: groups.len(),
            may_truncate_records: self.may_truncate_records,
        }))
    }
}

struct PatternParser {
    matcher: Matcher,
    column_count: usize,
    may_truncate_records: bool,
}

impl LineParser for PatternParser {
    fn parse(&self, block: &mut Block, lines: &[Cell]) {
        let (text, columns) = (block.text.padded(), &mut block.columns[..self.column_count]);
        let mismatched_rows = self.matcher.create_searcher().extract_groups(text, lines, columns);
        let ends_at_line_break = |(cell, line): (&Cell, &Cell)| {
            cell.len() > 0 && cell.range().end < line.range().end && text[cell.range().end] == b'\n'
        };
        if self.may_truncate_records && columns.iter().any(|cells| cells.iter().zip(lines).any(ends_at_line_break)) {
            warn_once(
                "regex line break",
                "a group of --regex ends at a line break inside a record; begin the pattern with (?s) to let `.` match line breaks",
            );
        }
        for row in mismatched_rows {
            block.reject_row(row, format_mismatch(block.get_bytes(lines[row])));
        }
    }
}

#[cold]
fn format_mismatch(row: &[u8]) -> String {
    if row.contains(&b'\n') {
        format!(
            "the record {} does not match --regex, in which `.` matches a line break only after (?s)",
            quote_value(row)
        )
    } else {
        format!("the line {} does not match --regex", quote_value(row))
    }
}

/// A format with a single column, `line`.
#[derive(Clone, Copy, Default)]
pub struct Lines;

impl LineFormat for Lines {
    fn fields(&self) -> &[Field] {
        static FIELDS: std::sync::LazyLock<[Field; 1]> = std::sync::LazyLock::new(|| [Field::new("line")]);
        &*FIELDS
    }

    fn create_parser(&self, projection: &ReadProjection, path: &str) -> Result<Arc<dyn LineParser>> {
        projection.columns.iter().try_for_each(|column| resolve_column(self.fields(), column, path).map(|_| ()))?;
        Ok(Arc::new(LineCopier(projection.columns.len())))
    }
}

/// Copies each line into the given number of requested columns.
struct LineCopier(usize);

impl LineParser for LineCopier {
    fn parse(&self, block: &mut Block, lines: &[Cell]) {
        block.columns[..self.0].iter_mut().for_each(|cells| cells.extend_from_slice(lines));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;
    use crate::format::test_support::{mutate_lines, parse_lines};

    #[test]
    fn columns_are_named_groups_or_else_numbered_groups() {
        let named = Pattern::new(r"(took) (?<ms>\d+)ms(?: in (?<part>\w+))?").unwrap();
        let rows = parse_lines(&named, "PART ms", false, &["it took 5ms in 北京", "took 7ms", "idle"]);
        assert_eq!(rows, ["北京|5", "∅|7", "! the line \"idle\" does not match --regex"]);
        let numbered = Pattern::new(r"^(\w+)=(\w*)$").unwrap();
        assert_eq!(parse_lines(&numbered, "2 c1", false, &["a=1", "b="]), ["1|a", "|b"]);
        assert_eq!(parse_lines(&Lines, "line 1", false, &["a b"]), ["a b|a b"]);
    }

    #[test]
    fn invalid_pattern_is_a_usage_error() {
        let error = |pattern| Pattern::new(pattern).err().unwrap();
        assert_eq!(error("(a"), Error::Usage("--regex \"(a\" is not a valid pattern: unclosed group".into()));
        assert!(matches!(error("a"), Error::Usage(message) if message.contains("no groups")));
    }

    #[test]
    fn mutated_lines_match_regex_crate_captures() {
        let pattern = r"(?<a>\d+)ms(?: \((?<b>.*)\))?$";
        let (lines, reference) =
            (mutate_lines(&["took 5ms (db)", "12ms"], "() ms1", 300), regex::Regex::new(pattern).unwrap());
        for (line, row) in lines.iter().zip(parse_lines(&Pattern::new(pattern).unwrap(), "a b", false, &lines)) {
            let expected = reference
                .captures(line)
                .map(|captures| format!("{}|{}", &captures[1], captures.get(2).map_or("∅", |b| b.as_str())));
            assert_eq!(Some(row).filter(|row| !row.starts_with('!')), expected, "{line}");
        }
    }
}
