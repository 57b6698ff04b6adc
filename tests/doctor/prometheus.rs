//! The metrics, the alert rules and the dashboard, as `promtool` judges them.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};
use support::{Run, have};

use crate::patient::Patient;

const ALERTS: &str = include_str!("../../packaging/monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../packaging/monitoring/dashboard.json");
const OF_THE_MANAGER: [&str; 10] = [
    "role",
    "sweeps_total",
    "last_sweep_seconds",
    "smps_total",
    "traps_total",
    "moved_routes_total",
    "sa_requests_total",
    "drained",
    "damped_links",
    "inactive_links",
];

fn promtool(line: &str) -> Command {
    let mut command = Command::new("promtool");
    command.args(line.split(' ')).current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| word.starts_with("qpzero_")).collect()
}

#[test]
fn the_classic_format_passes_and_has_every_metric_that_the_rules_and_the_dashboard_use() {
    let mut patient = Patient::up("demo");
    patient.console("Cable \"leaf-1\"[5] vendor \"a\\\" rx -20\nDescribe \"leaf-1\" \"b\\\"");
    let metrics = patient.ours("monitor --once").run().ok();
    assert!(
        metrics.contains("port=\"5\",quantity=\"receive_power\"} 2\n") && metrics.contains("port=\"5\"} 0.00001\n")
    );
    if have(&["promtool"]) {
        patient.write("metrics", &metrics);
        let mut check = Command::new("sh");
        check.args(["-c", "promtool check metrics <metrics"]).current_dir(patient.served.folder()).run().ok();
    }
    let (served, used) = (metric_names(&metrics), &metric_names(ALERTS) | &metric_names(DASHBOARD));
    let others = used.difference(&served).map(|name| name.trim_start_matches("qpzero_sm_"));
    assert_eq!(BTreeSet::from_iter(others), OF_THE_MANAGER.into());
}

#[test]
fn the_rules_fire_when_they_should_and_the_dashboards_queries_parse() {
    if !have(&["promtool"]) {
        return;
    }
    promtool("check rules --lint-fatal packaging/monitoring/alerts.yml").run().ok();
    promtool("test rules tests/doctor/alerts_test.yml").run().ok();

    let dashboard: Value = serde_json::from_str(&DASHBOARD.replace("$__rate_interval", "5m")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array());
    let rule = |(number, target): (usize, &Value)| json!({"record": format!("query{number}"), "expr": target["expr"]});
    let rules: Vec<_> = targets.flatten().enumerate().map(rule).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string()).unwrap();
    assert!(rules.len() > 20 && promtool("check rules").arg(file.path()).run().ok().contains("SUCCESS"));
}
