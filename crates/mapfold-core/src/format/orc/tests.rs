use super::times::{TimeConventions, TimestampConverter, encode_timestamp, split_decoded_value};
use super::*;
use crate::format::memory::enter_limited_scope;
use crate::format::typed::TypedOptions;
use crate::format::typed::test_support::*;

#[test]
fn integers_of_every_width_and_shape_and_booleans_read_back() {
    let (mut rng, mut values) = (fastrand::Rng::with_seed(1), vec![i64::MIN, i64::MAX, i64::MIN, 0]);
    for shift in 0..64 {
        let (start, step) = (rng.i64(..), rng.i64(..) >> shift);
        values.extend((0..rng.i64(..600)).map(|index| start.wrapping_add(index.wrapping_mul(step))));
        values.extend((0..rng.usize(..600)).map(|_| rng.i64(..) >> shift));
        let mut ascending: Vec<_> = (0..rng.usize(..600)).map(|_| rng.i64(..) >> shift).collect();
        ascending.sort_unstable();
        values.extend(ascending);
    }
    let format_integer = |value: &i64| match crate::block::Cell::decimal(*value, 0) {
        Some(_) => format!("Decimal {value}"),
        None => format!("Number {value}"),
    };
    let format_row = |(index, value)| {
        let flag = ["∅", "Bool true", "Bool false"][if index % 5000 < 3000 { 1 } else { rng.usize(..3) }];
        format!("{}|{flag}|t", format_integer(value))
    };
    let rows: Vec<_> = values.iter().enumerate().map(format_row).collect();
    let reader = open(make_content(&write_rows(&rows, 8 << 20)), "in", None, &[]).unwrap();
    assert!(read_rows(reader, "", None, 1).unwrap() == rows);
}

#[test]
fn timestamps_are_read_on_the_wall_clock_of_the_writer() {
    use arrow_array::cast::AsArray;
    let conventions = TimeConventions { has_julian_dates: true, has_java_zones: true };
    let read_wall_clock = |zone: &str, millis: i128| {
        let array = TimestampConverter::new(Some(zone), conventions)
            .unwrap()
            .build_array([split_decoded_value(millis * 1_000_000, None)].into_iter(), None);
        let micros = array.as_primitive::<arrow_array::types::TimestampMicrosecondType>().value(0);
        jiff::Timestamp::from_microsecond(micros).unwrap().to_string()
    };
    // 181 days after the base, daylight saving time has moved the clock by an hour.
    assert_eq!(read_wall_clock("America/New_York", 1_435_708_800_000), "2015-07-01T01:00:00Z");
    assert_eq!(read_wall_clock("GMT+08:00", 1_435_708_800_000), "2015-07-01T00:00:00Z");
    assert_eq!(read_wall_clock("", -1500), "1969-12-31T23:59:58.5Z");
    assert_eq!(encode_timestamp(-500, 1000), None);
    assert!(TimestampConverter::new(Some("Mars/Olympus"), conventions).is_none());
    // In the Julian calendar, these are 1582-10-04 and 0001-01-01.
    assert_eq!([-141_428, -719_164].map(|days| conventions.convert_days(days)), [-141_438, -719_162]);
}

fn write_rows(rows: &[String], buffer_bytes: usize) -> Vec<u8> {
    let encoder = create_encoder(&make_fields("n key text"), None, &TypedOptions { buffer_bytes, ..make_options() });
    write_files(&*encoder.unwrap(), rows, 100).unwrap().remove("").unwrap()
}

#[test]
fn stripes_read_back_whole_and_in_splits() {
    let format_row = |n: usize| format!("Decimal {n}|{}|t{n}", ["a", "", "∅", "北京"][n % 4]);
    let rows: Vec<_> = (0..5000).map(format_row).collect();
    let file = write_rows(&rows, 20_000);
    let open_file = || open(make_content(&file), "in", Some(encoding_rs::UTF_8), &[]).unwrap();
    assert!((1..5000).contains(&open_file().compute_split_statistics(0..100).unwrap().line_count));
    assert_eq!(read_rows(open_file(), "", None, 1).unwrap(), rows);
    assert_eq!(read_in_splits(open_file, file.len(), 1500), rows);
}

#[test]
fn stripe_is_streamed_and_a_row_that_cannot_fit_names_the_memory_that_it_needs() {
    let mut rng = fastrand::Rng::with_seed(1);
    let key: String = std::iter::repeat_with(|| rng.alphanumeric()).take(1 << 20).collect();
    let large_stripe = write_rows(&Vec::from_iter((0..8).map(|n| format!("Decimal {n}|{n}{key}|t"))), 64 << 20);
    let large_row = write_rows(&[format!("Decimal 1|{}|t", key.repeat(8))], 64 << 20);
    let count_rows = |file: &[u8], name| {
        read_rows(open(make_content(file), "in", None, &[]).unwrap(), name, None, 1).map(|rows| rows.len())
    };
    let _scope = enter_limited_scope(1 << 20);
    assert_eq!((count_rows(&large_stripe, "key"), count_rows(&large_row, "text")), (Ok(8), Ok(1)));
    assert!(count_rows(&large_row, "key").unwrap_err().to_string().starts_with("in: an ORC stripe needs --memory"));
}
