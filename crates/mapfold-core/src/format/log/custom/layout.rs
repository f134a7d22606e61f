//! The sequence of fields in a line: each variable with the delimiter that ends its value.

use super::directive::Escaping;
use super::syntax::Token;
use super::variable::{Shape, Variable};
use crate::buffer::load_u64;
use crate::format::log::time_template::TimeTemplate;

const MAX_VARIABLES: usize = 1000;

pub struct Layout {
    /// The literal before the first variable.
    pub prefix: Vec<u8>,
    /// Not empty.
    pub fields: Vec<LayoutField>,
    pub escaping: Escaping,
    /// Whether any text may precede the word before the first bracketed time, as a syslog header does.
    pub allows_header: bool,
    /// Whether a value normally contains its own delimiter, so that a line must be checked for a second reading.
    pub is_search_required: bool,
}

pub struct LayoutField {
    pub variable: Variable,
    pub delimiter: Delimiter,
    /// The start of `delimiter` that the shortest value cannot contain, such as the `|` of `|key=`.
    pub terminator: Delimiter,
    /// The byte at which the value may end. It is NUL, which no line has, if the value takes the rest of the line.
    pub stop_byte: u8,
    /// Whether the end of the line may replace the delimiter.
    pub may_end_line: bool,
    pub is_last: bool,
    /// Whether the value may contain the delimiter.
    pub is_extensible: bool,
    /// How often the terminator occurs in every value.
    pub inner_terminator_count: usize,
    /// For a [`Shape::Time`], its template.
    pub time_template: TimeTemplate,
}

/// The text that follows a value.
pub struct Delimiter {
    pub bytes: Vec<u8>,
    /// The offset of the next value. It is 0 if `bytes` is the start of that value.
    pub consumed_len: usize,
    /// The first eight of `bytes`, and a mask of them.
    first_word: u64,
    first_word_mask: u64,
}

impl Delimiter {
    fn new(text: &[u8], consumed_len: usize) -> Delimiter {
        let load_prefix = |bytes: &[u8]| load_u64(&[bytes, &[0; 8]].concat(), 0);
        let (first_word, first_word_mask) = (load_prefix(text), load_prefix(&vec![0xFF; text.len()]));
        Delimiter { bytes: text.into(), consumed_len, first_word, first_word_mask }
    }

    /// Returns true if `padded[offset..end]` starts with the delimiter.
    #[inline(always)]
    pub fn matches_at(&self, padded: &[u8], offset: usize, end: usize) -> bool {
        let len = self.bytes.len();
        (offset + len <= end) & (load_u64(padded, offset) & self.first_word_mask == self.first_word)
            && (len <= 8 || padded[offset..offset + len] == self.bytes)
    }

    fn is_spaces(&self) -> bool {
        !self.bytes.is_empty() && self.bytes.iter().all(|&byte| byte == b' ')
    }

    /// Returns the offset of the first character that delimited text would use.
    fn find_separator(&self) -> Option<usize> {
        self.bytes.iter().position(|byte| b"|,;^~".contains(byte) || byte.is_ascii_control())
    }

    /// Returns the start of the delimiter up to a leading separator or, if `is_word`, a leading space; else all of it.
    fn create_terminator(&self, is_word: bool) -> Delimiter {
        let len = match self.find_separator() {
            _ if is_word && self.bytes.starts_with(b" ") => 1,
            Some(offset) if self.bytes[..offset].trim_ascii().is_empty() => offset + 1,
            _ => self.bytes.len(),
        };
        Delimiter::new(&self.bytes[..len], len)
    }
}

impl LayoutField {
    /// `previous_separator` is the separator in the delimiter of the previous field.
    fn new(variable: Variable, delimiter: Delimiter, is_last: bool, previous_separator: Option<u8>) -> LayoutField {
        let takes_rest = matches!(
            variable.shape,
            Shape::Unknown | Shape::ClientText | Shape::Phrase | Shape::Request | Shape::FormattedTime(_)
        );
        let stop_byte = delimiter.bytes.first().copied().or(previous_separator);
        let is_quoted = matches!(delimiter.bytes.first(), Some(b'"' | b'\''));
        let is_extensible = !is_quoted
            && (variable.shape == Shape::Phrase || variable.shape == Shape::ClientText && !delimiter.is_spaces());
        let terminator =
            delimiter.create_terminator(matches!(variable.shape, Shape::Word | Shape::List | Shape::Address));
        let inner_terminator_count = match &variable.shape {
            Shape::FormattedTime(sample) if !delimiter.bytes.is_empty() => {
                memchr::memmem::find_iter(sample.as_bytes(), &terminator.bytes).count()
            }
            _ => 0,
        };
        LayoutField {
            stop_byte: stop_byte.unwrap_or(if takes_rest { 0 } else { b' ' }),
            may_end_line: is_last && delimiter.bytes.is_empty(),
            time_template: TimeTemplate::new(if let Shape::Time(template) = variable.shape { template } else { "" }),
            variable,
            delimiter,
            terminator,
            is_last,
            is_extensible,
            inner_terminator_count,
        }
    }

    fn is_unquoted_phrase(&self) -> bool {
        self.variable.shape == Shape::Phrase && self.delimiter.is_spaces()
    }
}

impl Layout {
    /// Returns a backslash or, if values are not escaped, NUL, which no line has.
    #[inline(always)]
    pub fn get_escape_byte(&self) -> u8 {
        if self.escaping == Escaping::None { 0 } else { b'\\' }
    }

    /// Fails if `tokens` have no variable, or if the end of a value could not be found.
    pub fn new(tokens: Vec<Token>, escaping: Escaping) -> Result<Layout, String> {
        let (mut tokens, mut prefix, mut fields) =
            (tokens.into_iter().peekable(), Vec::new(), Vec::<LayoutField>::new());
        while let Some(token) = tokens.next() {
            let variable = match token {
                Token::Variable(variable) => variable,
                Token::Literal(text) => {
                    prefix = text.into();
                    continue;
                }
            };
            let delimiter = match (tokens.next_if(|token| matches!(token, Token::Literal(_))), tokens.peek()) {
                (Some(Token::Literal(text)), next) => {
                    let text = if next.is_some() { &text } else { text.trim_end() };
                    Delimiter::new(text.as_bytes(), text.len())
                }
                (_, Some(Token::Variable(next))) => find_implied_delimiter(&variable, next)?,
                _ => Delimiter::new(b"", 0),
            };
            let previous_separator =
                fields.last().and_then(|previous| Some(previous.delimiter.bytes[previous.delimiter.find_separator()?]));
            fields.push(LayoutField::new(variable, delimiter, tokens.peek().is_none(), previous_separator));
        }
        if fields.len() > MAX_VARIABLES {
            return Err(format!("the format has more than {MAX_VARIABLES} variables, which is the limit"));
        }
        if fields.is_empty() {
            return Err("the argument has no variable such as $status or %>s, and is not alb, elb, nlb, s3, haproxy, \
                        haproxy-tcp, combined or common; put a format in single quotes, so that the shell keeps its $"
                .into());
        }
        check_phrases(&fields)?;
        let is_search_required = fields.iter().any(LayoutField::is_unquoted_phrase);
        Ok(Layout { prefix, fields, escaping, allows_header: false, is_search_required })
    }
}

/// Returns the delimiter between two adjacent variables, if the shape of one of them gives the boundary.
fn find_implied_delimiter(first: &Variable, second: &Variable) -> Result<Delimiter, String> {
    match (&first.shape, second.name.as_str()) {
        (Shape::BracedGroups, _) => Ok(Delimiter::new(b"", 0)),
        (Shape::Word, "request_uri" | "uri" | "document_uri") => Ok(Delimiter::new(b"/", 0)),
        _ => Err(format!(
            "the format is ambiguous, because nothing separates {} from {}; write one variable for both",
            first.label, second.label
        )),
    }
}

/// Fails if two values may hold spaces, and only spaces and words are between them.
fn check_phrases(fields: &[LayoutField]) -> Result<(), String> {
    for (index, first) in fields.iter().enumerate().filter(|(_, field)| field.is_unquoted_phrase()) {
        let is_word = |field: &&LayoutField| {
            matches!(field.variable.shape, Shape::Word | Shape::Unknown | Shape::ClientText)
                && field.delimiter.is_spaces()
        };
        let next = fields[index + 1..].iter().find(|field| !is_word(field));
        if let Some(second) = next.filter(|next| next.variable.shape == Shape::Phrase || next.stop_byte == 0) {
            return Err(format!(
                "the format is ambiguous, because {} and {} may both hold spaces; quote them in the server's format, \
                 or write one variable for both",
                first.variable.label, second.variable.label
            ));
        }
    }
    Ok(())
}
