//! The user's options for reading an input. Most of them describe text.

use serde::{Deserialize, Serialize};

use super::{Delimiter, HeaderRule, TextEncoding};
use crate::choice::{Choice, Choices};
use crate::{Result, refuse};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum InputFormat {
    Tsv,
    Csv,
    Jsonl,
    Parquet,
    Arrow,
    Orc,
    Avro,
    Xlsx,
    Seq,
    Xml,
    Log,
    Logfmt,
    Lines,
}

impl Choices for InputFormat {
    const CHOICES: &'static [Choice<InputFormat>] = &[
        Choice::new(InputFormat::Tsv, &["tsv"]),
        Choice::new(InputFormat::Csv, &["csv"]),
        Choice::new(InputFormat::Jsonl, &["jsonl", "ndjson"]),
        Choice::new(InputFormat::Parquet, &["parquet"]),
        Choice::new(InputFormat::Arrow, &["arrow"]),
        Choice::new(InputFormat::Orc, &["orc"]),
        Choice::new(InputFormat::Avro, &["avro"]),
        Choice::new(InputFormat::Xlsx, &["xlsx"]),
        Choice::new(InputFormat::Seq, &["seq", "mapfile"]),
        Choice::new(InputFormat::Xml, &["xml"]),
        Choice::new(InputFormat::Log, &["log"]),
        Choice::new(InputFormat::Logfmt, &["logfmt"]),
        Choice::new(InputFormat::Lines, &["lines"]),
    ];
}

/// The user's options for one input. Unset options are detected separately for each file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReadOptions {
    pub format: Option<InputFormat>,
    /// `format` is [`InputFormat::Log`] by default, and is ignored for a table or JSON file that has no log entries.
    pub is_log_format_assumed: bool,
    /// A pattern whose capture groups are the columns of each line.
    pub regex: Option<String>,
    /// An nginx `log_format`, an Apache `LogFormat` or the name of a preset. `format` must be [`InputFormat::Log`].
    pub log_format: Option<String>,
    /// A pattern for the lines that start a record. Any other line continues the record before it.
    pub record_start: Option<String>,
    pub record_length: Option<usize>,
    pub delimiter: Option<Delimiter>,
    /// The delimiter was specified for another input, and applies only if this file's first lines contain it.
    pub is_delimiter_inherited: bool,
    pub quotes: Option<bool>,
    /// The escape character of delimited text.
    pub escape: Option<u8>,
    /// The exact number of lines before the header or the first row. If unset, a preamble is detected.
    pub skip_lines: Option<u64>,
    pub header: HeaderRule,
    /// Under [`HeaderRule::ByNames`], row 1 of a `.csv` or `.tsv` file is the header unless it holds numbers or times,
    /// or the command uses column numbers.
    pub prefers_header: bool,
    /// Names for the columns of files with no header.
    pub columns: Vec<String>,
    pub comment: Option<String>,
    /// Whether the lines that start with `#` before the first row are comments.
    pub has_leading_comments: bool,
    pub ragged: bool,
    /// The name or 1-based number of a workbook's sheet.
    pub sheet: Option<String>,
    pub max_fields: Option<usize>,
    pub encoding: Option<TextEncoding>,
    /// The encoding was specified for another input, and is ignored if this file begins with valid non-ASCII UTF-8.
    pub is_encoding_inherited: bool,
    /// Strings equivalent to a line terminator. A line of any length may be split at them into several rows.
    #[serde(skip)]
    pub soft_breaks: &'static [&'static str],
    /// If rows [can add fields](crate::format::Reader::may_add_fields), infer the columns from the first MiB instead of the first
    /// lines.
    pub extended_sampling: bool,
    /// Null literals in addition to `\N`.
    pub null_literals: Vec<String>,
}

impl ReadOptions {
    /// Returns the encoding of the binary columns of a typed format, or `None` if they are passed through.
    pub(crate) fn get_charset(&self) -> Option<&'static encoding_rs::Encoding> {
        if let TextEncoding::Named(encoding) = self.encoding.unwrap_or_default() { Some(encoding) } else { None }
    }

    /// Returns the format of text that the options specify or imply. Fails if they contradict each other.
    pub(in crate::format) fn select_text_format(&self) -> Result<Option<InputFormat>> {
        use InputFormat::{Lines, Log, Logfmt};
        if self.log_format.is_some() && self.format != Some(Log) {
            refuse!("--log-format selects the format; omit --from");
        }
        match self.format {
            _ if self.record_start.is_none() => Ok(self.format),
            None | Some(Lines | Log | Logfmt) => Ok(self.format.or(Some(Lines))),
            Some(_) => refuse!("--record-start applies to --regex, --log-format, --from logfmt and --from lines"),
        }
    }
}
