//! What is known about each variable: the shape of its values, and the columns that it gives.

use std::collections::HashSet;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::extraction::Extraction;
use crate::types::{ParseOptions, time};

/// The syntax of a variable's values, which determines where one ends.
#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    /// Has no spaces.
    Word,
    /// Has no delimiter, unless it ends the line.
    Unknown,
    /// Is chosen by the client, so it may hold any delimiter but a space.
    ClientText,
    /// Is chosen by the client, and usually has spaces.
    Phrase,
    /// Words that are separated by `, ` or ` : `.
    List,
    /// An IP address or a host name. Of a list, the value is the first one, without its port.
    Address,
    Number,
    /// Three digits.
    Status,
    /// A time that usually matches this template, in which `0` is any digit and `?` any byte.
    Time(&'static str),
    /// A time with the same punctuation as this sample.
    FormattedTime(String),
    /// `METHOD target PROTOCOL`.
    Request,
    /// A word, or text in quotes whose own quotes may not be escaped.
    Quoted,
    /// Like `Quoted`, but the line may end before the closing quote.
    TruncatedQuoted,
    /// Like `Quoted`, for text that the client chooses. This many words, which have no quotes, follow it.
    QuotedBeforeWords(usize),
    /// Any number of `{…} ` groups, with their trailing spaces.
    BracedGroups,
}

pub const LOCAL_TIME: Shape = Shape::Time("00/???/0000:00:00:00 ?0000");

type StandardColumns = &'static [(&'static str, Extraction)];

#[derive(Clone)]
pub struct Variable {
    /// The variable as the user wrote it, for messages.
    pub label: String,
    pub name: String,
    pub shape: Shape,
    /// How the column with the variable's own name is computed.
    pub extraction: Extraction,
    /// The columns of the `log` format that the variable gives, unless one of lower `rank` does.
    pub standard_columns: StandardColumns,
    rank: usize,
}

const REQUEST_COLUMNS: StandardColumns = &[
    ("method", Extraction::RequestPart(0)),
    ("path", Extraction::RequestPart(1)),
    ("query", Extraction::RequestPart(2)),
    ("protocol", Extraction::RequestPart(3)),
];

/// The variables that give columns of the `log` format, in order of precedence. [`Extraction::Value`] stands for the
/// variable's own extraction.
const STANDARD_VARIABLES: &[(&str, Shape, StandardColumns)] = &[
    ("remote_addr", Shape::Address, &[("ip", Extraction::Value)]),
    ("realip_remote_addr", Shape::Address, &[("ip", Extraction::Value)]),
    ("proxy_protocol_addr", Shape::Word, &[("ip", Extraction::FirstAddress)]),
    ("http_x_real_ip", Shape::List, &[("ip", Extraction::FirstAddress)]),
    ("http_x_forwarded_for", Shape::List, &[("ip", Extraction::FirstAddress)]),
    ("proxy_add_x_forwarded_for", Shape::List, &[("ip", Extraction::FirstAddress)]),
    ("remote_user", Shape::ClientText, &[("user", Extraction::Value)]),
    ("time_local", LOCAL_TIME, &[("time", Extraction::Value)]),
    ("time_iso8601", Shape::Time("0000-00-00T00:00:00?00:00"), &[("time", Extraction::Value)]),
    ("time_formatted", Shape::Unknown, &[("time", Extraction::Value)]),
    ("msec", Shape::Number, &[("time", Extraction::Value)]),
    ("usec", Shape::Number, &[("time", Extraction::Value)]),
    ("request", Shape::Request, REQUEST_COLUMNS),
    ("request_method", Shape::Word, &[("method", Extraction::Value)]),
    ("request_uri", Shape::ClientText, &[("path", Extraction::TargetPath), ("query", Extraction::TargetQuery)]),
    ("uri", Shape::ClientText, &[("path", Extraction::Value)]),
    ("document_uri", Shape::ClientText, &[("path", Extraction::Value)]),
    ("args", Shape::ClientText, &[("query", Extraction::Value)]),
    ("query_string", Shape::ClientText, &[("query", Extraction::Value)]),
    ("query_suffix", Shape::ClientText, &[("query", Extraction::TargetQuery)]),
    ("server_protocol", Shape::Word, &[("protocol", Extraction::Value)]),
    ("status", Shape::Status, &[("status", Extraction::Value)]),
    ("original_status", Shape::Status, &[("status", Extraction::Value)]),
    ("body_bytes_sent", Shape::Number, &[("bytes", Extraction::Value)]),
    ("bytes_sent", Shape::Number, &[("bytes", Extraction::Value)]),
    ("http_referer", Shape::ClientText, &[("referer", Extraction::Value)]),
    ("http_user_agent", Shape::Phrase, &[("agent", Extraction::Value)]),
];

/// Returns the shape of a variable that is not in [`STANDARD_VARIABLES`].
fn get_shape(name: &str) -> Shape {
    let has_prefix = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    match name {
        "request_time"
        | "request_time_ms"
        | "request_time_us"
        | "first_byte_time_us"
        | "request_length"
        | "bytes_received"
        | "bytes_transferred"
        | "connection"
        | "connection_requests"
        | "connection_time"
        | "keepalive_requests"
        | "pid"
        | "remote_port"
        | "server_port"
        | "gzip_ratio"
        | "session_time" => Shape::Number,
        "upstream_addr"
        | "upstream_status"
        | "upstream_connect_time"
        | "upstream_header_time"
        | "upstream_queue_time"
        | "upstream_response_time"
        | "upstream_response_length"
        | "upstream_bytes_received"
        | "upstream_bytes_sent" => Shape::List,
        "host"
        | "hostname"
        | "http_host"
        | "server_name"
        | "server_addr"
        | "scheme"
        | "request_id"
        | "pipe"
        | "ssl_protocol"
        | "ssl_cipher"
        | "upstream_cache_status"
        | "remote_ident" => Shape::Word,
        "http_cookie"
        | "http_authorization"
        | "http_accept"
        | "http_accept_encoding"
        | "request_body"
        | "content_type"
        | "http_content_type"
        | "sent_http_content_type" => Shape::Phrase,
        _ if has_prefix(&["http_", "cookie_", "arg_"]) => Shape::ClientText,
        _ => Shape::Unknown,
    }
}

impl Variable {
    pub fn from_name(label: String, name: String) -> Variable {
        let rank = STANDARD_VARIABLES.iter().take_while(|(standard_name, ..)| *standard_name != name).count();
        let (shape, standard_columns) = match STANDARD_VARIABLES.get(rank) {
            Some((_, shape, columns)) => (shape.clone(), *columns),
            None => (get_shape(&name), &[][..]),
        };
        Variable { label, name, shape, extraction: Extraction::Value, standard_columns, rank }
    }

    /// Creates a time in the `strftime` `format`. Its values are converted to ISO 8601 if they have a year and could
    /// not be read otherwise.
    pub fn from_time_format(label: String, format: &str) -> Result<Variable, String> {
        const SAMPLE_TIME: DateTime = DateTime::constant(2024, 4, 3, 15, 6, 0, 0);
        let posix_forms = [("%c", "%a %b %e %T %Y"), ("%x", "%m/%d/%y"), ("%X", "%T"), ("%r", "%I:%M:%S %p")];
        let format = posix_forms.iter().fold(format.to_owned(), |format, (short, long)| format.replace(short, long));
        let instant = SAMPLE_TIME.to_zoned_datetime(TimeZone::UTC).map_err(|error| error.to_string())?;
        let sample = jiff::fmt::strtime::format(&format, &instant)
            .map_err(|_| format!("{label} does not hold a valid strftime format"))?;
        let (seconds, parse_options) = (instant.timestamp().as_second(), ParseOptions::default());
        let is_readable = time::coerce(sample.as_bytes(), &parse_options).is_ok_and(|time| time.seconds == seconds);
        let is_convertible = time::parse_formatted(&format, sample.as_bytes(), 1970, &parse_options)
            .is_some_and(|(time, _)| time.seconds == seconds);
        Ok(Variable {
            shape: Shape::FormattedTime(sample.split_whitespace().collect::<Vec<_>>().join(" ")),
            extraction: if is_convertible && !is_readable { Extraction::IsoTime(format) } else { Extraction::Value },
            ..Variable::from_name(label, "time_formatted".into())
        })
    }
}

#[derive(Clone)]
pub struct LogColumn {
    pub name: String,
    pub variable_index: usize,
    pub extraction: Extraction,
}

/// Returns the columns of `variables`, in their order and with distinct names.
pub fn assign_columns(variables: &[&Variable]) -> Vec<LogColumn> {
    let (mut columns, mut names) = (Vec::new(), HashSet::new());
    let mut ranked_variables: Vec<_> = variables.iter().enumerate().collect();
    ranked_variables.sort_by_key(|(_, variable)| variable.rank);
    for (variable_index, variable) in ranked_variables {
        let standard_columns = variable.standard_columns;
        let is_standard =
            !standard_columns.is_empty() && standard_columns.iter().all(|(name, _)| !names.contains(*name));
        for (name, extraction) in standard_columns.iter().filter(|_| is_standard) {
            let extraction = if matches!(extraction, Extraction::Value) { &variable.extraction } else { extraction };
            names.insert((*name).to_owned());
            columns.push(LogColumn { name: (*name).to_owned(), variable_index, extraction: extraction.clone() });
        }
        // `ip` holds only the first address of a list. As in the `log` format, the ident field is not a column.
        if (!is_standard || variable.shape == Shape::List) && variable.name != "remote_ident" {
            let mut numbered_names = (2..).map(|number| format!("{}_{number}", variable.name));
            let mut name = variable.name.clone();
            while !names.insert(name.clone()) {
                name = numbered_names.next().unwrap_or_default();
            }
            columns.push(LogColumn { name, variable_index, extraction: variable.extraction.clone() });
        }
    }
    columns.sort_by_key(|column| column.variable_index);
    columns
}
