//! Compares each table command with a reference implementation on seeded random tables, across thread counts, split
//! sizes and memory limits.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::shell::Shell;

/// Execution settings. The last two force spilling and a sort-merge join.
const SETTINGS: [&str; 4] = ["-j 1", "-j 3 --split-size 300", "--memory 1M", "--memory 1M --split-size 999"];

#[derive(Clone)]
struct Row {
    key: String,
    day: Option<u32>,
    cents: Option<i64>,
    word: String,
}

fn format_cents(cents: i64) -> String {
    format!("{}{}.{:02}", if cents < 0 { "-" } else { "" }, cents.abs() / 100, cents.abs() % 100)
}

impl Row {
    fn format_non_key_columns(&self) -> String {
        let format_day =
            |day| if self.word.len().is_multiple_of(2) { format!("2024-03-{day:02}") } else { format!("2024/3/{day}") };
        let (day, cents) = (self.day.map(format_day), self.cents.map(format_cents));
        format!("{}\t{}\t{}", day.unwrap_or_default(), cents.unwrap_or_default(), self.word)
    }

    fn format_line(&self) -> String {
        format!("{}\t{}\n", self.key, self.format_non_key_columns())
    }
}

fn generate_table(rng: &mut Rng, row_count: usize, key_count: u32) -> Vec<Row> {
    let generate_row = |_| {
        let id = if rng.u8(..8) == 0 { 1 } else { rng.u32(..key_count) };
        let key = match id % 7 {
            _ if id == 0 => String::new(),
            2 => format!("0{}", id + 1),
            4 => format!("城市{id}"),
            5 => format!("a-long-key-that-shares-its-first-bytes-{id}"),
            6 => format!("-{id}"),
            _ => id.to_string(),
        };
        let day = Some(rng.u32(..29)).filter(|&day| day > 0);
        let cents = (rng.u8(..10) > 0).then(|| rng.i64(-20..60) * 35);
        Row { key, day, cents, word: format!("w{}", rng.u32(..120)) }
    };
    (0..row_count).map(generate_row).collect()
}

/// Returns a sort key that orders null first, then numbers by value, then text.
fn make_sort_key(key: &str) -> (u8, i64, &str) {
    key.parse().map_or((if key.is_empty() { 0 } else { 2 }, 0, key), |number| (1, number, ""))
}

fn group_by_key(rows: &[Row]) -> Vec<Vec<&Row>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    rows.iter().for_each(|row| groups.entry((make_sort_key(&row.key), &row.key)).or_default().push(row));
    groups.into_values().collect()
}

fn format_lines<'a>(rows: impl IntoIterator<Item = &'a Row>) -> String {
    rows.into_iter().map(Row::format_line).collect()
}

#[track_caller]
fn assert_output_matches(shell: &Shell, command: &str, expected: &str) {
    assert_output_matches_with(&SETTINGS, shell, command, expected);
}

#[track_caller]
fn assert_output_matches_with(settings: &[&str], shell: &Shell, command: &str, expected: &str) {
    for setting in settings {
        let actual = shell.capture_stdout(&format!("mapfold {command} --no-header {setting}"));
        let first_mismatch = actual.lines().zip(expected.lines()).find(|(actual, expected)| actual != expected);
        assert!(
            actual == expected,
            "{command} {setting}: {first_mismatch:?}, {} bytes, expected {}",
            actual.len(),
            expected.len()
        );
    }
}

/// Calls `check` for three versions of `in.tsv`: few rows, few keys, and nearly all keys distinct.
fn for_each_table(check: impl Fn(&Shell, &[Row])) {
    for (seed, (rows, key_count)) in [(7, 4), (3000, 30), (5000, 9000)].into_iter().enumerate() {
        let rows = generate_table(&mut Rng::with_seed(seed as u64), rows, key_count);
        check(Shell::new().write("in.tsv", format_lines(&rows)), &rows);
    }
}

#[test]
fn latest_matches_reference() {
    for_each_table(|shell, rows| {
        for limit in [1, 3, 40] {
            let newest = group_by_key(rows).into_iter().flat_map(|mut group| {
                group.sort_by_key(|row| row.day);
                group.into_iter().rev().take(limit)
            });
            assert_output_matches(shell, &format!("latest -g 1 --time 2 -n {limit} in.tsv"), &format_lines(newest));
        }
    });
}

#[test]
fn top_matches_reference() {
    for_each_table(|shell, rows| {
        for (flags, limit, sign) in [("", 1, -1), ("--smallest", 4, 1), ("--with-ties", 2, -1)] {
            let top_rows = group_by_key(rows).into_iter().flat_map(|mut group| {
                group.sort_by_key(|row| row.cents.map_or(i64::MAX, |cents| sign * cents));
                let last = group[limit.min(group.len()) - 1].cents;
                let is_kept =
                    move |(index, row): &(usize, &Row)| *index < limit || flags == "--with-ties" && row.cents == last;
                group.into_iter().enumerate().filter(is_kept).map(|(_, row)| row)
            });
            assert_output_matches(
                shell,
                &format!("top -g 1 --by 3 -n {limit} {flags} in.tsv"),
                &format_lines(top_rows),
            );
        }
    });
}

#[test]
fn group_matches_reference() {
    for_each_table(|shell, rows| {
        let format_aggregates = |group: Vec<&Row>| {
            let mut cents: Vec<_> = group.iter().filter_map(|row| row.cents).collect();
            cents.sort();
            let (count, sum) = (cents.len(), cents.iter().sum::<i64>());
            let numbers = cents.first().map_or("\t".repeat(4), |&minimum| {
                let median = (cents[(count - 1) / 2] + cents[count / 2]) as f64 / 200.0;
                let mean = sum as f64 / (100 * count) as f64;
                format!(
                    "{}\t{}\t{}\t{mean}\t{median}",
                    format_cents(sum),
                    format_cents(minimum),
                    format_cents(cents[count - 1])
                )
            });
            let words: Vec<_> = group.iter().map(|row| row.word.as_str()).collect();
            let distinct = BTreeSet::from_iter(&words).len();
            let first_last_list = [words[0], words[words.len() - 1], &words.join(",")].join("\t");
            format!("{}\t{}\t{count}\t{numbers}\t{distinct}\t{first_last_list}\n", group[0].key, group.len())
        };
        let aggregates = "count(), count(3), sum(3), min(3), max(3), avg(3), median(3), count(distinct 4), first(4), last(4), list(4)";
        let expected: String = group_by_key(rows).into_iter().map(format_aggregates).collect();
        assert_output_matches(shell, &format!("group -g 1 -a '{aggregates}' in.tsv"), &expected);
    });
}

#[test]
fn input_sorted_by_key_matches_reference() {
    let rows = generate_table(&mut Rng::with_seed(3), 90_000, 70_000);
    let ascending: Vec<_> = group_by_key(&rows).concat().into_iter().cloned().collect();
    let descending: Vec<_> = ascending.iter().rev().cloned().collect();
    // The second version has each key again after its group has been flushed.
    for rows in [descending, [&ascending[..], &ascending[..]].concat()] {
        let (shell, groups) = (Shell::new(), group_by_key(&rows));
        shell.write("in.tsv", format_lines(&rows));
        let settings = ["-j 1 --split-size 20000", "-j 3 --split-size 9999"];
        let format_group = |group: &Vec<&Row>| format!("{}\t{}\t{}\n", group[0].key, group.len(), group[0].word);
        let expected: String = groups.iter().map(format_group).collect();
        assert_output_matches_with(&settings, &shell, "group -g 1 -a 'count(), first(4)' in.tsv", &expected);
        let mut counts = BTreeMap::<_, usize>::new();
        rows.iter().for_each(|row| *counts.entry((make_sort_key(&row.key), &row.key, &row.word)).or_default() += 1);
        let expected: String =
            counts.iter().map(|((_, key, word), count)| format!("{key}\t{word}\t{count}\n")).collect();
        assert_output_matches_with(&settings, &shell, "group -g 1,4 -a 'count()' in.tsv", &expected);
    }
}

#[test]
fn equal_long_decimals_are_ranked_by_scale() {
    let values = ["1.0000000000000000700", "1.00000000000000007", "1.000000000000000070"];
    let shell = Shell::new();
    shell.write("in.tsv", (0..900).map(|row| format!("{}\n", values[row % 3])).collect::<String>());
    let command = "group -a 'quantile_disc(c1, 0.2), quantile_disc(c1, 0.5), quantile_disc(c1, 0.8)' in.tsv";
    assert_output_matches(&shell, command, &format!("{}\t{}\t{}\n", values[1], values[2], values[0]));
}

#[test]
fn distinct_matches_reference() {
    for_each_table(|shell, rows| {
        let pairs = BTreeSet::from_iter(rows.iter().map(|row| (&row.word, make_sort_key(&row.key), &row.key)));
        let pairs: String = pairs.into_iter().map(|(word, _, key)| format!("{word}\t{key}\n")).collect();
        assert_output_matches(shell, "distinct -g 4,1 in.tsv", &pairs);
        assert_output_matches(
            shell,
            "distinct -g 1 --rows in.tsv",
            &format_lines(group_by_key(rows).iter().map(|group| group[0])),
        );
        let distinct_rows = BTreeSet::from_iter(rows.iter().map(Row::format_line));
        assert_output_matches(shell, "distinct in.tsv in.tsv", &distinct_rows.into_iter().collect::<String>());
    });
}

#[test]
fn sort_matches_reference() {
    for_each_table(|shell, rows| {
        let mut sorted: Vec<_> = rows.iter().collect();
        sorted.sort_by_key(|row| (make_sort_key(&row.key), Reverse(row.cents)));
        assert_output_matches(shell, "sort -k '1, 3 desc' in.tsv", &format_lines(sorted));
        let mut sorted: Vec<_> = rows.iter().collect();
        sorted.sort_by_key(|row| (row.day, Reverse(&row.word)));
        assert_output_matches(shell, "sort -k '2, 4 desc' in.tsv", &format_lines(sorted));
    });
}

#[test]
fn all_join_types_match_reference() {
    let mut rng = Rng::with_seed(9);
    let mut generate_side = |rows| {
        let mut rows = generate_table(&mut rng, rows, 3000);
        rows.retain(|row| row.key != "1" || row.day == Some(1));
        rows
    };
    let (left, mut right, shell) = (generate_side(2000), generate_side(3000), Shell::new());
    right.iter_mut().for_each(|row| row.word += &"x".repeat(200));
    shell.write("left.tsv", format_lines(&left)).write("right.tsv", format_lines(&right));
    assert!(
        shell
            .capture_stdout("mapfold join left.tsv right.tsv --on 1 --memory 1M --explain")
            .contains("too large for memory")
    );
    let keys_match = |first: &Row, other: &Row| !first.key.is_empty() && first.key == other.key;
    for kind in ["", "--left", "--right", "--full", "--semi", "--anti"] {
        let mut expected = String::new();
        for row in &left {
            let mut matched_rows: Vec<_> =
                right.iter().filter(|other| keys_match(row, other)).map(Row::format_non_key_columns).collect();
            match (kind, matched_rows.is_empty()) {
                ("--semi", false) | ("--anti", true) => expected += &row.format_line(),
                ("--left" | "--full", true) => matched_rows.push("\t\t".into()),
                _ => {}
            }
            for other in matched_rows.iter().filter(|_| kind != "--semi" && kind != "--anti") {
                expected += &format!("{}\t{}\t{other}\n", row.key, row.format_non_key_columns());
            }
        }
        for row in right.iter().filter(|_| kind == "--right" || kind == "--full") {
            if !left.iter().any(|other| keys_match(row, other)) {
                expected += &format!("{}\t\t\t\t{}\n", row.key, row.format_non_key_columns());
            }
        }
        assert_output_matches(&shell, &format!("join left.tsv right.tsv --on 1 {kind}"), &expected);
    }
}

#[test]
fn latest_with_join_matches_reference() {
    let mut rng = Rng::with_seed(10);
    let (visits, shell) = (generate_table(&mut rng, 4000, 2500), Shell::new());
    for users_per_device in [1, 2] {
        let devices =
            group_by_key(&visits).into_iter().map(|group| &group[0].key).filter(|key| !key.is_empty()).skip(5);
        let users: Vec<_> =
            devices.flat_map(|key| vec![key; users_per_device]).map(|key| (key, rng.u32(..400))).collect();
        let mut joined = Vec::new();
        for (index, visit) in visits.iter().enumerate() {
            let matching_users = users.iter().filter(|(key, _)| **key == visit.key);
            joined.extend(matching_users.map(|(_, user)| (*user, Reverse((visit.day, index)), visit.format_line())));
        }
        joined.sort();
        let newest = joined.chunk_by(|first, other| first.0 == other.0).flat_map(|rows| rows.iter().take(3));
        let expected: String = newest.map(|(user, _, line)| line.replace('\n', &format!("\t{user}\n"))).collect();
        let users: String = users.iter().map(|(key, user)| format!("{user}\t{key}\n")).collect();
        shell.write("visits.tsv", format_lines(&visits)).write("users.tsv", users);
        assert_output_matches(&shell, "latest -n 3 -g 5 --time 2 --join users.tsv --on 1=2 visits.tsv", &expected);
    }
}

/// With this many keys, tasks use shared hash tables. The cases: tables with spare capacity, full tables, and sorted
/// keys, for which sharing has no benefit.
#[test]
fn shared_hash_tables_match_reference() {
    let (mut rows, shell) = (generate_table(&mut Rng::with_seed(11), 150_000, 120_000), Shell::new());
    rows.iter_mut().for_each(|row| row.word += &"x".repeat(100));
    for settings in [&["-j 3", "-j 2 --memory 32M"][..], &["--memory 4M"]] {
        let by_key = group_by_key(&rows);
        let newest = by_key.iter().flat_map(|group| {
            let mut group = group.clone();
            group.sort_by_key(|row| row.day);
            group.into_iter().rev().take(2)
        });
        let format_aggregates = |group: &Vec<&Row>| {
            let sum = group.iter().filter_map(|row| row.cents).reduce(|first, other| first + other);
            format!(
                "{}\t{}\t{}\t{}\n",
                group[0].key,
                group.len(),
                sum.map(format_cents).unwrap_or_default(),
                group[0].word
            )
        };
        let (newest, summaries) = (format_lines(newest), by_key.iter().map(format_aggregates).collect::<String>());
        let keys: String = by_key.iter().map(|group| format!("{0}\t{0}\n", group[0].key)).collect();
        shell.write("in.tsv", format_lines(&rows)).write("keys.tsv", keys);
        assert_output_matches_with(settings, &shell, "latest -g 1 --time 2 -n 2 in.tsv", &newest);
        assert_output_matches_with(
            settings,
            &shell,
            "latest -g 5 --time 2 -n 2 --left-join keys.tsv --on 1 -s 1,2,3,4 in.tsv",
            &newest,
        );
        assert_output_matches_with(settings, &shell, "group -g 1 -a 'count(), sum(3), first(4)' in.tsv", &summaries);
        rows.sort_by(|first, other| first.key.cmp(&other.key));
    }
}
