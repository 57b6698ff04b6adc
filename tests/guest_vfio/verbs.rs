//! Stock verbs programs that share a card with the service.

use cards::Command;
use support::{Guest, VerbsCases};

use crate::{assert_has, run};

/// The commands that make an object for a client, each with the one that destroys it.
const OBJECTS: [(&str, &str); 9] = [
    ("SW2HW_MPT", "HW2SW_MPT"),
    ("SW2HW_CQ", "HW2SW_CQ"),
    ("SW2HW_SRQ", "HW2SW_SRQ"),
    ("CREATE_MKEY", "DESTROY_MKEY"),
    ("CREATE_CQ", "DESTROY_CQ"),
    ("CREATE_QP", "DESTROY_QP"),
    ("CREATE_RMP", "DESTROY_RMP"),
    ("ALLOC_PD", "DEALLOC_PD"),
    ("ALLOC_UAR", "DEALLOC_UAR"),
];

/// How many of each the card had when the program that rings until the end had made its objects.
fn objects(commands: &[Command]) -> [usize; 9] {
    let count = |commands: &[Command], name| commands.iter().filter(|command| command.name() == name).count();
    let end = commands.iter().rposition(|command| command.name() == "RTR2RTS_QP").unwrap();
    OBJECTS.map(|(make, destroy)| count(&commands[..end], make) - count(&commands[..end], destroy))
}

fn programs_share_the_card(family: &str, profile: &str) {
    let Some(guest) = Guest::new() else { return };
    let Some(cases) = VerbsCases::build() else { return };
    let kills = std::env::var("QPZERO_KILLS").unwrap_or("20".into());
    let script = format!(
        "family={family} kills={kills} verbs=/tmp/verbs\ncp '/host{}' $verbs\n{}",
        cases.path(),
        include_str!("verbs.sh")
    );
    let run = run(guest.profile(profile).option("--timeout", "3600"), &script);
    assert_eq!(run.section("cases").matches("ok ").count(), VerbsCases::COUNT, "{:?}", run.ran);
    assert_has(&run, "without the service", &["ok no_system_calls"]);
    assert_has(&run, "ibv_rc_pingpong", &["20 iters in"]);
    assert_has(&run, "ibv_xsrq_pingpong", &["success"]);
    assert_has(&run, "ib_write_bw", &["65536      50"]);
    assert_has(&run, "perf", &[&format!("provider {family}"), "mismatches    0"]);
    assert_has(&run, "in socket_group", &["the config's verbs_group", "status 1"]);
    assert_has(&run, "in verbs_group", &["ok every_byte"]);
    assert_has(&run, "over the limit on locked memory", &["ulimit -l", "status 1"]);
    assert_has(&run, "kills", &["ok kills"]);
    assert_eq!(run.section("the service dies"), "running\nsurvived\n");
    assert_has(&run, "the service ends", &["running\nsurvived\n"]);
    assert_eq!(run.section("pinned"), "0\n");
    let complaints: Vec<_> = run.section("complaints").lines().collect();
    assert!(matches!(complaints[..], [only] if only.ends_with("RLIMIT_MEMLOCK (32768) exceeded")), "{complaints:?}");

    let mut loads = Command::parse_trace(&run.trace).unwrap();
    loads.retain(|commands| commands.iter().any(|command| command.name() == "RTR2RTS_QP"));
    assert_eq!(objects(&loads[0]), objects(&loads[1]), "after every program and kill, against a fresh card");
}

#[test]
fn programs_share_an_mlx4_card() {
    programs_share_the_card("mlx4", "connectx3-pro");
}

#[test]
fn programs_share_an_mlx5_card() {
    programs_share_the_card("mlx5", "connectx4");
}
