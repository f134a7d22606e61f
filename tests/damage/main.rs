//! A truncated or corrupt file in any format yields an error that names the file, with no panic or huge allocation.

mod reading;
#[path = "../cli/shell.rs"]
#[expect(dead_code, reason = "these tests run no script that is expected to fail")]
mod shell;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::path::Path;

use fastrand::Rng;
use shell::{ROOT, Shell};

thread_local!(static LARGEST_ALLOCATION: Cell<usize> = const { Cell::new(0) });

/// An allocator that records the size of each thread's largest allocation.
struct TrackingAllocator;

// SAFETY: every call is forwarded to `System` unchanged, and recording the size does not allocate.
unsafe impl GlobalAlloc for TrackingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST_ALLOCATION.set(LARGEST_ALLOCATION.get().max(layout.size()));
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: TrackingAllocator = TrackingAllocator;

/// Runs the reader checks on `bytes`, and asserts that they neither panic nor make an oversized allocation.
fn check_input(name: &str, bytes: &[u8]) -> Option<Vec<u8>> {
    LARGEST_ALLOCATION.set(0);
    let rows = std::panic::catch_unwind(|| reading::check_readers(name, bytes));
    let rows = rows.unwrap_or_else(|_| panic!("panic while reading {name} with content {}", bytes.escape_ascii()));
    let max_allocation = 2 * mapfold_core::format::ROW_LIMIT;
    assert!(
        LARGEST_ALLOCATION.get() <= max_allocation,
        "allocated {} bytes for {name} with content {}",
        LARGEST_ALLOCATION.get(),
        bytes.escape_ascii()
    );
    rows
}

fn mutate_bytes(original: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..rng.u8(1..4) {
        let offset = rng.usize(..bytes.len());
        let end = bytes.len().min(offset + 4);
        match rng.u8(..6) {
            0 => bytes[offset] ^= 1 << rng.u8(..8),
            1 => bytes[offset] = rng.u8(..),
            2 => bytes[offset..end].copy_from_slice(&[0x7F, 0xFF, 0xFF, 0xF0][..end - offset]),
            3 => drop(bytes.splice(offset..offset + 1, [0xFE, 0xFF, 0xFF, 0xFF, 0x07])),
            4 => drop(bytes.remove(offset)),
            _ => bytes.insert(offset, *rng.choice(original).unwrap()),
        }
    }
    bytes
}

/// The expected result of reading a truncated file.
#[derive(PartialEq)]
enum Truncation {
    /// The format has an end marker, so truncation is always detected.
    Detected,
    /// Truncation at a record boundary is undetected, but no partial record is returned.
    RecordAligned,
    /// Truncation is undetected, and the last line may be incomplete.
    Undetected,
}

/// Creates each of `names` with `script`, and reads mutated and truncated copies. `$MUTANTS` sets the iteration count.
fn check_corrupted_copies(script: &str, names: &[&str], truncation: Truncation) {
    let (shell, mut rng) = (Shell::new(), Rng::with_seed(6));
    let iteration_count = std::env::var("MUTANTS").map_or(60, |iteration_count| iteration_count.parse().unwrap());
    shell.capture_stdout(&format!("for name in {}; do {script}; done", names.join(" ")));
    for name in names {
        let original = std::fs::read(shell.path(name)).unwrap();
        let original_rows = check_input(name, &original).filter(|rows| !rows.is_empty()).expect(name);
        for _ in 0..iteration_count {
            check_input(name, &mutate_bytes(&original, &mut rng));
            // Keep the magic bytes: without them the file would be read as text.
            let len = rng.usize(10..original.len() - 1);
            let rows = check_input(name, &original[..len]).filter(|_| truncation != Truncation::Undetected);
            assert!(
                rows.is_none_or(|rows| truncation == Truncation::RecordAligned && original_rows.starts_with(&rows)),
                "{name} at {len}"
            );
        }
    }
}

const CONVERT_SCRIPT: &str = "mapfold select -s 'num(quantity), product' samples/orders.csv -o $name";

#[test]
fn corrupt_compressed_text_is_handled() {
    let names = ["t.gz", "t.bz2", "t.zst", "t.xz", "t.deflate", "t.snappy", "t.lz4"];
    check_corrupted_copies(&format!("{CONVERT_SCRIPT} --no-output-header"), &names, Truncation::Detected);
}

#[test]
fn corrupt_sequence_files_are_handled() {
    let names = ["deflate.seq", "gzip.seq", "bzip2.seq", "zstd.seq", "snappy.seq", "lz4.seq"];
    check_corrupted_copies(CONVERT_SCRIPT, &["plain.seq"], Truncation::RecordAligned);
    check_corrupted_copies(&format!("{CONVERT_SCRIPT} --compress ${{name%.*}}"), &names, Truncation::RecordAligned);
    check_corrupted_copies(
        &format!("{CONVERT_SCRIPT} --compress ${{name%.*}} --record-compression"),
        &names[3..],
        Truncation::RecordAligned,
    );
    check_corrupted_copies("mapfold pack samples/ -o $name", &["packed.seq"], Truncation::RecordAligned);
}

#[test]
fn corrupt_parquet_is_handled() {
    let names = ["snappy.parquet", "gzip.parquet", "zstd.parquet", "lz4.parquet"];
    check_corrupted_copies(&format!("{CONVERT_SCRIPT} --compress ${{name%.*}}"), &names, Truncation::Detected);
    check_corrupted_copies(&format!("cp '{ROOT}'/tests/data/$name ."), &["duckdb.parquet"], Truncation::Detected);
    check_corrupted_copies(
        &format!("cp '{ROOT}'/tests/data/seeds/$name ."),
        &["delta.parquet", "prefixes.parquet", "brotli.parquet"],
        Truncation::Detected,
    );
}

#[test]
fn corrupt_orc_is_handled() {
    let names = ["snappy.orc", "zlib.orc", "zstd.orc", "lz4.orc"];
    check_corrupted_copies(&format!("{CONVERT_SCRIPT} --compress ${{name%.*}}"), &names, Truncation::Detected);
    let names = ["types.orc", "runs-0.11.orc", "runs-0.12.orc", "indexed-uncompressed.orc"];
    check_corrupted_copies(&format!("cp '{ROOT}'/tests/data/seeds/$name ."), &names, Truncation::Detected);
}

#[test]
fn corrupt_avro_is_handled() {
    let names = ["types.avro", "deflate.avro", "snappy.avro", "zstandard.avro", "bzip2.avro", "xz.avro"];
    check_corrupted_copies(&format!("cp '{ROOT}'/tests/data/seeds/$name ."), &names, Truncation::RecordAligned);
}

#[test]
fn corrupt_workbooks_are_handled() {
    check_corrupted_copies(CONVERT_SCRIPT, &["t.xlsx"], Truncation::Detected);
    check_corrupted_copies(&format!("cp '{ROOT}'/tests/data/seeds/$name ."), &["sheets.xlsx"], Truncation::Detected);
}

#[test]
fn corrupt_text_is_handled() {
    let copy_script = format!("cp '{ROOT}'/tests/data/seeds/$name .");
    check_corrupted_copies(&copy_script, &["rows.xml"], Truncation::Detected);
    check_corrupted_copies(&copy_script, &["rows.jsonl", "rows.fixed"], Truncation::RecordAligned);
    check_corrupted_copies(&copy_script, &["rows.escaped", "padded.csv", "directives.tsv"], Truncation::Undetected);
    check_corrupted_copies(&copy_script, &["rows.csv", "utf16.tsv", "rows.log", "rows.regex"], Truncation::Undetected);
    check_corrupted_copies(
        &copy_script,
        &["rows.nginx", "rows.alb", "rows.haproxy", "rows.logfmt", "rows.records"],
        Truncation::Undetected,
    );
}

/// The seed directory holds the fuzzer's initial corpus and the failing inputs that it has found.
#[test]
fn fuzz_corpus_passes_reader_checks() {
    let files: Vec<_> = std::fs::read_dir(Path::new(ROOT).join("tests/data/seeds")).unwrap().flatten().collect();
    assert!(!files.is_empty());
    for file in files {
        check_input(file.file_name().to_str().unwrap(), &std::fs::read(file.path()).unwrap());
    }
}

#[test]
fn corrupt_expressions_are_handled() {
    let (seeds, mut rng) =
        (std::fs::read(Path::new(ROOT).join("tests/data/seeds/functions.expression")).unwrap(), Rng::with_seed(7));
    let iteration_count = std::env::var("MUTANTS").map_or(20, |iteration_count| iteration_count.parse().unwrap());
    for line in seeds.trim_ascii().split(|&byte| byte == b'\n') {
        mapfold_core::expr::parse_list(str::from_utf8(line).unwrap()).unwrap();
        (0..iteration_count).for_each(|_| _ = check_input("in.expression", &mutate_bytes(line, &mut rng)));
    }
}
