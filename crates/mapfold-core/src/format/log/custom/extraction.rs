//! Derives a column from the values of a variable.

use bstr::ByteSlice;
use fearless_simd::{Level, Simd, dispatch};

use crate::block::{Cell, Kind};
use crate::buffer::Buffer;
use crate::format::escaped;
use crate::format::log::client::parse_client;
use crate::format::log::escapes::unescape_haproxy_field;
use crate::format::log::request::split_request;
use crate::format::simd_text::SimdText;
use crate::types::{ParseOptions, time};

#[derive(Clone)]
pub enum Extraction {
    Value,
    /// A number, or null for the `-1` that stands for an unknown one.
    NonNegative,
    /// The first address of a list, without its port. Null if it is no address or host name.
    FirstAddress,
    /// The method, path, query or protocol of a request, by index.
    RequestPart(usize),
    /// The `scheme://host:port` of a request whose target is an absolute URL.
    RequestOrigin,
    /// The path of a request without that origin.
    RelativeRequestPath,
    TargetPath,
    TargetQuery,
    /// A time in this `strptime` format, as ISO 8601. A value that does not match is unchanged.
    IsoTime(String),
    /// An ISO 8601 time in UTC that lacks its `Z`.
    UtcTime,
    /// Whether a number follows a `+`, which is not part of its cell.
    HasPlusSign,
    /// The result of another extraction, with HAProxy's escapes decoded.
    HaproxyText(&'static Extraction),
    /// HAProxy's `{a|b}` groups. Its escapes are decoded, except those that would become separators.
    CapturedHeaders,
}

/// Replaces each of `cells` that is not null with the result of `convert`. A value of `-` is null.
#[inline(always)]
fn convert_values(text: &[u8], cells: &mut [Cell], convert: impl Fn(Cell) -> Cell) {
    for cell in cells {
        let is_null = cell.is_null_or_empty() | (cell.len() == 1) & (text[cell.start()] == b'-');
        *cell = if is_null { Cell::NULL } else { convert(*cell) };
    }
}

#[inline(always)]
fn extract_request_part<S: Simd>(input: SimdText<'_, S>, request: Cell, index: usize) -> Cell {
    // A load balancer logs `- - -` or `- https://host:443- -` for a connection without a request.
    if input.text[request.start()] == b'-'
        && let [b'-', b' ', target @ .., b' ', b'-'] = input.text[request.range()].trim_ascii_end()
    {
        return if index == 1 && target != b"-" { slice_cell(request, 2, 2 + target.len()) } else { Cell::NULL };
    }
    split_request(input, request.start(), request.range().end, escaped::has_escapes(request))[index]
}

/// Returns the length of the `scheme://host:port` at the start of `target`, or 0.
fn measure_origin(target: &[u8]) -> usize {
    let scheme_len = target.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
    let Some(rest) = target[scheme_len..].strip_prefix(b"://") else { return 0 };
    let authority = &rest[..rest.find_byte(b'/').unwrap_or(rest.len())];
    // A path of `-` or `*` directly follows the port.
    let has_path = matches!(authority, [.., b'0'..=b'9', b'-' | b'*']) && authority.contains(&b':');
    scheme_len + 3 + authority.len() - usize::from(has_path)
}

/// Returns the part of `cell` from the offset `start` to the offset `end` in it, or null if that is empty.
#[inline(always)]
fn slice_cell(cell: Cell, start: usize, end: usize) -> Cell {
    let part = escaped::create_cell(cell.start() + start, cell.start() + end, escaped::has_escapes(cell));
    if start == end { Cell::NULL } else { part }
}

impl Extraction {
    /// Converts `cells`, which are spans of `text` that are not yet unescaped.
    pub fn apply(&self, text: &mut Buffer, cells: &mut [Cell]) {
        let padded = text.padded();
        let find_query = |cell: Cell| padded[cell.range()].find_byte(b'?');
        match self {
            Extraction::Value => convert_values(padded, cells, |cell| cell),
            Extraction::NonNegative => {
                convert_values(padded, cells, |cell| if padded[cell.start()] == b'-' { Cell::NULL } else { cell });
            }
            Extraction::FirstAddress => convert_values(padded, cells, |cell| {
                parse_client(padded, cell.range())
                    .map_or(Cell::NULL, |address| Cell::text(address.start, address.len()))
            }),
            &Extraction::RequestPart(index) => dispatch!(Level::new(), simd => {
                let input = SimdText { simd, text: padded };
                convert_values(padded, cells, #[inline(always)] |cell| extract_request_part(input, cell, index));
            }),
            Extraction::RequestOrigin | Extraction::RelativeRequestPath => {
                Extraction::RequestPart(1).apply(text, cells);
                convert_values(text.padded(), cells, |target| {
                    let origin_len = measure_origin(&text[target.range()]);
                    let is_origin = matches!(self, Extraction::RequestOrigin);
                    if is_origin {
                        slice_cell(target, 0, origin_len)
                    } else if text[target.range()][origin_len..] == *b"-" {
                        Cell::NULL
                    } else {
                        slice_cell(target, origin_len, target.len())
                    }
                });
            }
            Extraction::TargetPath => {
                convert_values(padded, cells, |cell| slice_cell(cell, 0, find_query(cell).unwrap_or(cell.len())));
            }
            Extraction::TargetQuery => convert_values(padded, cells, |cell| {
                find_query(cell).map_or(Cell::NULL, |offset| slice_cell(cell, offset + 1, cell.len()))
            }),
            Extraction::IsoTime(format) => rewrite_times(text, cells, |text, cell| {
                let parsed = time::parse_formatted(format, &text[cell.range()], 1970, &ParseOptions::default());
                let (time, has_zone) = parsed?;
                let micros = (time.seconds + i64::from(time.offset)) * 1_000_000 + i64::from(time.nanos / 1000);
                Cell::timestamp(micros, false)?;
                time::write_timestamp(micros, has_zone.then_some(time.offset), text);
                Some(())
            }),
            Extraction::HasPlusSign => {
                convert_values(padded, cells, |cell| Cell::bool(padded[..cell.start()].ends_with(b"+")));
            }
            Extraction::HaproxyText(extraction) => {
                extraction.apply(text, cells);
                unescape_haproxy_cells(text, cells, b"");
            }
            Extraction::CapturedHeaders => {
                Extraction::Value.apply(text, cells);
                unescape_haproxy_cells(text, cells, b"{|}");
            }
            Extraction::UtcTime => rewrite_times(text, cells, |text, cell| {
                cell.is_kind(Kind::Time).then(|| {
                    text.append_within(cell.range());
                    text.push(b'Z');
                })
            }),
        }
    }
}

fn unescape_haproxy_cells(text: &mut Buffer, cells: &mut [Cell], kept_bytes: &[u8]) {
    for cell in cells.iter_mut().filter(|cell| !cell.is_null() && text[cell.range()].contains(&b'#')) {
        *cell = escaped::create_cell(cell.start(), cell.range().end, true);
    }
    escaped::unescape_cells(text, cells, |raw, value| {
        unescape_haproxy_field(raw, kept_bytes, value);
        Some(())
    });
}

/// Replaces each of `cells` with the time that `write_time` appends to `text`, unless that returns `None`.
fn rewrite_times(text: &mut Buffer, cells: &mut [Cell], write_time: impl Fn(&mut Buffer, Cell) -> Option<()>) {
    convert_values(text.padded(), cells, |cell| cell);
    // Consecutive entries often have the same time.
    let (mut previous, mut converted) = (Cell::NULL, Cell::NULL);
    for cell in cells.iter_mut().filter(|cell| !cell.is_null()) {
        if text[cell.range()] != text[previous.range()] {
            let start = text.len();
            previous = *cell;
            converted = write_time(text, *cell).map_or(*cell, |()| Cell::span(Kind::Time, start, text.len() - start));
        }
        *cell = converted;
    }
}
