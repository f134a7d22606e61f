//! Tests `weblog` against a reference implementation.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::shell::Shell;
use crate::words::SETTINGS;

struct Request {
    ip: String,
    time: jiff::civil::DateTime,
    path: String,
    status: u16,
    bytes: u64,
    referrer: String,
    agent: String,
    latency_micros: u64,
}

fn generate_requests(seed: u64) -> Vec<Request> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut time = jiff::civil::date(1969, 12, 30).at(23, 0, 0, 0);
    let generate_request = |_| {
        let step_seconds = if rng.u8(..) < 4 { 86_400 * rng.i64(-30..50) } else { rng.i64(-10..25) };
        time += jiff::SignedDuration::from_secs(step_seconds);
        let (host, page) = (rng.u32(..900), rng.u32(..40) * rng.u32(..40));
        Request {
            ip: [format!("192.0.{}.{host}", host % 7), format!("2001:db8::{host}"), "-".into()][rng.usize(..3)].clone(),
            time,
            path: format!("/{}{page}", "页/long".repeat(page as usize % 5)),
            status: [200, 200, 304, 404, 500][rng.usize(..5)],
            bytes: rng.u64(..) >> rng.u8(20..64),
            referrer: ["-".into(), format!("https://example.com/{}?q={host}", "long/".repeat(12))][page as usize % 2]
                .clone(),
            agent: format!("Bot/{} (x)", rng.u32(..30)),
            latency_micros: rng.u64(..5_000_000) >> rng.u8(..16),
        }
    };
    (0..5000).map(generate_request).collect()
}

fn format_log_line(request: &Request) -> String {
    let Request { ip, status, bytes, referrer, agent, latency_micros, .. } = request;
    let path = request.path.replace('页', ["页", "%E9%A1%B5", "%e9%a1%b5"][*bytes as usize % 3]);
    let query = ["", "?q=1"][*bytes as usize % 2];
    let trailing_fields = format!(r#" "{referrer}" "{agent}" {latency_micros}"#);
    let (time, bytes) =
        (request.time.strftime("%d/%b/%Y:%T"), if *bytes == 0 { "-".into() } else { bytes.to_string() });
    format!("{ip} - - [{time} +0800] \"GET {path}{query} HTTP/1.1\" {status} {bytes}{trailing_fields}\n")
}

fn count_by_key(requests: &[&Request], key: impl Fn(&Request) -> String) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    requests.iter().for_each(|request| *counts.entry(key(request)).or_default() += 1);
    counts
}

/// Converts each entry of `counts` to `{name: key, "hits": count}`, sorted by `rank` and then by key.
fn rank_counts<R: Ord>(counts: BTreeMap<String, u64>, name: &str, rank: fn(u64) -> R) -> Vec<Value> {
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|&(_, count)| rank(count));
    counts.into_iter().map(|(key, count)| json!({ name: key, "hits": count })).collect()
}

fn compute_totals(requests: &[&Request]) -> Value {
    let visitors: BTreeSet<_> = requests.iter().map(|request| &request.ip).filter(|ip| *ip != "-").collect();
    json!({ "hits": requests.len(), "bytes": requests.iter().map(|request| request.bytes).sum::<u64>(), "visitors": visitors.len() })
}

fn compute_reference_report(requests: &[&Request]) -> Value {
    let filter_requests = |predicate: &dyn Fn(&Request) -> bool| {
        requests.iter().copied().filter(|request| predicate(request)).collect::<Vec<_>>()
    };
    let rank_labels = |requests: &[&Request], name: &str, label: fn(&Request) -> String| {
        let mut counts = count_by_key(requests, label);
        counts.remove("-");
        json!(rank_counts(counts, name, Reverse)[..25])
    };
    let top_paths = |requests| rank_labels(requests, "path", |request| request.path.clone());
    let count_minutes =
        |requests| json!(count_by_key(requests, |request| request.time.strftime("%F %H:%M").to_string()));
    let day = |date: jiff::civil::Date| {
        let requests = filter_requests(&|request| request.time.date() == date);
        let (mut day, minutes) =
            (compute_totals(&requests), count_by_key(&requests, |request| request.time.strftime("%H:%M").to_string()));
        day["date"] = json!(date.to_string());
        day["busiest"] = rank_counts(minutes.clone(), "minute", Reverse).remove(0);
        day["quietest"] = rank_counts(minutes, "minute", |requests| requests).remove(0);
        day
    };
    let (mut report, not_found) = (compute_totals(requests), filter_requests(&|request| request.status == 404));
    let server_errors = filter_requests(&|request| request.status == 500);
    report["statuses"] = json!(count_by_key(requests, |request| request.status.to_string()));
    report["paths"] = top_paths(requests);
    report["not_found"] = top_paths(&not_found);
    report["server_errors"] = top_paths(&server_errors);
    report["addresses"] = rank_labels(requests, "ip", |request| request.ip.clone());
    report["referrers"] = rank_labels(requests, "referrer", |request| request.referrer.clone());
    report["agents"] = rank_labels(requests, "agent", |request| request.agent.clone());
    let mut latencies: Vec<_> = requests.iter().map(|request| request.latency_micros).collect();
    latencies.sort_unstable();
    report["latency_hits"] = json!(latencies.len());
    for (name, percent) in [("p50", 50), ("p90", 90), ("p95", 95), ("p99", 99), ("max", 100)] {
        report["latency_ms"][name] = json!(latencies[(percent * latencies.len()).div_ceil(100) - 1] as f64 / 1000.0);
    }
    report["days"] =
        requests.iter().map(|request| request.time.date()).collect::<BTreeSet<_>>().into_iter().map(day).collect();
    report["minutes"] = count_minutes(requests);
    report["client_error_minutes"] = count_minutes(&not_found);
    report["server_error_minutes"] = count_minutes(&server_errors);
    report
}

#[test]
fn report_matches_reference() {
    for seed in 0..2 {
        let (shell, requests) = (Shell::new(), generate_requests(seed));
        shell.write("access.log", requests.iter().map(format_log_line).collect::<String>());
        let expected = compute_reference_report(&requests.iter().collect::<Vec<_>>());
        let custom_format = r#"--log-format '%h %l %u %t "%r" %>s %b "%{Referer}i" "%{User-Agent}i" %D'"#;
        for settings in SETTINGS {
            let format = ["--latency c12 --latency-unit us", custom_format][seed as usize];
            let report =
                shell.capture_stdout(&format!("mapfold weblog --to json --top 25 {format} {settings} access.log"));
            assert_eq!(serde_json::from_str::<Value>(&report).unwrap(), expected, "seed {seed} {settings}");
        }
    }
}
