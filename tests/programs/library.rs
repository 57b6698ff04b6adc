//! Our own programs find the simulator as the tools do.

use serde_json::Value;
use support::Run;

use crate::{Cluster, FAMILIES, HOSTS};

#[test]
fn perf_runs_on_a_simulated_host_without_exec_or_config() {
    for family in FAMILIES {
        let cluster = Cluster::new(family);
        for operation in ["send", "write", "read"] {
            let mut perf = cluster.served.ours(&["perf", operation, "--loopback", "--check", "-n", "20", "--json"]);
            let report: Value = serde_json::from_str(&perf.env("SIM_HOST", HOSTS[0]).run().ok()).unwrap();
            let found = ["provider", "device", "modelled", "mismatches"].map(|key| report[key].clone());
            assert_eq!(found, [family.into(), cluster.device.as_str().into(), true.into(), Value::from(0)]);
        }
        let refusal = cluster
            .served
            .ours(&["perf", "send", "--loopback", "-C", "mlx9_9"])
            .env("SIM_HOST", HOSTS[0])
            .run()
            .exits(2);
        assert!(refusal.stderr.contains(&format!("the service has {}", cluster.device)), "{refusal:?}");
        cluster.end();
    }
}
