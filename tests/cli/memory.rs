//! Peak memory stays within the limit and the result is unchanged, both with one hot key and with all keys distinct.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use crate::shell::Shell;

const LIMIT_MIB: f64 = 8.0;

/// Runs `commands` on an input ten times the size of the memory limit. Each row has a key, a number and a long word.
fn assert_within_memory(generate_key: impl Fn(usize) -> String, commands: &[&str]) {
    let (shell, padding) = (Shell::new(), "x".repeat(2000));
    let rows: String =
        (0..40_000).map(|n| format!("{}\t{}\t{}{padding}\n", generate_key(n), n % 7, n * 7919 % 39_989)).collect();
    shell.write("in.tsv", rows);
    for command in commands {
        let limited_command = format!("mapfold {command} --memory {LIMIT_MIB}M -j 64 --stats");
        let actual = shell.capture_within_memory(
            LIMIT_MIB,
            &format!("head -1 in.tsv | {limited_command}"),
            &format!("{limited_command} in.tsv | cksum"),
        );
        assert_eq!(actual, shell.capture_stdout(&format!("mapfold {command} in.tsv | cksum")), "{command}");
    }
}

#[test]
fn hot_key_stays_within_memory() {
    let commands = ["group -g 1 -a 'count(distinct 3), list(3), list(distinct 3)'", "top -g 1 --by 1 --with-ties"];
    assert_within_memory(|_| "hot".into(), &commands);
}

/// All rows are in one session, which is one partition of a window.
#[test]
fn large_window_partition_stays_within_memory() {
    let sessions = "sessions -g 1 --time 'c2 + 1700000000'";
    let aggregates = "last(left(c3, 300)), count(distinct 2)";
    assert_within_memory(|_| "hot".into(), &[&format!("{sessions} --rows"), &format!("{sessions} -a '{aggregates}'")]);
}

#[test]
fn distinct_keys_stay_within_memory() {
    let commands = ["group -g 1 -a 'last(3)'", "sort -k '2, 1'", "select --join in.tsv --on 1"];
    assert_within_memory(|n| format!("k{n}"), &commands);
}

/// One block of these short rows would create 30 MB of states.
#[test]
fn many_aggregates_stay_within_memory_and_report_the_first_bad_row() {
    let (shell, rows) = (Shell::new(), (0..6000).map(|n| format!("{n}\t{}\n", n % 7)).collect::<String>());
    shell.write("in.tsv", &rows);
    shell.write("bad.tsv", rows.replace("\n4100\t5", "\n4100\tx").replace("\n4300\t2", "\n4300\ty"));
    let aggregates = Vec::from_iter((0..150).map(|n| format!("max(c2 + {n})"))).join(",");
    let command = format!("mapfold group -g 1 -a '{aggregates}' --memory {LIMIT_MIB}M --stats");
    let script = format!("{command} in.tsv | tail -1 | cut -f 1,2,151");
    let actual = shell.capture_within_memory(LIMIT_MIB, &format!("head -1 in.tsv | {command}"), &script);
    assert_eq!(actual, "5999\t0\t149\n");
    let message = shell.capture_stdout(&format!("{command} bad.tsv 2>&1 || true"));
    assert!(message.contains("bad.tsv:4101"), "{message}");
}

/// A merge buffers one record per run, and here each run has only a few records.
#[test]
fn long_rows_stay_within_memory() {
    let (shell, padding) = (Shell::new(), "x".repeat(200_000));
    shell.write("in.tsv", (0..300).map(|n| format!("g\t{}{padding}\n", n * 77 % 293)).collect::<String>());
    for (command, expected_last_line) in
        [("group -g 1 -a 'count(distinct 2)'", "g\t293\n"), ("sort -k 'text(c2)'", "g\t9xxx\n")]
    {
        let limited_command = format!("mapfold {command} --memory {LIMIT_MIB}M --stats");
        let script = format!("{limited_command} in.tsv | tail -1 | cut -c 1-6");
        assert_eq!(
            shell.capture_within_memory(LIMIT_MIB, &format!("printf 'g\\tx\\n' | {limited_command}"), &script),
            expected_last_line
        );
    }
}

/// The keys come from the joined file, so rows are filtered before they are spilled. Their values have many ties.
#[test]
fn spilled_top_rows_of_joined_keys_equal_those_without_a_limit() {
    let (shell, mut rng) = (Shell::new(), fastrand::Rng::with_seed(6));
    let rows: String = (0..150_000).map(|n| format!("{}\t{}\t{n:060}\n", rng.u32(..6000), rng.u32(..50))).collect();
    shell.write("visits.tsv", format!("device\tscore\tpage\n{rows}"));
    shell
        .write("users.tsv", (0..6000).fold("device\tuid\n".to_owned(), |text, n| text + &format!("{n}\tu{}\n", n / 2)));
    for flags in ["-n 1", "-n 4", "-n 4 --with-ties"] {
        let top = format!("mapfold top {flags} -g uid --by score --join users.tsv --on device visits.tsv");
        let expected = shell.capture_stdout(&format!("{top} | cksum"));
        assert_eq!(shell.capture_stdout(&format!("{top} --memory 2M | cksum")), expected, "{flags}");
    }
}

#[test]
fn spilled_distinct_values_are_counted_once() {
    let (shell, rows) = (Shell::new(), (0..90_000u64).map(|n| format!("{}\t{}\n", n % 2, n * 7919 % 30_011)));
    shell.write("in.tsv", rows.collect::<String>());
    for memory in ["1M", "8M", "1G"] {
        let group = format!(
            "mapfold group -a 'count(distinct 2), sum(distinct 2), count(distinct 1)' --memory {memory} in.tsv"
        );
        assert_eq!(shell.capture_stdout(&group), format!("30011\t{}\t2\n", 30_011 * 15_005));
        assert_eq!(
            shell.capture_stdout(&format!("mapfold group -a 'median(distinct 2)' --memory {memory} in.tsv")),
            "15005\n"
        );
    }
}

/// Group `g` has the first `20 * (g + 1)` values, so most values occur in several groups, and repeatedly.
#[test]
fn long_values_shared_by_groups_are_counted_in_each() {
    let shell = Shell::new();
    let format_row = |n: usize| format!("{}\tvalue-{:020}\n", n % 50, n / 50 * 7919 % (20 * (n % 50 + 1)));
    shell.write("in.tsv", (0..100_000).map(format_row).collect::<String>());
    shell.capture_stdout("mapfold select in.tsv -o in.parquet");
    let expected: String = (0..50).map(|group| format!("{group}\t{}\n", 20 * (group + 1))).collect();
    for arguments in ["in.tsv", "in.tsv --memory 1M", "in.parquet", "in.parquet --memory 1M"] {
        let command = format!("mapfold group -g 1 -a 'count(distinct 2)' --to tsv --no-output-header {arguments}");
        assert_eq!(shell.capture_stdout(&command), expected, "{arguments}");
    }
}

#[test]
fn long_lists_are_encoded_correctly_in_all_formats() {
    let items: Vec<_> = (0..30_000).map(|n| format!("项{}", n * 7919 % 20_011)).chain(["a\"b;".into()]).collect();
    let (all_items, distinct) = (items.join(","), [&items[..20_011], &items[30_000..]].concat().join(","));
    let shell = Shell::new();
    shell.write(
        "in.txt",
        format!(
            "a;x\n{}z;y\n",
            items.iter().map(|item| format!("k;\"{}\"\n", item.replace('"', "\"\""))).collect::<String>()
        ),
    );
    let group = |extra_arguments| {
        shell.capture_stdout(&format!(
            "mapfold group -g 1 -a 'list(2) as a, list(distinct 2) as d' --memory 1M in.txt {extra_arguments}"
        ))
    };
    let expected = format!("a\tx\tx\nk\t{all_items}\t{distinct}\nz\ty\ty\n");
    assert!(group("--to tsv") == expected);
    assert!(group("--to tsv --having 'length(a) > 0'") == expected);
    assert!(group("| mapfold select -d ';' --to tsv") == expected);
    assert!(group("--to jsonl | mapfold select --from jsonl --no-output-header") == expected);
    assert!(group("-o out.parquet; mapfold select out.parquet --no-output-header") == expected);
    assert_eq!(group("--to tsv --having 'count() = 1'"), "a\tx\tx\nz\ty\ty\n");
}

/// Each thread has its own heap, and each aggregate allocates arrays in every table.
#[test]
fn many_threads_and_aggregates_stay_within_memory() {
    let (shell, padding) = (Shell::new(), "x".repeat(150));
    let rows: String = (0..500_000u64).map(|n| format!("k{}\t{}\t{padding}\n", n * n % 299_993, n % 1000)).collect();
    shell.write("in.tsv", rows);
    let group =
        "mapfold group -g 1 -a 'sum(2), median(2), count(distinct 2), min(2), last(3)' --memory 80M -j 5 --stats";
    let actual =
        shell.capture_within_memory(80.0, &format!("head -1 in.tsv | {group}"), &format!("{group} in.tsv | wc -l"));
    assert_eq!(actual.trim(), "149997");
}

/// The joined rows fill the shared memory, and then the sort buffer of each thread.
#[test]
fn join_input_beyond_the_shared_memory_stays_within_memory() {
    let (shell, padding) = (Shell::new(), "x".repeat(2000));
    shell.write("in.tsv", (0..50_000).map(|n| format!("k{n}\t{padding}\n")).collect::<String>());
    shell.write("first.tsv", "k0\tx\n");
    let format_join = |path| format!("mapfold select --join {path} --on 1 --memory 64M -j 4 --stats {path} | wc -l");
    let actual = shell.capture_within_memory(64.0, &format_join("first.tsv"), &format_join("in.tsv"));
    assert_eq!(actual.trim(), "50000");
}

#[test]
fn thread_memory_allows_several_threads_while_spilling() {
    let shell = Shell::new();
    shell.write("in.tsv", (0..60_000u64).map(|n| format!("k{}\t{n}\n", n * 7919 % 50_021)).collect::<String>());
    let group = "mapfold group -g 1 -a 'sum(2)' in.tsv";
    let result = shell.run(&format!("{group} -j 4 --memory 1M --thread-memory 128K --split-size 16K --stats"));
    assert!(result.stderr.contains("threads: 4\n") && !result.stderr.contains("spilled: 0 B"), "{}", result.stderr);
    assert!(result.stdout == shell.capture_stdout(group));
}

/// Runs `command` on `input` within the limit, and pipes its output through `filter`.
fn capture_limited(shell: &Shell, command: &str, input: &str, filter: &str) -> String {
    let limited_command = format!("mapfold {command} --memory {LIMIT_MIB}M --stats");
    let baseline = format!("head -1 {input} > first.{input}; {limited_command} first.{input}");
    shell.capture_within_memory(LIMIT_MIB, &baseline, &format!("{limited_command} {input} | {filter}"))
}

#[test]
fn long_weblog_rankings_stay_within_memory() {
    let (shell, padding) = (Shell::new(), "x".repeat(400));
    let format_line = |n| format!("192.0.2.1 - - [01/Mar/2024:09:15:00 +0000] \"GET /p{n}{padding} HTTP/1.1\" 404 5\n");
    shell.write("in.log", (0..20_000).map(format_line).collect::<String>());
    for format in ["json", "html", "summary", "tsv"] {
        let command = format!("weblog --top 19999 --to {format}");
        assert_eq!(capture_limited(&shell, &command, "in.log", "grep -c 'p[0-9]*xxx'"), "39998\n", "{format}");
    }
}

#[test]
fn many_json_keys_stay_within_memory_or_are_refused() {
    let (shell, rows) = (Shell::new(), (0..20_000).map(|n| format!("{{\"key{n}\":1}}\n")).collect::<String>());
    shell.write("in.jsonl", &rows);
    assert!(capture_limited(&shell, "select --to jsonl", "in.jsonl", "cat") == rows);
    shell.assert_fails("mapfold select --to csv --memory 8M in.jsonl", 1, &["20000 columns needs --memory 15M"]);
}

#[test]
fn wide_typed_output_stays_within_memory() {
    let shell = Shell::new();
    let format_row = |row: usize| (0..2000).map(|column| format!("v{row}x{column}")).collect::<Vec<_>>().join(",");
    let rows: String = (0..20).map(|row| format_row(row) + "\n").collect();
    shell.write("in.csv", &rows);
    for format in ["parquet", "arrow"] {
        let (command, filter) = (format!("select -H --to {format}"), "mapfold select --to csv");
        assert!(capture_limited(&shell, &command, "in.csv", filter) == rows, "{format}");
    }
}

#[test]
fn xml_line_may_exceed_the_row_limit() {
    let (shell, row) = (Shell::new(), format!("<row id=\"1\" text=\"{}\"/>", "x".repeat(100_000)));
    shell.write("in.xml", format!("<rows>{}</rows>", row.repeat(700)));
    let group = format!("mapfold group -a 'sum(id)' --no-output-header --memory {LIMIT_MIB}M --stats --from xml");
    let baseline = format!("echo '<rows><row id=\"1\"/></rows>' | {group}");
    assert_eq!(shell.capture_within_memory(LIMIT_MIB, &baseline, &format!("{group} in.xml")), "700\n");
}

#[test]
fn listing_beyond_the_limit_is_refused() {
    let (shell, directory) = (Shell::new(), format!("{}/", "d".repeat(250)).repeat(14));
    (0..4000).for_each(|n| _ = shell.write(&format!("in/{directory}{n}"), ""));
    shell.assert_fails("mapfold select --memory 1M in", 1, &["a listing of 4000 files needs --memory 3M"]);
    assert_eq!(shell.capture_stdout("mapfold group -a 'count()' --no-output-header --memory 3M in"), "0\n");
}

#[test]
fn default_limit_respects_ulimit() {
    let (shell, padding) = (Shell::new(), "x".repeat(2000));
    shell.write("in.tsv", (0..40_000).map(|n| format!("{}\t{padding}\n", n * 7919 % 50_021)).collect::<String>());
    let sort = "mapfold sort -k 1 -j 16 in.tsv | cut -f 1 | cksum";
    let expected = shell.capture_stdout("cut -f 1 in.tsv | sort -n | cksum");
    for limit in ["-v 220000", "-d 70000"] {
        assert_eq!(shell.capture_stdout(&format!("ulimit {limit}; {sort}")), expected, "{limit}");
    }
}

#[test]
fn many_expressions_over_short_rows_stay_within_memory() {
    let shell = Shell::new();
    shell.write("in.csv", format!("a\n{}", "1\n".repeat(70_000)));
    let aggregates: Vec<_> = (1..=30).map(|term| format!("sum(a + {term}), min(a * {term})")).collect();
    let command =
        format!("mapfold group -a '{}' --no-output-header --memory {LIMIT_MIB}M --stats", aggregates.join(","));
    let actual =
        shell.capture_within_memory(LIMIT_MIB, &format!("head -2 in.csv | {command}"), &format!("{command} in.csv"));
    assert!(actual.starts_with("140000,1,210000,2,"), "{actual}");
}

/// Each column chunk is one page, as DuckDB writes it, so the pages of a row group exceed the readers' budget.
#[test]
fn wide_parquet_rows_stay_within_memory() {
    let shell = Shell::new();
    for (name, row_count) in [("first.parquet", 1), ("in.parquet", 250_000)] {
        let generate_column = |column: usize| {
            let values = (0..row_count).map(|row| format!("k{:01$}", row / (column + 1), 6 + 2 * column));
            (format!("t{column}"), Arc::new(StringArray::from_iter_values(values)) as ArrayRef)
        };
        let batch = RecordBatch::try_from_iter((0..10).map(generate_column)).unwrap();
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(false)
            .set_max_row_group_row_count(Some(100_000))
            .set_data_page_row_count_limit(usize::MAX)
            .set_data_page_size_limit(usize::MAX);
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
        writer.write(&batch).unwrap();
        shell.write(name, writer.into_inner().unwrap());
    }
    let top = "mapfold top -n 1 -g t4 --by t0 --memory 32M -j 2 --stats --no-output-header";
    let actual =
        shell.capture_within_memory(32.0, &format!("{top} first.parquet"), &format!("{top} in.parquet | wc -l"));
    assert_eq!(actual.trim(), "50000");
}
