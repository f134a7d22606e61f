//! Splits a format string into literals and variables. Apache's directives get the names of nginx's variables.

use super::directive::{FormatString, Server};
use super::variable::Variable;
use crate::message::quote_value;

pub enum Token {
    Literal(String),
    Variable(Variable),
}

/// A token before adjacent variables are merged.
enum Element {
    Literal(String),
    /// `label` is the variable as written, and `name` its nginx name.
    Named {
        label: String,
        name: String,
    },
    /// Apache's `%{format}t`, as a `strftime` format.
    Time {
        label: String,
        format: String,
    },
}

pub fn parse_format(format: &FormatString) -> Result<Vec<Token>, String> {
    let text = format.text.trim_end_matches('\n');
    if text.contains('\n') {
        return Err(
            "the format has a line break, but an entry must be one line; paste the quotes of its segments too".into()
        );
    }
    let has_nginx_variable = text.match_indices('$').any(|(offset, _)| parse_nginx_variable(&text[offset..]).is_some());
    let server = format.server.unwrap_or(if has_nginx_variable { Server::Nginx } else { Server::Apache });
    let (mut elements, mut rest) = (Vec::new(), text);
    while let Some(character) = rest.chars().next() {
        let len = match (server, character) {
            (Server::Nginx, '$') if let Some((name, len)) = parse_nginx_variable(rest) => {
                push_variable(&mut elements, &rest[..len], &name.to_lowercase());
                len
            }
            (Server::Apache, '%') if !rest.starts_with("%%") => parse_apache_directive(rest, &mut elements)?,
            _ => {
                push_literal(&mut elements, character);
                character.len_utf8() + usize::from((server, character) == (Server::Apache, '%'))
            }
        };
        rest = &rest[len..];
    }
    let create_token = |element| match element {
        Element::Literal(text) => Ok(Token::Literal(text)),
        Element::Named { label, name } => Ok(Token::Variable(Variable::from_name(label, name))),
        Element::Time { label, format } => Variable::from_time_format(label, &format).map(Token::Variable),
    };
    elements.into_iter().map(create_token).collect()
}

fn push_literal(elements: &mut Vec<Element>, character: char) {
    match elements.last_mut() {
        Some(Element::Literal(text)) => text.push(character),
        _ => elements.push(Element::Literal(character.into())),
    }
}

/// Appends a variable, merged with the previous one if they are adjacent parts of a request target.
fn push_variable(elements: &mut Vec<Element>, label: &str, name: &str) {
    if let Some(Element::Named { label: previous_label, name: previous_name }) = elements.last() {
        let merged_name = match (previous_name.as_str(), name) {
            ("is_args", "args" | "query_string") => Some("query_suffix"),
            ("uri" | "document_uri", "query_suffix") => Some("request_uri"),
            _ => None,
        };
        if let Some(merged_name) = merged_name {
            let merged_label = format!("{previous_label}{label}");
            elements.pop();
            return push_variable(elements, &merged_label, merged_name);
        }
    }
    elements.push(Element::Named { label: label.to_owned(), name: name.to_owned() });
}

/// Appends a time. If it completes the previous one, as in `%{%F}t %{%T}t.%{msec_frac}t`, they become one.
fn push_time(elements: &mut Vec<Element>, label: &str, format: &str) {
    let has_date = |format: &str| ["%Y", "%y", "%F", "%D", "%x", "%c", "%s"].iter().any(|part| format.contains(part));
    let separator = match elements.last() {
        Some(Element::Literal(text)) if text.len() == 1 && " .,:/-T".contains(text.as_str()) => text.clone(),
        _ => String::new(),
    };
    let previous_len = elements.len() - separator.len();
    match elements[..previous_len].last_mut() {
        Some(Element::Time { label: previous_label, format: previous })
            if !(has_date(previous) && has_date(format)) =>
        {
            previous_label.extend([&separator, label]);
            previous.extend([&separator, format]);
            elements.truncate(previous_len);
        }
        _ => elements.push(Element::Time { label: label.to_owned(), format: format.to_owned() }),
    }
}

/// Parses `$name` or `${name}` at the start of `text`. Returns the name and the length of the variable.
fn parse_nginx_variable(text: &str) -> Option<(&str, usize)> {
    let start = if text.starts_with("${") { 2 } else { 1 };
    let end = start + text[start..].bytes().take_while(|&byte| byte.is_ascii_alphanumeric() || byte == b'_').count();
    (end > start && (start == 1 || text[end..].starts_with('}'))).then(|| (&text[start..end], end + start - 1))
}

/// Parses the directive at the start of `text`, such as `%>s` or `%!200{Referer}i`, and returns its length.
fn parse_apache_directive(text: &str, elements: &mut Vec<Element>) -> Result<usize, String> {
    let is_modifier = |character: char| character.is_ascii_digit() || "!,<>".contains(character);
    let rest = text[1..].trim_start_matches(is_modifier);
    let (parameter, rest) = rest.strip_prefix('{').and_then(|rest| rest.split_once('}')).unwrap_or(("", rest));
    let rest = rest.trim_start_matches(is_modifier);
    let code = rest.get(..if rest.starts_with('^') { 3 } else { 1 }).unwrap_or_default();
    let label = &text[..text.len() - rest.len() + code.len()];
    match (code, parameter.trim_start_matches("begin").trim_start_matches("end").trim_start_matches(':')) {
        ("t", "") => {
            push_literal(elements, '[');
            push_variable(elements, label, "time_local");
            push_literal(elements, ']');
        }
        ("t", "sec") => push_time(elements, label, "%s"),
        ("t", "msec_frac") => push_time(elements, label, "%3f"),
        ("t", "usec_frac") => push_time(elements, label, "%6f"),
        ("t", unit @ ("msec" | "usec")) => push_variable(elements, label, unit),
        ("t", format) => push_time(elements, label, format),
        ("s", _) => push_variable(elements, label, if label.contains('>') { "status" } else { "original_status" }),
        _ => {
            let name = get_apache_name(code, &parameter.to_lowercase().replace('-', "_")).ok_or_else(|| {
                let word = quote_value(text.split(' ').next().unwrap_or(text).as_bytes());
                format!("{word} does not start with a directive of Apache's LogFormat; write %% for a percent sign")
            })?;
            push_variable(elements, label, &name);
        }
    }
    Ok(label.len())
}

/// Returns the variable name for a directive's letter `code` and its normalized `parameter`.
fn get_apache_name(code: &str, parameter: &str) -> Option<String> {
    let (prefix, name) = match (code, parameter) {
        ("a" | "h", "c") => ("", "realip_remote_addr"),
        ("a" | "h", _) => ("", "remote_addr"),
        ("A", _) => ("", "server_addr"),
        ("b" | "B", _) => ("", "body_bytes_sent"),
        ("D", _) | ("T", "us") => ("", "request_time_us"),
        ("T", "ms") => ("", "request_time_ms"),
        ("T", _) => ("", "request_time"),
        ("f", _) => ("", "request_filename"),
        ("H", _) => ("", "server_protocol"),
        ("I", _) => ("", "request_length"),
        ("k", _) => ("", "keepalive_requests"),
        ("l", _) => ("", "remote_ident"),
        ("L", _) => ("", "log_id"),
        ("m", _) => ("", "request_method"),
        ("O", _) => ("", "bytes_sent"),
        ("p", "remote") => ("", "remote_port"),
        ("p", _) => ("", "server_port"),
        ("P", "" | "pid") => ("", "pid"),
        ("P", _) => ("", "thread_id"),
        ("q", _) => ("", "query_suffix"),
        ("r", _) => ("", "request"),
        ("R", _) => ("", "handler"),
        ("S", _) => ("", "bytes_transferred"),
        ("u", _) => ("", "remote_user"),
        ("U", _) => ("", "uri"),
        ("v", _) => ("", "server_name"),
        ("V", _) => ("", "host"),
        ("X", _) => ("", "connection_status"),
        ("^FB", _) => ("", "first_byte_time_us"),
        (_, "") => return None,
        ("i", _) => ("http_", parameter),
        ("o", _) => ("sent_http_", parameter),
        ("C", _) => ("cookie_", parameter),
        ("^ti", _) => ("trailer_", parameter),
        ("^to", _) => ("sent_trailer_", parameter),
        ("e" | "n" | "x" | "c", _) => ("", parameter),
        _ => return None,
    };
    Some(format!("{prefix}{name}"))
}
