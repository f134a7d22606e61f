//! Detects a file's compression and format, and opens the matching reader.

use super::codec::Codec;
use super::jsonl::JsonlFormat;
use super::logfmt::LogfmtFormat;
use super::pattern::{Lines, Pattern};
use super::text::{self, DelimitedInfo, Delimiter, Dialect, Head, ReferencedNames, peek};
use super::{InputFormat, ReadOptions, Reader, arrow, avro, log, orc, parquet, seq, unsupported, xlsx, xml};
use crate::storage::Content;
use crate::types::ParseOptions;
use crate::{Result, fail};

/// The detected format of an input file.
#[derive(Clone, Debug)]
pub enum SourceFormat {
    Delimited(DelimitedInfo),
    Jsonl,
    /// Lines parsed by a regular expression, as an access log or as logfmt.
    Pattern,
    Lines,
    /// Parquet, ORC, Avro, Arrow, a SequenceFile or XML.
    Records,
    Worksheet {
        has_header: bool,
    },
}

impl SourceFormat {
    /// Returns false for a table without a header, whose columns are only numbered.
    pub fn has_column_names(&self) -> bool {
        match self {
            SourceFormat::Delimited(detected) => detected.has_header,
            SourceFormat::Worksheet { has_header } => *has_header,
            _ => true,
        }
    }
}

pub struct OpenedInput {
    pub reader: Box<dyn Reader>,
    pub source_format: SourceFormat,
}

/// Returns the first [`Head::PEEK_SIZE`] decompressed bytes, and the whole decompressed content.
pub fn decompress_content(content: Content, path: &str) -> Result<(Vec<u8>, Content)> {
    let (prefix, content) = peek(content, Head::PEEK_SIZE, path)?;
    match Codec::detect(path, &prefix) {
        Some(codec) => {
            peek(Content::Stream(codec.create_decoder(content.stream_from(0), path)?), Head::PEEK_SIZE, path)
        }
        None => Ok((prefix, content)),
    }
}

/// Opens a reader for `content`. `path` is used only for its extension and in error messages.
pub fn open_input(
    content: Content,
    path: &str,
    options: &ReadOptions,
    names: &ReferencedNames,
    parse_options: &ParseOptions,
) -> Result<OpenedInput> {
    unsupported::check_not_transactional(path)?;
    let (prefix, content) = decompress_content(content, path)?;
    let lowercase_path = path.to_lowercase();
    let extension = Codec::split_extension(&lowercase_path).1.rsplit_once('.').map_or("", |(_, extension)| extension);
    let wrap_record_reader = |reader| Ok(OpenedInput { reader, source_format: SourceFormat::Records });
    let is_format_selected = |format, format_extension| match options.format {
        Some(specified) => specified == format,
        None => extension == format_extension && !prefix.is_empty(),
    };
    let charset = options.get_charset();
    if parquet::is_parquet(&prefix) || is_format_selected(InputFormat::Parquet, "parquet") {
        return wrap_record_reader(parquet::open(content, path, charset)?);
    }
    // Fixed-length records may hold any bytes.
    let magic = if options.record_length.is_none() { &prefix[..] } else { &[] };
    if orc::is_orc(magic, path) || is_format_selected(InputFormat::Orc, "orc") {
        return wrap_record_reader(orc::open(content, path, charset, &options.columns)?);
    }
    if avro::is_avro(magic) || is_format_selected(InputFormat::Avro, "avro") {
        return wrap_record_reader(avro::open(content, path, charset)?);
    }
    if xlsx::is_office_file(magic, extension) || options.format == Some(InputFormat::Xlsx) {
        let reader = xlsx::WorksheetReader::open(content, path, options, names, parse_options)?;
        let source_format = SourceFormat::Worksheet { has_header: reader.has_header() };
        return Ok(OpenedInput { reader: Box::new(reader), source_format });
    }
    if arrow::is_arrow(magic)
        || ["arrow", "arrows", "feather"].into_iter().any(|name| is_format_selected(InputFormat::Arrow, name))
    {
        return wrap_record_reader(arrow::open(content, &prefix, path, charset)?);
    }
    if seq::is_sequence_file(&prefix) || is_format_selected(InputFormat::Seq, "seq") {
        return wrap_record_reader(seq::open(content, path, charset)?);
    }
    if let Some(description) = unsupported::describe_file_type(magic) {
        fail!("{path} is {description}");
    }
    let explicit_format = options.select_text_format()?;
    let (prefix, content) = match options.format {
        Some(InputFormat::Log) => log::skip_leading_nul(prefix, content, path)?,
        _ => (prefix, content),
    };
    let is_delimiter_unspecified =
        matches!(options.delimiter, None | Some(Delimiter::None)) || options.is_delimiter_inherited;
    let should_detect_format = is_delimiter_unspecified && options.record_length.is_none();
    let select_format =
        |text: &[u8]| explicit_format.or_else(|| detect_format(extension, text).filter(|_| should_detect_format));
    let open_xml = |head: Head| {
        let (input, is_decoded) = head.into_stream()?;
        wrap_record_reader(xml::open(input, path, is_decoded)?)
    };
    let mut head = Head::open(content, prefix, path, options)?;
    // The lines of XML may have any length, so they are not sampled. In UTF-16 without a BOM, a NUL follows the `<`.
    let starts_with_tag = |text: &&[u8]| matches!(text, [b'<', 1..=u8::MAX, ..]) && options.regex.is_none();
    if head.get_leading_bytes().filter(starts_with_tag).and_then(select_format) == Some(InputFormat::Xml) {
        return open_xml(head);
    }
    head = head.read_first_lines(options)?;
    if options.has_leading_comments {
        head = text::skip_leading_comments(head, options, names)?;
    }
    if let Some(regex) = &options.regex {
        return Ok(OpenedInput {
            reader: text::open_lines(head, options, |_| Pattern::new(regex))?,
            source_format: SourceFormat::Pattern,
        });
    }
    let leading_text = head.text().trim_ascii_start();
    let is_table = options.is_log_format_assumed
        && matches!(extension, "csv" | "tsv" | "jsonl" | "ndjson" | "json" | "logfmt" | "xml")
        && !log::may_be_log(leading_text);
    let format = if is_table { detect_format(extension, leading_text) } else { select_format(leading_text) };
    let (reader, source_format) = match format {
        Some(InputFormat::Xml) => return open_xml(head),
        Some(InputFormat::Jsonl) => {
            (text::open_lines(head, options, |lines| Ok(JsonlFormat::infer_from_lines(lines)))?, SourceFormat::Jsonl)
        }
        Some(InputFormat::Log) => (log::open(head, options, parse_options)?, SourceFormat::Pattern),
        Some(InputFormat::Logfmt) => {
            (text::open_lines(head, options, |lines| Ok(LogfmtFormat::infer_from_lines(lines)))?, SourceFormat::Pattern)
        }
        Some(InputFormat::Lines) => (text::open_lines(head, options, |_| Ok(Lines))?, SourceFormat::Lines),
        _ => {
            let explicit_dialect =
                format.map(|format| if format == InputFormat::Csv { Dialect::csv() } else { Dialect::tsv() });
            let (reader, info) = text::open_delimited(head, explicit_dialect, options, names, parse_options)?;
            (reader, SourceFormat::Delimited(info))
        }
    };
    Ok(OpenedInput { reader, source_format })
}

/// Detects a non-delimited text format from `extension` or from `prefix`, the first bytes of the text.
fn detect_format(extension: &str, prefix: &[u8]) -> Option<InputFormat> {
    let line = &prefix[..memchr::memchr(b'\n', prefix).unwrap_or(prefix.len())];
    match extension {
        _ if prefix.is_empty() && extension == "xml" => None,
        "jsonl" | "ndjson" | "json" => Some(InputFormat::Jsonl),
        "xml" => Some(InputFormat::Xml),
        "logfmt" => Some(InputFormat::Logfmt),
        "csv" | "tsv" => None,
        _ if prefix.starts_with(b"<?xml") => Some(InputFormat::Xml),
        _ if JsonlFormat::is_object(line) => Some(InputFormat::Jsonl),
        _ => None,
    }
}
