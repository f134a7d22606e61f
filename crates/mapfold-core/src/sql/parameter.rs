//! The value of a `:name` in a query. It becomes a literal, and is never tokenized as SQL.

use serde::{Deserialize, Serialize};
use sqlparser::tokenizer::Token;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Parameter {
    Null,
    Boolean(bool),
    /// A decimal, with an optional sign and exponent.
    Number(String),
    Text(String),
    /// The text of an interval, such as `1 day 30 minutes`.
    Interval(String),
    /// Values that are separated by commas, as in `id in (:ids)`.
    List(Vec<Parameter>),
}

impl Parameter {
    pub(super) fn to_tokens(&self) -> Vec<Token> {
        match self {
            Parameter::Null => vec![Token::make_keyword("NULL")],
            Parameter::Boolean(value) => vec![Token::make_keyword(if *value { "TRUE" } else { "FALSE" })],
            Parameter::Number(text) => match text.strip_prefix('-') {
                Some(digits) => vec![Token::LParen, Token::Minus, Token::Number(digits.into(), false), Token::RParen],
                None => vec![Token::Number(text.clone(), false)],
            },
            Parameter::Text(text) => vec![Token::SingleQuotedString(text.clone())],
            Parameter::Interval(text) => {
                vec![
                    Token::LParen,
                    Token::make_keyword("INTERVAL"),
                    Token::SingleQuotedString(text.clone()),
                    Token::RParen,
                ]
            }
            Parameter::List(items) => items.iter().map(Parameter::to_tokens).collect::<Vec<_>>().join(&Token::Comma),
        }
    }
}
