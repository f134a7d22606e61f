//! Extracts the format string from what a user pastes: a whole directive, its quoted segments, or the bare string.

use crate::message::quote_value;

/// How a server escapes the values that it logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escaping {
    /// `\xHH`, `\"` and the like.
    Default,
    Json,
    None,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Server {
    Nginx,
    Apache,
}

pub struct FormatString {
    pub text: String,
    /// The server that the directive's keyword names.
    pub server: Option<Server>,
    pub escaping: Escaping,
}

/// An argument of a directive, with its quotes and escapes removed.
struct Word {
    text: String,
    is_quoted: bool,
}

/// Returns the possible readings of `argument`, the most likely first. There is at least one.
///
/// There are two if `argument` has only quoted segments, since `"$a" "$b"` may also be a bare string.
pub fn list_readings(argument: &str) -> Result<Vec<FormatString>, String> {
    let bare_text = unescape_string(argument.trim_end_matches(['\r', '\n']));
    let bare = FormatString { text: bare_text, server: None, escaping: Escaping::Default };
    let words = split_words(argument);
    let first_word = argument.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    let keyword = first_word.and_then(|line| line.split_whitespace().next()).unwrap_or_default().to_lowercase();
    let server = match keyword.as_str() {
        "log_format" => Server::Nginx,
        "logformat" | "customlog" => Server::Apache,
        _ => {
            let segments = words.filter(|words| is_quoted_format(words, argument.trim_end().ends_with(';')));
            return Ok(segments
                .map(|words| join_segments(&words, None))
                .transpose()?
                .into_iter()
                .chain([bare])
                .collect());
        }
    };
    let words = words.ok_or("the argument must be one directive, with its quotes closed")?;
    let arguments = match keyword.as_str() {
        "log_format" => &words[1..],
        "logformat" => words.get(1..2).unwrap_or_default(),
        _ => words.get(2..3).unwrap_or_default(),
    };
    Ok(vec![join_segments(arguments, Some(server))?])
}

fn has_variable(word: &Word) -> bool {
    word.text.contains(['$', '%'])
}

/// Returns true if `words` are quoted segments, after `escape=…` or before an Apache nickname. If `is_terminated`, they
/// ended with nginx's `;`, and may follow the format's name.
fn is_quoted_format(words: &[Word], is_terminated: bool) -> bool {
    let is_parameter = |word: &&Word| !word.is_quoted && (is_terminated || word.text.starts_with("escape="));
    let segments = &words[words.iter().take_while(is_parameter).take_while(|word| !has_variable(word)).count()..];
    match segments {
        [segment, nickname] if !nickname.is_quoted => {
            segment.is_quoted && segment.text.contains(' ') && segment.text.contains('%') && !has_variable(nickname)
        }
        [segment] => segment.is_quoted && segment.text.matches(['$', '%']).count() > 1,
        _ => !segments.is_empty() && segments.iter().all(|segment| segment.is_quoted),
    }
}

/// Concatenates the segments among `words`, and applies an `escape` parameter.
fn join_segments(words: &[Word], server: Option<Server>) -> Result<FormatString, String> {
    let mut format = FormatString { text: String::new(), server, escaping: Escaping::Default };
    for (index, word) in words.iter().enumerate() {
        let is_name = !word.is_quoted && !has_variable(word) && (index == 0 || server.is_none());
        match word.text.strip_prefix("escape=").filter(|_| format.text.is_empty() && !word.is_quoted) {
            Some("default") => {}
            Some("json") => format.escaping = Escaping::Json,
            Some("none") => format.escaping = Escaping::None,
            Some(other) => {
                return Err(format!("escape is {}, not default, json or none", quote_value(other.as_bytes())));
            }
            None if is_name => {}
            None => format.text += &word.text,
        }
    }
    Ok(format)
}

/// Splits one directive into its words, without comments and line continuations. Returns `None` if a quote is not closed
/// or text follows the `;`.
fn split_words(mut text: &str) -> Option<Vec<Word>> {
    let (mut words, mut is_terminated) = (Vec::new(), false);
    loop {
        text = text.trim_start();
        let len = match text.as_bytes() {
            [] => return Some(words),
            [b'#', ..] | [b'\\', b'\r' | b'\n', ..] => text.find('\n').unwrap_or(text.len()),
            _ if is_terminated => return None,
            [b';', ..] => {
                is_terminated = true;
                1
            }
            [quote @ (b'"' | b'\''), rest @ ..] => {
                let mut inner_len = 0;
                while rest.get(inner_len)? != quote {
                    inner_len += 1 + usize::from(rest[inner_len] == b'\\');
                }
                words.push(Word { text: unescape_string(&text[1..=inner_len]), is_quoted: true });
                inner_len + 2
            }
            _ => {
                let len =
                    text.find(|character: char| character.is_whitespace() || character == ';').unwrap_or(text.len());
                words.push(Word { text: unescape_string(&text[..len]), is_quoted: false });
                len
            }
        };
        text = &text[len..];
    }
}

/// Replaces the escapes of a configuration file, and removes line continuations. Any other backslash is kept.
fn unescape_string(text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    let (mut unescaped, mut characters) = (String::new(), text.chars().peekable());
    while let Some(character) = characters.next() {
        match characters.next_if(|&next| character == '\\' && "\"'\\tn\n".contains(next)) {
            Some('\n') => {}
            Some('t') => unescaped.push('\t'),
            Some('n') => unescaped.push('\n'),
            escaped => unescaped.push(escaped.unwrap_or(character)),
        }
    }
    unescaped
}
