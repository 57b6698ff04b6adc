//! Runs the `sh` blocks of docs/two-hosts.md. The first line of each says on which host.

use support::Guest;

use crate::run;

const PAGE: &str = include_str!("../../docs/two-hosts.md");
const CABLE: &str = "Hca 2 \"a\"\n[1] \"b\"[1]\n\nHca 2 \"b\"\n[1] \"a\"[1]\n";

fn steps() -> String {
    let mut script = String::new();
    for block in PAGE.split("```").filter_map(|block| block.strip_prefix("sh\n")) {
        let (place, commands) = block.split_once('\n').unwrap();
        let hosts = match place {
            "# On A" => &["A"][..],
            "# On B" => &["B"],
            "# On both hosts" => &["A", "B"],
            other => panic!("{other:?} names no host"),
        };
        for &host in hosts {
            // The two share a kernel, which numbers the cards.
            let commands = if host == "B" { commands.replace("mlx4_0", "mlx4_1") } else { commands.into() };
            script += &format!("on {host} <<'STEP'\n{commands}STEP\n");
        }
    }
    script
}

#[test]
fn the_page_leads_to_ping_and_a_bandwidth_under_both_drivers() {
    let Some(guest) = Guest::new() else { return };
    let guest = guest.fabric_text(CABLE).option("--at", "a").option("--second-card", "b");
    let script = format!(
        "{}{}section reports\ngrep -h loopback A/report.txt B/report.txt\n",
        include_str!("two_hosts.sh"),
        steps()
    );
    let run = run(guest.option("--kernel-option", "iommu=pt").option("--timeout", "480"), &script);
    let said = &run.ran.stdout;
    for (words, count) in [
        ("State: Active", 2),
        ("can be taken", 2),
        ("No check failed.", 2),
        ("ok      port 1 RC loopback", 2),
        ("ok      port 1 UD loopback", 2),
        ("skipped port 2 loopback: no link", 2),
        ("provider rdma-core\nbandwidth", 1),
        ("provider mlx4\nbandwidth", 1),
    ] {
        assert_eq!(said.matches(words).count(), count, "{words} in\n{said}");
    }
    assert!(said.matches("bytes from 10.0.0.1").count() >= 2);
    // One kernel has an ib0 for each host, and one debugfs.
    let complaints = run.section("complaints");
    assert!(complaints.lines().all(|line| line.contains("in directory 'ipoib' already present")), "{complaints}");
}
