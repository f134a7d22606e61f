use fastrand::Rng;

use super::*;
use crate::format::log::Log;
use crate::format::test_support::{mutate_lines, parse_lines};

fn list_columns(format: &CustomLog) -> String {
    format.fields.iter().map(|field| field.name.as_str()).collect::<Vec<_>>().join(" ")
}

/// Returns `name=value` for each column of `line` that is not null, or the rejection reason.
fn describe_row(format: &str, line: &str) -> String {
    let format = CustomLog::new(format).unwrap();
    let parse_column =
        |field: &Field| (field.name.clone(), parse_lines(&format, &field.name, false, &[line]).remove(0));
    let pairs: Vec<_> = format.fields.iter().map(parse_column).filter(|(_, value)| value != "∅").collect();
    match &pairs[..] {
        [(_, reason), ..] if reason.starts_with("! ") => reason.clone(),
        _ => pairs.iter().map(|(name, value)| format!("{name}={}", strip_kind(value))).collect::<Vec<_>>().join("; "),
    }
}

fn strip_kind(value: &str) -> &str {
    value.trim_start_matches("Number ").trim_start_matches("Time ")
}

#[test]
fn pasted_directives_are_equivalent() {
    for format in [
        "$remote_addr \"$request\"\t$status",
        r#"${remote_addr} \"$request\"\t$status"#,
        "log_format  main  '$remote_addr ' # the client's address\n   '\"$request\"\\t$status';\n",
        r#"log_format main escape=json "$remote_addr \"$request\"\t" $status;"#,
        r#"main '$remote_addr "$request"' '\t$status';"#,
        r#"'$remote_addr "$request"\t$status'"#,
        r#"%h "%r"\t%>s"#,
        "  LogFormat \"%a \\\"%r\\\"\\\n\\t%s\" short",
        r#""%h \"%r\"\t%>s" short"#,
        r#"CustomLog logs/access.log "%{c}a \"%!304r\"\t%>s" env=!quiet"#,
    ] {
        let row = describe_row(format, "::1 \"GET /a?b HTTP/2.0\"\t200");
        assert_eq!(row, "ip=::1; method=GET; path=/a; query=b; protocol=HTTP/2.0; status=200", "{format}");
    }
    assert_eq!(describe_row(r#""$host" "$status""#, r#""a" "200""#), "host=a; status=200");
}

#[test]
fn values_end_where_their_shape_does() {
    for (format, line, expected) in [
        ("$time_local $status", "01/Mar/2024:09:15:02 +0800 200", "time=01/Mar/2024:09:15:02 +0800; status=200"),
        ("$msec $time_iso8601", "1.5 2024-03-01T09:15:02Z", "msec=1.5; time=2024-03-01T09:15:02Z"),
        (
            "$upstream_status $upstream_addr $pid",
            "502, 200 a:1 : b:2 7",
            "upstream_status=502, 200; upstream_addr=a:1 : b:2; pid=7",
        ),
        ("$upstream_status,$pid", "502, -,7", "upstream_status=502, -; pid=7"),
        ("$remote_addr:$remote_port $a", "2001:db8::1:443 -", "ip=2001:db8::1; remote_port=443"),
        ("$http_x_forwarded_for $a", "192.0.2.1, ::1 x", "ip=192.0.2.1; http_x_forwarded_for=192.0.2.1, ::1; a=x"),
        ("$request $status", "GET /a b HTTP/1.1 400", "method=GET; path=/a b; protocol=HTTP/1.1; status=400"),
        ("$request|$a", "GET /a|b HTTP/2|c", "method=GET; path=/a|b; protocol=HTTP/2; a=c"),
        ("$scheme://$host$request_uri", "https://a.example/b?c", "scheme=https; host=a.example; path=/b; query=c"),
        ("$uri$is_args$args $a $a", "/b?c 1 2", "path=/b; query=c; a=1; a_2=2"),
        (
            "$http_user_agent $status $request_time",
            "Bot 404 (x) 200 0.5",
            "agent=Bot 404 (x); status=200; request_time=0.5",
        ),
        ("$http_referer|$status", "/a|b|200", "referer=/a|b; status=200"),
        ("%{c}a %a", "10.0.0.1 192.0.2.1", "realip_remote_addr=10.0.0.1; ip=192.0.2.1"),
        ("$level $message", "INFO two words", "level=INFO; message=two words"),
        (r#""$a" "$b""#, r#""\x22\xE5\x8C\x97" "9\" x""#, "a=\"北; b=9\" x"),
        (r#"escape=json '{"a":"$a","s":$status}'"#, r#"{"a":"\u5317\",\"s\":","s":200}"#, "a=北\",\"s\":; status=200"),
        (r#"escape=none '"$a" $b'"#, r#""c:\" \n"#, r"a=c:\; b=\n"),
        ("%l %U%q %D %{X-Id}i 9%%", "- /a?b 15 x 9%", "path=/a; query=b; request_time_us=15; http_x_id=x"),
        (
            "%{%d/%m/%Y %T}t.%{msec_frac}t %{%z}t %b",
            "02/03/2024 09:15:02.250 +0800 -",
            "time=2024-03-02 09:15:02.25+08:00",
        ),
        ("%{%c}t %{ms}T", "Sat Mar  2 09:15:02 2024 5", "time=Sat Mar  2 09:15:02 2024; request_time_ms=5"),
    ] {
        assert_eq!(describe_row(format, line), expected, "{format}");
    }
}

#[test]
fn mismatch_names_the_field() {
    for (format, line, expected) in [
        ("$a $status $b", "x 20 y", r#"the line has "20 y" where --log-format has $status (three digits), then " ""#),
        ("%h %b", "a=b 1", r#"the line has "a=b 1" where --log-format has %h (an address or a host name), then " ""#),
        ("$a|$pid|$b", "x|", r#"the line ends where --log-format has $pid (a number), then "|""#),
        ("$a|$b", "x|y|z", r#"the line has "|z" after $b, where --log-format ends"#),
        (
            r#"$a "$http_user_agent""#,
            r#"x "y" "z""#,
            r#"the line has " "z"" after $http_user_agent, where --log-format ends"#,
        ),
        ("[$a]", "x", r#"the line has "x" where --log-format starts with "[""#),
        (
            "$http_referer|$http_user_agent",
            "a|b|c",
            r#"the line is ambiguous, because $http_referer may end at more than one "|"; use --regex to choose"#,
        ),
    ] {
        assert_eq!(describe_row(format, line), format!("! {expected}"));
    }
}

#[test]
fn invalid_formats_are_usage_errors() {
    for (format, expected) in [
        ("$status$bytes_sent", "nothing separates $status from $bytes_sent"),
        ("$http_user_agent $host $http_cookie $pid", "$http_user_agent and $http_cookie may both hold spaces"),
        ("%{User-Agent}i %{note}n", "%{User-Agent}i and %{note}n may both hold spaces"),
        ("nginx", "has no variable"),
        ("%ci:%cp [%tr]", r#""%ci:%cp" does not start with a directive"#),
        ("log_format a '$b", "with its quotes closed"),
        ("log_format a escape=xml '$b';", r#"escape is "xml""#),
        ("$a\n$b", "has a line break"),
    ] {
        let error = CustomLog::new(format).err().unwrap();
        assert!(matches!(&error, Error::Usage(message) if message.contains(expected)), "{format}: {error}");
    }
}

#[test]
fn combined_preset_agrees_with_the_built_in_format() {
    let samples = [
        r#"192.0.2.1 - - [01/Mar/2024:09:15:02 +0800] "GET /a?b=c HTTP/1.1" 200 12 "-" "Pad 9\" x""#,
        r#"2001:db8::1 - li [01/Mar/2024:09:15:02 -0500] "\x16\x03" 400 - "http://a/\x22" "-""#,
    ];
    let (format, lines) = (CustomLog::new("combined").unwrap(), mutate_lines(&samples, "?/:.a1-", 2000));
    let (built_in, columns) = (Log::sniff(&[], "in").unwrap(), list_columns(&format));
    assert_eq!(format.fields(), built_in.fields());
    let rows =
        parse_lines(&format, &columns, false, &lines).into_iter().zip(parse_lines(&built_in, &columns, false, &lines));
    // The built-in format also has a prefix, and quoted fields are optional in it.
    let is_comparable =
        |(_, (row, expected)): &(_, (String, String))| !row.starts_with('!') && !expected.starts_with('!');
    let comparable_rows: Vec<_> = lines.iter().zip(rows).filter(is_comparable).collect();
    assert!(comparable_rows.len() > 900);
    comparable_rows.into_iter().for_each(|(line, (row, expected))| {
        // The scan converts empty text to null later.
        assert_eq!(row.replace('∅', ""), expected.replace('∅', ""), "{line}");
    });
}

/// Variables with one column, and the values that a server may log for them.
const VARIABLE_VALUES: [(&str, &[&str]); 9] = [
    ("remote_addr", &["192.0.2.1", "2001:db8::1", "host.example"]),
    ("time_local", &["01/Mar/2024:09:15:02 +0800", "31/Dec/2023:23:59:59 -0500"]),
    ("time_iso8601", &["2024-03-01T09:15:02+08:00"]),
    ("status", &["200", "000", "-"]),
    ("request_time", &["0.000", "12.5", "-"]),
    ("upstream_response_time", &["0.1", "0.1, 0.2", "-, 0.3 : 0.4", "-"]),
    ("http_referer", &["-", "https://a.example/?q=北京", "/a|b", "/a,b;c"]),
    ("http_user_agent", &["curl/8", "Mozilla/5.0 (X11; Linux) (KHTML, like Gecko) a|b", "-"]),
    ("tenant", &["a", "0123456789012345678901234567890123456789", "-"]),
];

#[test]
fn random_formats_return_the_logged_values() {
    let (mut rng, mut parsed_count) = (Rng::with_seed(5), 0);
    for _ in 0..1000 {
        let (mut variables, separator) = (VARIABLE_VALUES.to_vec(), rng.choice([" ", "|", "\t", " | ", ";"]).unwrap());
        rng.shuffle(&mut variables);
        variables.truncate(rng.usize(1..=variables.len()));
        let (mut format, mut line, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for (name, choices) in variables {
            let wrappers = [("", ""), ("", ""), ("\"", "\""), ("[", "]"), ("a_long_key=", "")];
            let ((open, close), value) = (rng.choice(wrappers).unwrap(), *rng.choice(choices).unwrap());
            format.push(format!("{open}${{{name}}}{close}"));
            line.push(format!("{open}{value}{close}"));
            values.push(if value == "-" { "∅" } else { value });
        }
        let (format, line) = (format.join(separator), line.join(separator));
        let row = CustomLog::new(&format).map(|log| parse_lines(&log, &list_columns(&log), false, &[&line]).remove(0));
        let row = row.unwrap_or_else(|error| error.to_string());
        if !row.contains("is ambiguous") {
            assert_eq!(row.replace("Number ", "").replace("Time ", ""), values.join("|"), "{format}\n{line}");
            parsed_count += 1;
        }
    }
    assert!(parsed_count > 900, "{parsed_count}");
}

#[test]
fn presets_read_old_and_new_lines() {
    let alb_start = "h2 2024-03-01T01:15:02.000001Z app/shop/1 2001:db8::1:5000 - -1 -1 -1 503 - 9 70 \
        \"GET https://a.example:443/p?q HTTP/2.0\" \"say \"hi\" 1\" - TLSv1.3 -";
    let alb_columns = "type=h2; time=2024-03-01T01:15:02.000001Z; elb=app/shop/1; ip=2001:db8::1; client_port=5000; \
        status=503; received_bytes=9; bytes=70; method=GET; origin=https://a.example:443; path=/p; query=q; \
        protocol=HTTP/2.0; agent=say \"hi\" 1; ssl_protocol=TLSv1.3";
    assert_eq!(describe_row("alb", alb_start), alb_columns);
    let alb_end = r#" "Root=1" "-" "-" 0 - "waf,forward" "-" "-" "a:1 b:2" "-" "-" "-" TID_1 "-" "-" "-" new "x y""#;
    let later_columns = "; trace_id=Root=1; matched_rule_priority=0; actions_executed=waf,forward; \
        target_port_list=a:1 b:2; conn_trace_id=TID_1; extra=new \"x y\"";
    assert_eq!(describe_row("alb", &[alb_start, alb_end].concat()), [alb_columns, later_columns].concat());
    for (preset, line, expected) in [
        (
            "elb",
            r#"2024-03-01T01:15:02.000001Z lb 192.0.2.1:5 10.0.0.1:80 0.1 0.2 0.3 - - 8 9 "- - - " "-" - -"#,
            "time=2024-03-01T01:15:02.000001Z; elb=lb; ip=192.0.2.1; client_port=5; backend=10.0.0.1:80; \
             request_processing_time=0.1; backend_processing_time=0.2; response_processing_time=0.3; \
             received_bytes=8; bytes=9",
        ),
        (
            "nlb",
            r#"tls 2.0 2024-03-01T01:15:02 net/a l1 192.0.2.1:5 - 7 - 8 9 - - - - - - a.example h2 - "h2","http/1.1""#,
            "type=tls; version=2.0; time=2024-03-01T01:15:02Z; elb=net/a; listener=l1; ip=192.0.2.1; client_port=5; \
             connection_time=7; received_bytes=8; bytes=9; domain_name=a.example; alpn_fe_protocol=h2; \
             alpn_client_preference_list=\"h2\",\"http/1.1\"",
        ),
        (
            "s3",
            "o b [01/Mar/2024:01:15:02 +0000] - AmazonS3 R1 S3.EXPIRE.OBJECT k - - - - 5 - - - - v1",
            "bucket_owner=o; bucket=b; time=01/Mar/2024:01:15:02 +0000; user=AmazonS3; request_id=R1; \
             operation=S3.EXPIRE.OBJECT; key=k; object_size=5; version_id=v1",
        ),
        (
            "haproxy",
            "Mar  1 09:15:02 lb haproxy[7]: 192.0.2.1:5 [01/Mar/2024:09:15:02.250] in~ app/<NOSRV> -1/-1/-1/-1/+8 -1 +9 \
             - - CR-- 1/1/0/0/+3 0/0 {a b|c} {} \"GET /truncat",
            "ip=192.0.2.1; client_port=5; time=01/Mar/2024:09:15:02.250; frontend=in~; backend=app; server=<NOSRV>; \
             request_time_ms=8; bytes=9; termination_state=CR--; actconn=1; feconn=1; beconn=0; srv_conn=0; \
             retries=3; redispatched=Bool true; srv_queue=0; backend_queue=0; captured_headers={a b|c} {}; method=GET; path=/truncat",
        ),
        (
            "haproxy-tcp",
            "::1:5 [01/Mar/2024:09:15:02.250] in db/1 0/1",
            r#"! the line has "1" where --log-format has the field connect_time_ms (a number), then "/""#,
        ),
    ] {
        assert_eq!(describe_row(preset, line), expected);
    }
}

#[test]
fn concatenated_entries_are_rejected() {
    let combined = r#"192.0.2.1 - - [01/Mar/2024:09:15:02 +0800] "GET /a HTTP/1.1" 502 10 "-" "curl 8""#;
    for (format, entry) in [
        ("combined", combined),
        (r#"%h %l %u [%{%d/%b/%Y:%T %z}t] "%r" %>s %b "%{Referer}i" "%{User-Agent}i""#, combined),
        ("$remote_addr $remote_ident $remote_user [$time_local] $message", combined),
        (
            "$remote_addr|$time_iso8601|$request|$status|$bytes_sent|$http_user_agent",
            "192.0.2.1|2024-03-01T09:15:02+08:00|GET /a HTTP/1.1|200|10|curl 8",
        ),
        ("$host $msec $status $bytes_sent $http_user_agent", "a.example 1709255702.250 200 10 curl 8"),
        (
            "alb",
            r#"h2 2024-03-01T01:15:02.000001Z app/a/1 192.0.2.1:5 10.0.0.1:80 0.1 0.2 0.3 200 200 9 70 "GET https://a:443/p HTTP/2.0" "curl 8" - - - "Root=1" "-" "-" 0 2024-03-01T01:15:01.000001Z "forward" "-" "-" "10.0.0.1:80" "200""#,
        ),
        ("s3", r#"o b [01/Mar/2024:01:15:02 +0000] ::1 - R1 GET k "GET /k HTTP/1.1" 200 - 5 5 7 6 "-" "curl 8" - h"#),
        (
            "haproxy",
            r#"192.0.2.1:5 [01/Mar/2024:09:15:02.250] in app/a 0/0/0/0/8 200 9 - - ---- 1/1/0/0/0 0/0 "GET /a HTTP/1.1""#,
        ),
    ] {
        // The first entry ends anywhere after the first digit of its time.
        let time_offset = ["01/Mar", "2024-", "1709"].iter().find_map(|start| entry.find(start)).unwrap();
        let mut lines = vec![entry.to_owned()];
        lines.extend((time_offset + 1..=entry.len()).map(|len| [&entry[..len], entry].concat()));
        let log = CustomLog::new(format).unwrap();
        // Each line is parsed alone, since an irregular line has its whole batch checked.
        let is_accepted = |line: &&String| !parse_lines(&log, "time", false, &[line])[0].starts_with('!');
        assert_eq!(Vec::from_iter(lines.iter().filter(is_accepted)), [entry], "{format}");
    }
}

#[test]
fn a_time_inside_a_value_is_not_an_entry() {
    let time = "2024-03-01T09:15:02+08:00";
    for format in ["$time_iso8601 $pid $message", "$time_iso8601 $status $pid $message"] {
        let row = describe_row(format, &format!("{time} 200 7 retry at {time} 3 times"));
        assert!(row.ends_with(&format!("retry at {time} 3 times")), "{row}");
    }
    let line = r#"::1 - - [01/Mar/2024:09:15:02 +0800] "GET /" 200 1 "-" "a [01/Mar/2024:09:15:02 +0800] b""#;
    assert!(describe_row("combined", line).ends_with("agent=a [01/Mar/2024:09:15:02 +0800] b"));
}

#[test]
fn an_irregular_line_does_not_affect_its_batch() {
    let log = CustomLog::new(r#"[$time_local] $a "$b""#).unwrap();
    let lines = [
        r#"[01/Mar/2024:09:15:02 +0800] a "b"c""#,
        r#"[01/Mar/2024:09:15:02 +0800] a "[01/Mar/2024:09:15:03 +0800] b""#,
    ];
    assert_eq!(parse_lines(&log, "b", false, &lines), ["b\"c", "[01/Mar/2024:09:15:03 +0800] b"]);
}

#[test]
fn quotes_in_an_agent_shift_no_column() {
    let s3_start = r#"o b [01/Mar/2024:01:15:02 +0000] ::1 - R1 GET k "GET /k HTTP/1.1" 200 - 5 5 7 6"#;
    let alb_start = r#"h2 2024-03-01T01:15:02.000001Z a 192.0.2.1:5 - 0 0 0 200 200 9 70 "GET / HTTP/2.0""#;
    for agent in [r#"Tab 10" screen"#, r#"a" "b"#, r#"a" b "c" d"#, r#"a" b "c"#, r#"9""#, r#""a" b"#] {
        let row = describe_row("s3", &format!(r#"{s3_start} "9" x" "{agent}" v1 h"#));
        assert!(row.ends_with(&format!(r#"referer=9" x; agent={agent}; version_id=v1; host_id=h"#)), "{row}");
        let row = describe_row("alb", &format!(r#"{alb_start} "{agent}" c p - "Root=1""#));
        assert!(row.ends_with(&format!("agent={agent}; ssl_cipher=c; ssl_protocol=p; trace_id=Root=1")), "{row}");
    }
}

#[test]
fn mutated_formats_do_not_panic_or_misalign_columns() {
    let formats = [
        r#"log_format a escape=json '${host}$uri$is_args$args "$http_user_agent" ' $upstream_addr;"#,
        r#"LogFormat "%h %t %{%d/%m/%Y %T}t.%{usec_frac}t \"%r\" %!4{北}i %U%q %^FB" a"#,
        "$remote_addr:$pid|$request|$http_referer|$http_cookie $status",
    ];
    let lines = mutate_lines(&[r#"a/b?c "d\" e" 1, 2"#, "::1:5|GET / HTTP/1.1|a|b c 200"], "\"\\|:, é", 20);
    for format in mutate_lines(&formats, "$%{}'\"\\; é", 500) {
        match CustomLog::new(&format) {
            Ok(log) => assert_eq!(parse_lines(&log, "1", false, &lines).len(), lines.len()),
            Err(error) => assert!(matches!(error, Error::Usage(_)), "{format}"),
        }
    }
}
