//! The managers' Prometheus metrics.

use std::net::{SocketAddr, TcpListener};

use anyhow::Context;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use sm::Role;
use sm::status::{Counters, Status};
use sm::supervisor::Roster;

const ROLES: [(Role, &str); 4] = [
    (Role::Discovering, "discovering"),
    (Role::Standby, "standby"),
    (Role::Master, "master"),
    (Role::Inactive, "not_active"),
];

/// A metric's name, its help and its value.
type Metric<From, Value> = (&'static str, &'static str, fn(&From) -> Value);

const COUNTERS: [Metric<Counters, u64>; 5] = [
    ("qpzero_sm_sweeps", "Sweeps that have ended.", |counters| counters.sweeps),
    ("qpzero_sm_smps", "SMPs sent, with their retries.", |counters| counters.smps),
    ("qpzero_sm_traps", "Traps received.", |counters| counters.traps),
    ("qpzero_sm_moved_routes", "Forwarding entries that were given another port.", |counters| counters.moved),
    ("qpzero_sm_sa_requests", "Requests to subnet administration.", |counters| counters.sa_requests),
];

const GAUGES: [Metric<Status, f64>; 4] = [
    ("qpzero_sm_last_sweep_seconds", "How long the last sweep took.", |status| status.last_sweep.took.as_secs_f64()),
    ("qpzero_sm_drained", "Switches and links that are drained.", |status| status.drained.len() as f64),
    ("qpzero_sm_damped_links", "Links that are damped for flapping.", |status| status.damped.len() as f64),
    ("qpzero_sm_inactive_links", "Links that the master has not made Active.", |status| match status.outcome.role {
        Role::Master => status.outcome.inactive.len() as f64,
        // A standby's last sweep may be ten minutes old.
        _ => 0.0,
    }),
];

/// Serves them for as long as the process runs. A scrape sends nothing to the fabric, and never waits for a manager.
pub fn serve(address: SocketAddr, roster: Roster) -> anyhow::Result<()> {
    let listener = TcpListener::bind(address).with_context(|| format!("cannot serve metrics at {address}"))?;
    tracing::info!("serving the manager's metrics at http://{}/metrics", listener.local_addr()?);
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Managers(roster)));
    Ok(crate::http::serve_registry(listener, registry)?)
}

struct Managers(Roster);

impl std::fmt::Debug for Managers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Managers")
    }
}

impl Collector for Managers {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        let members = self.0.running();
        let managers: Vec<_> = members
            .iter()
            .map(|it| (format!("{:#018x}", it.port.guid()), it.control.counters(), it.control.status()))
            .collect();
        let mut roles =
            encoder.encode_descriptor("qpzero_sm_role", "1 for the manager's role.", None, MetricType::Gauge)?;
        for ((port, counters, _), (role, name)) in managers.iter().flat_map(|manager| ROLES.map(|role| (manager, role)))
        {
            ConstGauge::new(i64::from(counters.role == role))
                .encode(roles.encode_family(&[("port", port.as_str()), ("role", name)])?)?;
        }
        for (name, help, value) in COUNTERS {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (port, counters, _) in &managers {
                ConstCounter::new(value(counters)).encode(family.encode_family(&[("port", port.as_str())])?)?;
            }
        }
        for (name, help, value) in GAUGES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (port, status) in managers.iter().filter_map(|(port, _, status)| Some((port, status.as_deref()?))) {
                ConstGauge::new(value(status)).encode(family.encode_family(&[("port", port.as_str())])?)?;
            }
        }
        Ok(())
    }
}
