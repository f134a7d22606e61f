//! Escape sequences in access logs: Apache's `\"`, `\\`, `\n` and similar, and `\xHH` from both Apache and nginx.

use crate::format::escaped::parse_hex;
use crate::format::jsonl::decode_unicode_escape;

/// Unescapes `raw` into `value`, which must be empty. If the result is not UTF-8, only byte escapes of printable ASCII
/// are decoded. A backslash that does not start an escape is preserved.
pub fn unescape_field(raw: &[u8], value: &mut Vec<u8>) {
    unescape_with(raw, value, parse_escape, |_| None);
}

/// Like [`unescape_field`], and also decodes JSON's `\/` and `\uXXXX`.
pub fn unescape_json_field(raw: &[u8], value: &mut Vec<u8>) {
    unescape_with(raw, value, parse_escape, |raw| {
        if raw.starts_with(b"\\/") { Some(('/', 2)) } else { decode_unicode_escape(raw) }
    });
}

/// Like [`unescape_field`] for HAProxy's `#HH`. The escapes of `kept_bytes` are not decoded.
pub fn unescape_haproxy_field(raw: &[u8], kept_bytes: &[u8], value: &mut Vec<u8>) {
    let parse_byte = |raw: &[u8]| {
        let byte = parse_hex(raw.strip_prefix(b"#")?.get(..2)?)? as u8;
        (!kept_bytes.contains(&byte)).then_some((byte, 3))
    };
    unescape_with(raw, value, parse_byte, |_| None);
}

/// `parse_byte` returns the byte and the length of the escape at the start of its argument.
/// `parse_character` returns the character and the length of an additional kind of escape at the start of its argument.
fn unescape_with(
    raw: &[u8],
    value: &mut Vec<u8>,
    parse_byte: impl Fn(&[u8]) -> Option<(u8, usize)>,
    parse_character: impl Fn(&[u8]) -> Option<(char, usize)>,
) {
    for decoded_bytes in [0..=u8::MAX, b' '..=b'~'] {
        let mut rest = raw;
        value.clear();
        while let Some(&first) = rest.first() {
            let len = if first == b'\\'
                && let Some((character, len)) = parse_character(rest)
            {
                value.extend(character.encode_utf8(&mut [0; 4]).bytes());
                len
            } else {
                let (byte, len) =
                    parse_byte(rest).filter(|(byte, _)| decoded_bytes.contains(byte)).unwrap_or((first, 1));
                value.push(byte);
                len
            };
            rest = &rest[len..];
        }
        if str::from_utf8(value).is_ok() {
            return;
        }
    }
}

/// Returns the decoded byte and the length of the escape sequence at the start of `raw`.
fn parse_escape(raw: &[u8]) -> Option<(u8, usize)> {
    let byte = match raw.strip_prefix(b"\\")?.first()? {
        b'x' => return Some((parse_hex(raw.get(2..4)?)? as u8, 4)),
        &literal @ (b'"' | b'\\') => literal,
        b'b' => 0x08,
        b'f' => 0x0c,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'v' => 0x0b,
        _ => return None,
    };
    Some((byte, 2))
}
