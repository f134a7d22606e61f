//! Compares aggregates with a reference implementation, on values that take each fast path and leave it again, in local
//! tables, shared tables and spilled partitions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use bigdecimal::BigDecimal;
use fastrand::Rng;

use super::{Fixture, create_job, parse_items};
use crate::executor::Settings;
use crate::io::output::Format;
use crate::types::Number;
use crate::types::number::compute_ratio;

const ROW_COUNT: usize = 24_000;
const AGGREGATES: &str = "count(), count(x), sum(x), min(x), max(x), sum(n / 7), last(word), count(distinct word), \
                          count(distinct num(x)), mode(word), string_agg(distinct word, ' '), \
                          string_agg(distinct word, ' ' order by n desc)";

struct Row {
    key: u32,
    decimal: Option<Number>,
    /// Divided by 7, it gives a double.
    integer: i64,
    word: String,
}

/// Each third of the rows has its own mix of scales and magnitudes.
fn generate_row(rng: &mut Rng, index: usize, key_count: u32) -> Row {
    let decimal = match 3 * index / ROW_COUNT {
        0 => Some(Number::Small(rng.i64(0..40) * 50, 2)),
        1 => (rng.u8(..5) > 0).then(|| Number::Small(rng.i64(-30..30) * 10, rng.u32(..4))),
        _ => Some(Number::Small(rng.i64(-9..9) << if rng.u16(..2000) == 0 { 58 } else { 48 }, rng.u32(..2))),
    };
    let integer = rng.i64(-1000..1000) << if index > ROW_COUNT / 2 { rng.u32(30..50) } else { 0 };
    let word = format!("{}{}", "w".repeat(*rng.choice(&[1, 6, 13, 20]).unwrap()), rng.u32(..6000 / key_count + 2));
    Row { key: rng.u32(..key_count), decimal, integer, word }
}

fn format_aggregates(rows: &[&Row]) -> String {
    let decimals: Vec<_> = rows.iter().filter_map(|row| row.decimal.clone()).collect();
    let format = |number: Option<Number>| number.map_or(String::new(), |number| number.to_string());
    let sum = decimals.iter().cloned().reduce(|sum, term| sum.add(&term));
    let min = decimals.iter().cloned().min_by(Number::compare);
    let max = decimals.iter().cloned().min_by(|a, b| b.compare(a));
    let to_double = |row: &&Row| compute_ratio(&Number::Small(row.integer, 0), &Number::Small(7, 0));
    let double_sum: BigDecimal = rows.iter().map(|row| BigDecimal::try_from(to_double(row)).unwrap()).sum();
    let words: BTreeSet<_> = rows.iter().map(|row| &row.word).collect();
    let values: BTreeSet<_> = decimals.iter().map(|number| number.trim_zeros().to_string()).collect();
    let [sum, min, max, double_sum] =
        [sum, min, max, Some(Number::Float(Number::Big(double_sum).to_f64()))].map(format);
    let (row_count, last_word) = (rows.len(), &rows[rows.len() - 1].word);
    let mut word_counts = BTreeMap::new();
    rows.iter().for_each(|row| *word_counts.entry(&row.word).or_insert(0) += 1);
    let mode = word_counts.iter().min_by_key(|(_, count)| Reverse(**count)).unwrap().0;
    let mut sorted_rows = rows.to_vec();
    sorted_rows.sort_by_key(|row| Reverse(row.integer));
    let [first_words, sorted_words] = [rows, &sorted_rows].map(|rows| {
        let mut seen_words = BTreeSet::new();
        Vec::from_iter(rows.iter().map(|row| row.word.as_str()).filter(|&word| seen_words.insert(word))).join(" ")
    });
    format!(
        "{row_count},{},{sum},{min},{max},{double_sum},{last_word},{},{},{mode},{first_words},{sorted_words}",
        decimals.len(),
        words.len(),
        values.len()
    )
}

#[test]
fn aggregates_agree_with_the_reference_for_any_group_count_and_memory() {
    for key_count in [1, 40, 6000] {
        let (fixture, mut rng) = (Fixture::new(), Rng::with_seed(key_count.into()));
        let rows: Vec<_> = (0..ROW_COUNT).map(|index| generate_row(&mut rng, index, key_count)).collect();
        let (mut input, mut groups) = ("high,low,x,n,word\n".to_owned(), BTreeMap::<_, Vec<_>>::new());
        for row @ Row { key, decimal, integer, word } in &rows {
            let decimal = decimal.as_ref().map_or(String::new(), Number::to_string);
            writeln!(input, "{},{},{decimal},{integer},{word}", key / 8, key % 8).unwrap();
            groups.entry(*key).or_default().push(row);
        }
        let format_group =
            |(key, rows): (&u32, &Vec<_>)| format!("{},{},{}", key / 8, key % 8, format_aggregates(rows));
        let expected: Vec<_> = groups.iter().map(format_group).collect();
        let plan = fixture.create_table("input", &input).group(parse_items("high, low"), parse_items(AGGREGATES));
        for memory in [None, Some(2 << 20)] {
            let (threads, thread_memory, split_size) = (Some(3), Some(32 << 10), Some(20_000));
            let job = create_job(Settings { threads, memory, thread_memory, split_size, ..Settings::default() });
            let result = fixture.run_job(&job, &plan, Format::Csv).unwrap();
            result.lines().skip(1).zip(&expected).for_each(|(actual, expected)| assert_eq!(actual, expected));
            assert_eq!(result.lines().count(), 1 + expected.len());
            assert!(memory.is_none() || key_count < 6000 || job.scope().spilled_bytes() > 0);
        }
    }
}
