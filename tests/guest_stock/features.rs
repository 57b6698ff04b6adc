//! The states of QPs, shared receive queues, UC, XRC, resizing, memory keys, multicast and IPoIB, on both models.

use support::VerbsCases;

use crate::{both_families, count, lines, with_two_cards};

#[test]
fn stock_linux_uses_every_kind_of_queue_and_key_on_both_families() {
    let Some(guest) = both_families() else { return };
    let Some(cases) = VerbsCases::build() else { return };
    let script = format!("verbs='/host{}'\n{}", cases.path(), include_str!("features.sh"));
    let run = guest.run(&with_two_cards(&script)).ok();
    assert_eq!(run.section("complaints"), "");
    for section in ["cases on mlx4", "cases on mlx5"] {
        assert_eq!(count(&run, section, "ok "), VerbsCases::COUNT, "{}{}", run.section(section), run.ran.stderr);
    }
    for program in ["ibv_srq_pingpong", "ibv_uc_pingpong", "ibv_xsrq_pingpong"] {
        let passed = lines(&run, program).iter().any(|line| line.contains("200 iters in") || line == "success");
        assert!(passed, "{}", run.section(program));
    }
    assert!(!(run.ran.stdout.clone() + &run.ran.stderr).contains("invalid data"));
    for program in ["ib_send_bw", "ib_send_lat", "ib_write_bw", "ib_read_bw"] {
        assert_eq!(count(&run, program, "5000 200 "), 1, "{}", run.section(program));
    }
    // A million bytes take 490 datagrams. Fewer packets show that the card cut them up, or that a connection took them.
    for section in ["datagram mode", "connected mode"] {
        let [verdict, packets] = &lines(&run, section)[..] else { panic!("{}", run.section(section)) };
        assert!(
            verdict == "intact" && packets.parse::<u32>().unwrap() < 400,
            "{section}: {verdict}, {packets} packets"
        );
    }
}
