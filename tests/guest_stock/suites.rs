//! Judges that take too long for every change. `tests/vm/suites` runs them.

use support::Guest;

use crate::{both_families, count, with_two_cards};

fn rdma_cores_own_tests(family: &str, profile: &str, known_failures: &[&str]) {
    let Some(guest) = Guest::new() else { return };
    let run = guest
        .profile(profile)
        .option("--timeout", "3600")
        .run(&format!("family={family}\n{}", include_str!("pyverbs.sh")));
    let results = run.section("results");
    let failed = results.lines().filter_map(|line| line.strip_prefix("ERROR: ").or(line.strip_prefix("FAIL: ")));
    let failed: Vec<_> = failed.filter_map(|line| line.split(' ').next()).collect();
    println!("{family}: {} passed, and these failed: {failed:?}", results.matches("ok\n").count());
    assert!(results.contains("\nRan ") && failed == known_failures, "{results}");
}

#[test]
#[ignore = "takes minutes; tests/vm/suites runs it"]
fn rdma_cores_own_tests_on_mlx4() {
    rdma_cores_own_tests("mlx4", "connectx3-pro", &[]);
}

#[test]
#[ignore = "takes minutes; tests/vm/suites runs it"]
fn rdma_cores_own_tests_on_mlx5() {
    rdma_cores_own_tests("mlx5", "connectx4", &[]);
}

#[test]
#[ignore = "takes minutes; tests/vm/suites runs it"]
fn ucx_and_open_mpi_run_over_rc() {
    let Some(guest) = both_families() else { return };
    let run = guest.option("--timeout", "3600").run(&with_two_cards(include_str!("middleware.sh"))).ok();
    for section in ["tag_bw rc_v", "ucp_put_bw rc_v", "tag_bw rc_x", "ucp_get rc_x"] {
        assert_eq!(count(&run, section, "Final:"), 1, "{}", run.section(section));
    }
    for section in ["Open MPI on verbs", "Open MPI on UCX"] {
        let output = run.section(section);
        assert!(output.matches("Integrity check passed").count() > 20 && !output.contains("failed"), "{output}");
    }
    assert_eq!(run.section("complaints"), "");
}
