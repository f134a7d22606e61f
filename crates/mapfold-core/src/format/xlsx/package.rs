//! Checks the zip archive of a workbook before it is parsed. The parser holds the shared strings, the styles and each
//! XML token in memory, and stops before the checksum at the end of an entry.

use std::fmt::Display;
use std::io::{BufReader, Read, Seek};
use std::sync::Arc;

use bstr::ByteSlice;
use zip::ZipArchive;

use crate::format::InputMemory;
use crate::format::binary_file::{FileCursor, build_damage_error};
use crate::format::parquet::make_seekable;
use crate::format::unsupported::{COMPOUND_FILE, COMPOUND_FILE_MAGIC, ZIP_MAGIC, has_office_entry};
use crate::message::quote_value;
use crate::storage::{Content, ReadAt};
use crate::{Error, Result, fail};

/// A larger entry may expand at most this many times. Real sheets expand 5 to 50 times, since each cell has a reference.
const MAX_COMPRESSION_RATIO: u64 = 200;
const MAX_UNCHECKED_ENTRY_SIZE: u64 = 16 << 20;
/// The longest text between two tags. A cell has at most 32,767 characters.
const MAX_TOKEN_SIZE: usize = 4 << 20;
/// The memory that a string takes in addition to its XML.
const STRING_OVERHEAD_BYTES: u64 = 32;
/// The memory that each byte of the other entries takes once it is parsed.
const METADATA_EXPANSION: u64 = 4;
const METADATA_ENTRIES: [&str; 4] = ["styles.xml", "workbook.xml", "theme1.xml", ".rels"];

/// Detects an Office Open XML package from `head`, its first bytes, and from its `extension`.
pub fn is_office_file(head: &[u8], extension: &str) -> bool {
    head.starts_with(ZIP_MAGIC)
        && (has_office_entry(head) || matches!(extension, "xlsx" | "xlsm"))
        && !head.contains_str("opendocument.spreadsheet")
}

#[cold]
pub fn build_workbook_error(path: &str, reason: impl Display) -> Error {
    build_damage_error(path, "workbook", reason)
}

/// Returns a local copy of `content` if it is a workbook whose entries are intact and fit in memory.
pub fn open_package(content: Content, path: &str) -> Result<Arc<dyn ReadAt>> {
    let is_remote = matches!(&content, Content::Seekable(file) if file.is_remote());
    let file = make_seekable(if is_remote { Content::Stream(content.stream_from(0)) } else { content }, path)?;
    let mut magic = vec![0; file.size().min(COMPOUND_FILE_MAGIC.len() as u64) as usize];
    file.read_at(0, &mut magic)?;
    if magic == COMPOUND_FILE_MAGIC {
        fail!("{path} is {COMPOUND_FILE}");
    } else if !magic.starts_with(ZIP_MAGIC) {
        fail!("{path}: this is not an .xlsx workbook: it begins with {}", quote_value(&magic));
    }
    let archive = ZipArchive::new(BufReader::new(FileCursor { file: file.clone(), offset: 0 }));
    let mut archive =
        archive.map_err(|_| build_workbook_error(path, "it is truncated, or its zip directory is invalid"))?;
    let (mut memory_bytes, mut has_workbook, mut names) = (0u64, false, Vec::new());
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(|error| build_workbook_error(path, error))?;
        let (name, size) = (entry.name_raw().to_str_lossy().to_lowercase(), entry.size());
        if name.ends_with("workbook.bin") {
            fail!("{path} is a binary .xlsb workbook (save it as .xlsx or CSV)");
        }
        names.push(name.replace('\\', "/"));
        has_workbook |= name.starts_with("xl") || name.ends_with("workbook.xml");
        let has_strings = name.ends_with("sharedstrings.xml");
        let has_metadata = METADATA_ENTRIES.iter().any(|suffix| name.ends_with(suffix));
        if !(has_strings || has_metadata || name.contains("sheet") && name.ends_with(".xml")) {
            continue;
        }
        let subject = format!("{path}: the entry {}", quote_value(name.as_bytes()));
        if size > MAX_UNCHECKED_ENTRY_SIZE.max(entry.compressed_size().saturating_mul(MAX_COMPRESSION_RATIO)) {
            fail!(
                "{subject} expands more than {MAX_COMPRESSION_RATIO} times, to {} MiB, which is over the limit; save the \
                 sheet as CSV",
                size >> 20
            );
        }
        let tags = scan_tags(&mut entry).map_err(|error| build_workbook_error(path, error))?;
        if tags.max_distance > MAX_TOKEN_SIZE {
            fail!("{subject} has a value over the limit of {} MiB; save the sheet as CSV", MAX_TOKEN_SIZE >> 20);
        }
        // A string has at least two tags.
        memory_bytes += u64::from(has_strings) * (size + tags.count / 2 * STRING_OVERHEAD_BYTES / 2);
        memory_bytes += u64::from(has_metadata) * size * METADATA_EXPANSION;
    }
    if !has_workbook {
        fail!("{path} is an office file, but not a workbook (export its table as CSV)");
    }
    let subject = format_args!("{path}: the table of the workbook's strings and styles");
    InputMemory::current().reserve_unit(memory_bytes, subject, "save the sheet as CSV")?;
    for (index, name) in names.iter().enumerate().filter(|(_, name)| name.ends_with(".rels")) {
        let Some((directory, _)) = name.rsplit_once("_rels/") else { continue };
        let target = find_styles_target(&mut archive, index).map_err(|error| build_workbook_error(path, error))?;
        target.map_or(Ok(()), |target| check_styles_part(&target, directory, &names, path))?;
    }
    Ok(file)
}

/// Returns the target of the styles relationship in the entry at `index`, if it has one.
fn find_styles_target(
    archive: &mut ZipArchive<impl Read + Seek>,
    index: usize,
) -> Result<Option<String>, Box<dyn std::error::Error>> {
    const STYLES_TYPE: &str = "/relationships/styles";
    let mut bytes = Vec::new();
    archive.by_index(index)?.read_to_end(&mut bytes)?;
    if !bytes.contains_str(STYLES_TYPE) {
        return Ok(None);
    }
    let text = bytes.to_str_lossy();
    let document = roxmltree::Document::parse(&text)?;
    let mut nodes = document.descendants();
    let relationship = nodes.find(|node| node.attribute("Type").is_some_and(|name| name.ends_with(STYLES_TYPE)));
    Ok(relationship.and_then(|node| node.attribute("Target")).map(str::to_owned))
}

/// Fails unless `target`, the styles part of the workbook in `directory`, is the one among the entry `names` that the
/// parser reads. Without styles it would read dates as numbers. The parser itself reports a missing sheet or string.
fn check_styles_part(target: &str, directory: &str, names: &[String], path: &str) -> Result<()> {
    let quoted_target = quote_value(target.as_bytes());
    if !target.rsplit('/').next().is_some_and(|name| name.eq_ignore_ascii_case("styles.xml")) {
        fail!(
            "{path}: its styles are in {quoted_target}, not styles.xml; open and save it in a spreadsheet application"
        );
    }
    if !names.contains(&format!("{directory}styles.xml")) {
        return Err(build_workbook_error(path, format_args!("its part {quoted_target} is missing")));
    }
    Ok(())
}

#[derive(Default)]
struct TagStatistics {
    count: u64,
    /// The most bytes from the start of one tag to the next.
    max_distance: usize,
}

/// Reads `entry` to its end, which verifies its checksum.
fn scan_tags(entry: &mut dyn Read) -> std::io::Result<TagStatistics> {
    let (mut statistics, mut buffer, mut distance) = (TagStatistics::default(), vec![0; 64 << 10], 0);
    while let len @ 1.. = entry.read(&mut buffer)? {
        let bytes = &buffer[..len];
        statistics.count += memchr::memchr_iter(b'<', bytes).count() as u64;
        distance = memchr::memrchr(b'<', bytes).map_or(distance + len, |index| len - index);
        statistics.max_distance = statistics.max_distance.max(distance);
    }
    Ok(statistics)
}
