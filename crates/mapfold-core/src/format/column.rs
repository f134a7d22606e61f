//! Column references in commands, and their resolution against the fields of a file.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::COLUMN_LIMIT;
use crate::message::{format_suggestion, quote_value};
use crate::{Result, fail};

/// A reference to a column in a command.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Column {
    /// By name, or by a path into a nested value: `req.user.id`, `tags[0]`.
    Named(String),
    /// By 0-based index.
    Numbered(usize),
}

impl Column {
    /// Parses a column reference. `3` and `c3` are the third column; any other text is a name.
    pub fn parse(text: &str) -> Result<Column, String> {
        let digits = text.strip_prefix('c').unwrap_or(text);
        match digits.parse() {
            _ if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) => {
                Ok(Column::Named(text.into()))
            }
            Ok(number @ 1..=COLUMN_LIMIT) => Ok(Column::Numbered(number - 1)),
            _ => Err(format!("columns are numbered from 1 to {COLUMN_LIMIT}")),
        }
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Column::Named(name) => write!(f, "column {}", quote_value(name.as_bytes())),
            Column::Numbered(index) => write!(f, "column {}", index + 1),
        }
    }
}

/// A column of an input or output schema.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    /// The data type in a typed input file. It is preserved when the column is copied to a typed output.
    pub storage_type: Option<arrow_schema::DataType>,
    /// Applies to an output column without a `storage_type`.
    pub text_inference: TextInference,
}

/// How `--infer-types` treats the text of an output column. The variants are in order of increasing restriction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TextInference {
    #[default]
    Values,
    /// The texts are keys that compare by bytes, so different texts must not become one value, as `1.1` and `1.10` would.
    Keys,
    /// The text derives from a string column of a typed input.
    Disabled,
}

impl Field {
    pub fn new(name: impl Into<String>) -> Field {
        Field { name: name.into(), storage_type: None, text_inference: TextInference::default() }
    }
}

/// Returns the index of the first field called `name`. Falls back to a match that ignores case and surrounding
/// whitespace.
pub fn find_field(fields: &[Field], name: &str) -> Option<usize> {
    fields.iter().position(|field| field.name == name).or_else(|| {
        let normalized = normalize_name(name);
        // Nearly all names are ASCII, and are compared without allocating.
        let is_match = |field: &Field| match field.name.trim() {
            trimmed if trimmed.is_ascii() => trimmed.eq_ignore_ascii_case(&normalized),
            trimmed => normalize_name(trimmed) == normalized,
        };
        fields.iter().position(is_match)
    })
}

/// Returns the form in which column names are compared if they do not match exactly.
pub(super) fn normalize_name(name: &str) -> String {
    name.trim().to_lowercase()
}

/// Returns the hint for an unknown-column error: the option that would split `name` out of a field, or else the most
/// similar field names.
pub fn format_column_hint(name: &str, fields: &[Field]) -> String {
    let names: Vec<_> = fields.iter().map(|field| field.name.as_str()).collect();
    let is_name = |part: &str| part.trim().to_lowercase() == name.trim().to_lowercase();
    if names.iter().any(|field_name| field_name.starts_with('"') && is_name(field_name.trim_matches('"'))) {
        return "the name is quoted in the header; use --quotes on".into();
    }
    for delimiter in ["，", "；", "、", "｜", "\u{3000}", "::", ",", ";", "|"] {
        if let Some(field_name) = names.iter().find(|field_name| field_name.split(delimiter).any(is_name)) {
            return format!("it is part of {}; split that with -d '{delimiter}'", quote_value(field_name.as_bytes()));
        }
    }
    format_suggestion(name, &names)
}

/// Returns the index of `column` in `fields`, or an error that names `path` and suggests similar names.
pub fn resolve_column(fields: &[Field], column: &Column, path: &str) -> Result<usize> {
    match column {
        Column::Numbered(index) if *index < fields.len() => Ok(*index),
        Column::Numbered(_) => fail!("{path}: there is no {column}; the column count is {}", fields.len()),
        Column::Named(name) => {
            let Some(index) = find_field(fields, name) else {
                fail!("{path}: there is no {column}; {}", format_column_hint(name, fields));
            };
            Ok(index)
        }
    }
}

/// Fails if `column_count` exceeds [`COLUMN_LIMIT`].
pub(super) fn check_column_count(column_count: usize, location: impl fmt::Display) -> Result<()> {
    if column_count > COLUMN_LIMIT {
        fail!("{location}: there are more than {COLUMN_LIMIT} columns, which is the limit");
    }
    Ok(())
}

/// Fails if two `fields` have the same name. `container` names the output structure that requires unique names.
pub(super) fn check_unique_names(fields: &[Field], container: &str) -> Result<()> {
    let mut seen = HashSet::new();
    let Some(field) = fields.iter().find(|field| !seen.insert(&field.name)) else { return Ok(()) };
    let name = quote_value(field.name.as_bytes());
    fail!("two output columns are named {name}, but {container} requires unique names (rename one with `as NAME`)")
}

/// Returns the rejection reason for a row whose `field` is outside the inferred schema, when all columns are requested.
pub(super) fn format_extra_field_error(field: &str) -> String {
    format!(
        "{field} is in none of the first rows, which define the columns, and would be lost; add it with -s '*, NAME'"
    )
}
