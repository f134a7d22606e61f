use super::*;
use crate::Error;
use crate::block::{Block, Kind};
use crate::types::ParseOptions;

/// Builds a block of three columns from `rows`, in which `;` delimits rows and `|` delimits fields.
pub fn build_block(rows: &str) -> Block {
    let mut block = Block::default();
    block.reset(3);
    for (line, row) in (1..).zip(rows.split(';')) {
        for (column, field) in row.split('|').chain([""; 2]).take(3).enumerate() {
            let cell = block.append_cell(Kind::Text, field.as_bytes()).null_if_empty();
            block.columns[column].push(cell);
        }
        block.locations.push(line);
    }
    block
}

pub fn parse_and_bind(text: &str, sample: &mut Block) -> Expr {
    let bind_column = &mut |subexpr: &Expr| match subexpr {
        Expr::Column(column @ Column::Numbered(index)) => Ok(Some(Expr::bound_column(*index, column.to_string()))),
        _ => Ok(None),
    };
    let expr = parse_list(text).unwrap()[0].expr.rewrite(bind_column).unwrap();
    Sample { block: sample, parse_options: &ParseOptions::default() }.resolve_types(&expr).unwrap()
}

/// Evaluates `text` over `rows` and joins the results with `;`. A null is `∅`, and a rejected row is `!`.
fn evaluate(text: &str, rows: &str) -> String {
    let (mut block, mut cells) = (build_block(rows), Vec::new());
    let physical_expr = PhysicalExpr::new(&parse_and_bind(text, &mut block), &ParseOptions::default()).unwrap();
    assert!(block.rejected.is_empty());
    physical_expr.eval(&mut block, &mut cells);
    let formatted = cells.iter().enumerate().map(|(row, cell)| match cell.kind() {
        _ if block.rejected.iter().any(|rejection| rejection.row == row) => "!".into(),
        Kind::Null => "∅".into(),
        _ => String::from_utf8_lossy(cell.format_value(&block.text, &mut [0; 40])).into_owned(),
    });
    formatted.collect::<Vec<String>>().join(";")
}

fn assert_results(cases: &[(&str, &str, &str)]) {
    for (text, rows, expected) in cases {
        assert_eq!(evaluate(text, rows), *expected, "{text}");
    }
}

#[test]
fn arithmetic_is_exact() {
    assert_results(&[
        ("c1 + c2", "0.1|0.20;9223372036854775807|1;|1;x|1", "0.30;9223372036854775808;∅;!"),
        ("c1 * c2 - 1", "1.50|2.0", "2.000"),
        ("c1 / c2", "6|2;1|4;1|0;0|-1;1e400|1", "3;0.25;∅;0;!"),
        ("c1 % c2", "-7|3;7.5|2;1|0", "-1;1.5;∅"),
        ("c1 / 10 + 0.2", "1", "0.30000000000000004"),
        ("round(c1, c2)", "2.5|0;-2.5|0;1.5|3;1234.5|-2;1|0.5;7|-99999999999", "3;-3;1.5;1200;!;0"),
        ("concat(floor(c1), ' ', ceil(c1), ' ', abs(c1), ' ', -c1)", "-1.5", "-2 -1 1.5 1.5"),
        ("num(c1)", "007;;a", "007;∅;!"),
    ]);
}

#[test]
fn text_functions_count_characters() {
    assert_results(&[
        ("substr('héllo', c1, c2)", "0|2;-7|3;3|-2;-2|-2;8|-4;2|99;|1", "h;h;hé;él;lo;éllo;∅"),
        ("substr(c1, -2)", "北京市;", "京市;∅"),
        ("left(c1, -2) || right(c1, 1)", "hello", "helo"),
        ("length(trim(c1))", "\u{3000} 北京 ; ;", "2;0;∅"),
        ("split_part('a,b', c1, c2)", ",|-1;,|0;,|5;,b|1", "b;;;a"),
        ("upper(c1) || lower(c1)", "aÉß", "AÉẞaéß"),
        ("replace(c1, 'a', '')", "banana;x", "bnn;x"),
        ("replace(c1, c2, 'xy')", "aaa|aa;aba|a;ab|c", "xya;xybxy;ab"),
        ("concat(c1, '-', c2)", "a|;|", "a-;-"),
        ("regexp_extract(c1, '([a-z]+)(\\d+)', 2)", "ab12;x", "12;"),
        ("hex(c1) || ' ' || hex(num(c1))", "255", "323535 FF"),
        ("c1 like c2", "北京|_京;abcbd|a%bd;abc|a%b;a_|a\\_;a|%%", "true;true;false;false;true"),
        ("c1 ilike '%B%' and c1 not like '%!%' escape '!'", "abc;b%", "true;false"),
    ]);
}

#[test]
fn time_functions_use_the_input_offset() {
    let log = "30/May/2013:01:38:20 +0800";
    assert_results(&[
        ("concat(year(c1), ' ', month(c1), ' ', day(c1), ' ', hour(c1), ' ', date(c1))", log, "2013 5 30 1 2013-05-30"),
        ("date_trunc('week', c1)", log, "2013-05-27 00:00:00"),
        ("date_trunc('hour', c1)", "20150710123456;;03/04/2019", "2015-07-10 12:00:00;∅;!"),
        ("epoch(c1)", "2020-02-03 04:05:06.5", "1580702706.5"),
        ("strftime(c1, '%x %-H时 %g %z %%')", log, "2013-05-30 1时 000 +08 %"),
    ]);
}

#[test]
fn truncated_time_keeps_its_zone_where_an_instant_is_needed() {
    let rows = "2024-03-01T01:30:00+08:00;2024-02-29T17:30:00Z";
    assert_results(&[
        ("epoch(date_trunc('hour', c1))", rows, "1709226000;1709226000"),
        ("strftime(date_trunc('day', c1), '%F %H %z')", rows, "2024-03-01 00 +08;2024-02-29 00 +00"),
        ("date_trunc('hour', c1) <= c1", rows, "true;true"),
        ("date_trunc('hour', c1) = '2024-02-29T12:00-05:00'", rows, "true;true"),
        ("date_trunc('day', c1) = '2024-03-01'", rows, "true;false"),
        ("date_trunc('day', c1) = date(c1)", rows, "true;true"),
    ]);
}

#[test]
fn comparisons_are_by_value_unless_quoted() {
    assert_results(&[
        ("c1 = 7", "007;7.0;8;;n/a", "true;true;false;∅;!"),
        ("c1 = '7'", "007;7;", "false;true;∅"),
        ("c1 != ''", "a;", "true;∅"),
        (
            "c1 in (7, 'n/a', 89860000000000000001)",
            "07;n/a;89860000000000000001;89860000000000000002",
            "true;true;true;false",
        ),
        ("c1 not in (1, null)", "1;2", "false;∅"),
        ("c1 < c2", "9|10;2|1;x|1", "true;false;!"),
        ("text(c1) < c2", "9|10", "false"),
        ("c1 >= 'm'", "zebra crossing;apple;34c", "true;false;!"),
        ("c1 between '2021-09-01' and date '2021-10-01'", "2021/9/9;2021/10/2;soon", "true;false;!"),
        ("time(c1) > 20150709", "1436529600", "true"),
        ("c1 = true", "TRUE;0;perhaps", "true;false;!"),
    ]);
}

#[test]
fn a_branch_that_is_not_taken_rejects_nothing() {
    assert_results(&[
        ("case when c1 = 'n/a' then 0 when c1 > 5 then c1 * 2 end", "n/a;6;1;x", "0;12;∅;!"),
        ("case c1 when 'a' then 1 else c1 + 1 end", "a;2;", "1;3;∅"),
        ("coalesce(c1, c2 + 1, 'none')", "a|x;|1;|", "a;2;none"),
        ("c1 != 'n/a' and c1 > 5", "n/a;6;1;", "false;true;false;∅"),
        ("c1 > 5 or c2 > 5", "6|x;|6;|1;1|1", "true;true;∅;false"),
    ]);
}

#[test]
fn computed_values_equal_a_quoted_literal_by_value() {
    assert_results(&[
        ("num(c1) = '1.0'", "1;01.00;2;", "true;true;false;∅"),
        ("c1 / 2 in ('0.50', 'x')", "1;2", "true;false"),
        ("num(c1) != 'n/a'", "1", "true"),
        ("time(c1) = '2024-03-01 10:00'", "2024/3/1 10:00:00;1709287200;2024-03-01", "true;true;false"),
        ("date(c1) in ('2024/3/1', 20240302)", "2024-03-01;2024-03-02;2024-03-03", "true;true;false"),
        ("(c1 > 1) = 'TRUE'", "2;1", "true;false"),
    ]);
}

#[test]
fn a_literal_without_a_zone_compares_with_the_wall_clock() {
    let rows = "2024-06-18 03:00:00+08:00;2024-06-17 23:00:00-05:00";
    assert_results(&[
        ("c1 >= '2024-06-18'", rows, "true;false"),
        ("date '2024-06-18' <= c1", rows, "true;false"),
        ("c1 >= '2024-06-18 00:00Z'", rows, "false;true"),
        ("c1 > '9:30'", "10:00:00;09:05;9:45 AM", "true;false;true"),
        ("hour(c1)", "9:05:00;5:30 PM", "9;17"),
        ("date(c1)", "9:05:00", "!"),
        ("epoch(c1)", "1709287200000002;1709287200000000003", "1709287200.000002;1709287200.000000003"),
    ]);
}

#[test]
fn thousands_separators_are_read_where_the_column_has_one_reading() {
    assert_results(&[
        ("c1 + 1", "1,250.00;1,000;-3;;x", "1251.00;1001;-2;∅;!"),
        ("coalesce(c1, 0) * 2", "1.250,50;3,5;1.000;", "2501.00;7.0;2000;0"),
        ("c1 > 1000", "1,250.00;980", "true;false"),
        ("c1 in (1250)", "1,250.00;980", "true;false"),
        ("c1 || ''", "1,250.00", "1,250.00"),
        ("c1 + 1", "1,250;980", "!;981"),
    ]);
}

#[test]
fn comparison_with_a_constant_matches_exact_comparison() {
    use crate::types::number::{DecimalMark, parse};
    let mut random = fastrand::Rng::with_seed(4);
    let values = ["0", "1", "-1", "0.1", "0.10", "-0.15", "2.5", "0.3333333333333333", "0.33333333333333331", "1e30"];
    let parse_value = |text: &str| parse(text.as_bytes(), DecimalMark::Point).unwrap();
    for _ in 0..300 {
        let [first, second, constant] = [(); 3].map(|()| *random.choice(&values).unwrap());
        let is_float = random.bool();
        let format_outcome = |text| {
            let value = if is_float { Number::Float(parse_value(text).to_f64()) } else { parse_value(text) };
            let ordering = value.compare(&parse_value(constant));
            format!("{}{}", ordering.is_lt(), ordering.is_eq())
        };
        let operand = if is_float { "c1 / 1" } else { "c1" };
        let actual =
            evaluate(&format!("({constant} > {operand}) || ({operand} = {constant})"), &format!("{first};{second};"));
        assert_eq!(
            actual,
            format!("{};{};∅", format_outcome(first), format_outcome(second)),
            "{first} {second} {constant}"
        );
    }
}

/// Asserts that random rows of `values` give the same results alone and after `slow_row`, which disables the fast path.
fn assert_fast_paths_agree(exprs: &[String], values: &[&str], slow_row: &str) {
    let mut rng = fastrand::Rng::with_seed(9);
    for text in exprs {
        for _ in 0..25 {
            let rows = [(); 2].map(|()| [(); 2].map(|()| *rng.choice(values).unwrap()).join("|")).join(";");
            let expected = evaluate(text, &format!("{slow_row};{rows}"));
            assert_eq!(evaluate(text, &rows), expected.split_once(';').unwrap().1, "{text} over {rows}");
        }
    }
}

#[test]
fn inline_numbers_give_the_results_of_the_general_path() {
    let values = ["", "0", "-0.0", "1", "-3", "007", "2.5", "-3.5", "0.15", "128", "9007199254740993", "0.000001"];
    let templates = [
        "X / Y",
        "X % Y",
        "X // Y",
        "X & Y",
        "X << Y",
        "abs(X)",
        "round(X, Y)",
        "round(X, 1)",
        "ln(X)",
        "pow(X, Y)",
        "X < Y",
        "X = Y",
        "sign(X)",
        "cast(X as tinyint)",
        "cast(X as bigint)",
        "cast(X as double)",
    ];
    let operand_pairs = [("num(c1) * 1", "num(c2) * 1"), ("c1 / 1", "c2 / 1"), ("c1 / 1", "c2 * 1"), ("c1", "c2 * 1")];
    for (x, y) in operand_pairs {
        let exprs = templates.map(|text| text.replace('X', &format!("({x})")).replace('Y', &format!("({y})")));
        assert_fast_paths_agree(&exprs, &values, "1e100|1e100");
    }
}

#[test]
fn absolute_value_of_a_stored_negative_zero_is_zero() {
    for other in [1.0, f64::NAN] {
        let (mut block, mut cells) = (build_block("0;0"), Vec::new());
        block.columns[0] = [-0.0, other].map(|float| crate::block::Cell::from_float(float, &mut block.text)).into();
        let expr = PhysicalExpr::new(&parse_and_bind("abs(c1)", &mut block), &ParseOptions::default()).unwrap();
        expr.eval(&mut block, &mut cells);
        assert_eq!(cells[0].format_value(&block.text, &mut [0; 40]), b"0");
    }
}

#[test]
fn compact_date_in_any_row_is_reported() {
    for (rows, expected_count) in [("1700000000;1700000001", 0), ("1700000000;2024010112;202401", 1)] {
        let scope = crate::scope::JobScope::new(crate::scope::WarningMode::Collect, None);
        let _guard = scope.enter();
        evaluate("year(c1)", rows);
        assert_eq!(scope.warnings().len(), expected_count, "{rows}");
    }
}

#[test]
fn inline_times_give_the_results_of_the_general_path() {
    let values = [
        "",
        "2024-02-29 23:59:59",
        "1969-12-31 00:00:00.25",
        "1970-01-01",
        "0000-01-01",
        "0001-01-01 00:00:01",
        "9999-12-31 23:00:00",
        "1900-03-01 12:34:56",
    ];
    let units = ["century", "decade", "year", "quarter", "month", "week", "day", "hour", "millisecond"];
    let templates = [
        "minute(X)",
        "second(X)",
        "dayofweek(X)",
        "epoch(X)",
        "cast(X as date)",
        "X + interval 8 hour",
        "X - interval '3 days 00:00:00.5'",
        "time_bucket(interval 7 minute, X)",
        "time_bucket(interval 3 day, X)",
    ];
    let templates = templates.map(String::from).into_iter().chain(units.map(|unit| format!("date_trunc('{unit}', X)")));
    for operand in ["cast(c1 as timestamp)", "cast(c1 as timestamptz)"] {
        let exprs = Vec::from_iter(templates.clone().map(|text| text.replace('X', operand)));
        assert_fast_paths_agree(&exprs, &values, "2024-01-01 00:00:00.000000001");
    }
}

#[test]
fn calendar_functions_agree_with_jiff() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..100 {
        let date = jiff::civil::date(rng.i16(1..=9999), rng.i8(1..=12), rng.i8(1..=28));
        let (year, weekday) = (date.year(), date.weekday());
        let monday = date - jiff::Span::new().days(weekday.to_monday_zero_offset());
        let starts = [
            ("week", monday),
            ("quarter", jiff::civil::date(year, (date.month() - 1) / 3 * 3 + 1, 1)),
            ("century", jiff::civil::date(year / 100 * 100, 1, 1)),
        ];
        let row = format!("{date} 10:20:30|2000-01-01");
        for (unit, start) in starts {
            assert_eq!(evaluate(&format!("date_trunc('{unit}', c1)"), &row), format!("{start} 00:00:00"));
        }
        assert_eq!(evaluate("dayofweek(c1)", &row), weekday.to_sunday_zero_offset().to_string());
        let day_count = (date - jiff::civil::date(2000, 1, 1)).get_days().to_string();
        assert_eq!(evaluate("date(c1) - date(c2)", &row), day_count);
        assert_eq!(evaluate("date_diff('day', date(c2), date(c1))", &row), day_count);
    }
}

#[test]
fn strftime_distinguishes_times_as_finely_as_its_format() {
    let rows =
        "2024-03-01 09:05:01;2024-03-01 09:05:02;2024-03-01 09:06:00;2024-03-01 10:00:00+08:00;2024-03-02 00:00:00";
    assert_results(&[
        ("strftime(c1, 'd%-d')", rows, "d1;d1;d1;d1;d2"),
        ("strftime(c1, '%d %H')", rows, "01 09;01 09;01 09;01 10;02 00"),
        ("strftime(c1, 'm%M')", rows, "m05;m05;m06;m00;m00"),
        ("strftime(c1, '%%d%S')", rows, "%d01;%d02;%d00;%d00;%d00"),
    ]);
}

#[test]
fn a_computed_empty_string_is_a_value() {
    assert_results(&[
        ("trim(c1) is null", " ;", "false;true"),
        ("coalesce(c1, '') != coalesce(c2, '')", "x|;|", "true;false"),
        ("coalesce(trim(c1), 'none')", " ;", ";none"),
        ("c1 > ''", "a;", "true;∅"),
        ("trim(c1) + 1", " ;1", "!;2"),
    ]);
}

#[test]
fn select_rows_returns_only_true_rows() {
    let (mut block, mut rows) = (build_block("9;1;;7"), vec![5]);
    PhysicalExpr::new(&parse_and_bind("c1 > 5", &mut block), &ParseOptions::default())
        .unwrap()
        .select_rows(&mut block, &mut rows);
    assert_eq!(rows, [0, 3]);
}

#[test]
fn keywords_are_valid_column_names() {
    let words = "time date user key value order group status desc index from end case in as left _file 用户 金额（元）";
    for name in words.split(' ').chain(["req.user.id", "tags[0]", "a.b[0].c", "@timestamp", "e", "x"]) {
        let column = Expr::Column(Column::Named(name.into()));
        let items = parse_order(&format!("{name}, {name} desc, text({name}), 1 + {name} as {name}")).unwrap();
        assert!(items.iter().all(|item| item.name == name), "{items:?}");
        assert_eq!((&items[0].expr, &items[1].expr, items[1].descending), (&column, &column, true));
        assert_eq!(parse_condition(&format!("{name} > 1 and {name} < 3")).unwrap().collect_columns().len(), 2);
    }
}

#[test]
fn output_names_default_to_source_text() {
    let items =
        parse_list("3, \"c3\", 北 + 1 ,\n Sum( 2 ), *, req.\"a b\".c, list(distinct order order by 2 desc) as n")
            .unwrap();
    let names: Vec<_> = items.iter().map(|item| item.name.as_str()).collect();
    assert_eq!(names, ["c3", "c3", "北 + 1", "Sum( 2 )", "*", "req.a b.c", "n"]);
    assert_eq!(items[0].expr.collect_columns(), [&Column::Numbered(2)]);
    assert_eq!(items[1].expr.collect_columns(), [&Column::Named("c3".into())]);
    assert_eq!(items[6].expr.collect_columns(), [&Column::Named("order".into()), &Column::Numbered(1)]);
    assert_eq!(parse_list("count(*) filter (where a > 1) * 2, count()").unwrap()[0].expr.collect_columns().len(), 1);
    let column = |index| Expr::Column(Column::Numbered(index));
    assert_eq!(parse_join_keys("1=3, 2").unwrap(), [(column(0), column(2)), (column(1), column(1))]);
}

#[test]
fn syntax_errors_report_their_cause() {
    let cases = [
        ("a，b", "full-width comma"),
        ("a = “x”", "curly"),
        ("sum（a）", "full-width"),
        ("a,", "missing"),
        ("a +", "unexpected end"),
        ("a b", "unexpected token"),
        ("'a", "unterminated string"),
        ("sum(a", "unclosed parenthesis"),
        ("a--1", "comment"),
        ("0", "from 1"),
        ("lenght(a)", "\"length\""),
        ("substr(a)", "substr(text, start, [length])"),
        ("count(1)", "count(c1)"),
        ("sum(max(a))", "cannot be nested"),
        ("quantile(a, 95)", "0 to 1"),
        ("1 < a < 3", "between"),
        ("regexp_extract(a, '(')", "regular expression"),
        ("date_trunc('mnth', a)", "\"month\""),
        ("strftime(a, '%')", "strftime has no"),
        ("cast(a as intger)", "\"integer\""),
        (&format!("{}a{}", "(".repeat(5000), ")".repeat(5000)), "limit"),
        (&format!("a{}", "+a".repeat(3000)), "limit"),
        (&format!("{}a", "not ".repeat(3000)), "limit"),
    ];
    for (text, cause) in cases {
        let result = parse_list(text);
        assert!(matches!(&result, Err(Error::Usage(message)) if message.contains(cause)), "{cause}: {result:?}");
    }
}

#[test]
fn expressions_at_the_depth_limit_evaluate() {
    assert_eq!(evaluate(&format!("c1{}", " + c1".repeat(DEPTH_LIMIT - 1)), "1"), DEPTH_LIMIT.to_string());
    assert_eq!(evaluate(&format!("{}c1{}", "abs(".repeat(40), ")".repeat(40)), "-1"), "1");
}

#[test]
fn casts_round_and_check_their_range() {
    assert_results(&[
        ("cast(c1 as tinyint)", "2.5;-2.5; 12 ;1e2;0x1F;128;x;", "3;-3;12;100;31;!;!;∅"),
        ("(c1 / 2)::int", "5;7", "2;4"),
        ("try_cast(c1 as decimal(4, 2))", "1.005;99.995;7;x", "1.01;∅;7.00;∅"),
        ("try_cast(c1 + 1 as int)", "x", "!"),
        ("cast(c1 as double precision)", "0.10;NaN;-inf;1e400", "0.1;NaN;-inf;!"),
        ("cast(c1 as int)", "1,250.50;3", "1251;3"),
        ("try_cast(c1 as date)", "2024/3/1 9:00;20240301;123;2024-02-30", "2024-03-01;2024-03-01;∅;∅"),
        (
            "c1::timestamp",
            "2024-03-01;2024-03-01T01:00:00.000000001+08:00",
            "2024-03-01 00:00:00;2024-03-01 01:00:00.000000001",
        ),
        ("c1::boolean", "yes;0;perhaps", "true;false;!"),
    ]);
}

#[test]
fn operators_on_times_follow_the_operand_types() {
    assert_results(&[
        ("c1 - c2", "2024-03-01|2024-02-28;2024-01-01|2024-01-02;2024-01-01|", "2;-1;∅"),
        ("c1 - c2", "2024-01-01 00:00:00|2024-01-03 01:00:00.5", "-2 days -01:00:00.5"),
        ("1 + c1", "2024-02-28;2024-02-28 09:30;9999-12-31", "2024-02-29;2024-02-29 09:30:00;!"),
        (
            "c1 + interval (c2) month",
            "2024-01-31|1;2024-01-31T09:00+08:00|-2",
            "2024-02-29 00:00:00;2023-11-30 09:00:00+08:00",
        ),
        ("c1 - interval '1' day * 1.5", "2024-03-02", "2024-02-29 12:00:00"),
        (
            "c1 - c2 >= interval 30 minute",
            "2024-03-01 10:30|2024-03-01 10:00;2024-03-01 10:29|2024-03-01 10:00",
            "true;false",
        ),
        ("epoch(c1 - c2)", "2024-03-02|2024-03-01", "86400"),
        ("extract(day from c1 - c2)", "2024-03-04 01:00|2024-03-01 02:00", "2"),
        ("c1 - c2", "17:30|9:00", "08:30:00"),
        ("epoch(date_trunc('day', c1) + interval 1 day)", "1970-01-01T09:00+08:00", "57600"),
    ]);
}

#[test]
fn constants_are_folded_to_literals() {
    for (text, expected) in [
        ("c1 < date '1998-12-01' - interval '90' day", "(column 1 < time('1998-09-02 00:00:00'))"),
        ("c1 > 0.06 - 0.01", "(column 1 > 0.05)"),
        ("c1 = lower('A') || 'b'", "(column 1 = 'ab')"),
        ("c1 + ('x' + 1)", "(column 1 + ('x' + 1))"),
    ] {
        assert_eq!(parse_and_bind(text, &mut build_block("1")).to_string(), expected);
    }
}

#[test]
fn standard_syntax_is_accepted_in_options() {
    assert_results(&[
        ("substring(c1 from 2 for 2) || position('c' in c1) || trim(leading 'a' from c1)", "abcd", "bc3bcd"),
        ("c1 is distinct from c2", "a|a;a|b;a|;|", "false;true;true;false"),
        ("c1 not rlike '^a' and c1 similar to 'b.'", "bc;ab", "true;false"),
        ("[c1, c2][1] || split(c1, '-')[0]", "a-b|c", "ca"),
        ("c1[-1] || c1[c2 + 1]", "[4,5,6]|0", "65"),
        ("c1 ->> '$.a' = 'x'", r#"{"a":"x"};{};{"#, "true;∅;!"),
        ("c1 like 'a%b%ba'", "abba;aba;axbxba;abbax", "true;false;true;false"),
        ("c1 // c2", "7|2;7.5|-2;1|0", "3;-3;∅"),
    ]);
}

#[test]
fn generated_values_are_limited() {
    assert_results(&[
        ("length(repeat('ab', c1))", "32768;32769;9223372036854775807", "65536;!;!"),
        ("length(lpad('a', c1, 'xy'))", "5;99999999999", "5;!"),
        ("size(range(c1))", "3;99999999999", "3;!"),
        ("length(repeat('ab', 500000)) + c1", "0;1", "1000000;1000001"),
        ("repeat('ab', 99999999999) || c1", "a;b", "!;!"),
    ]);
}
