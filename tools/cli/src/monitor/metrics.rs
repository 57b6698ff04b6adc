//! A scrape in the OpenMetrics text format.

use std::fmt;
use std::sync::Arc;

use daemon::http::{self, label_value};
use health::monitor::{EXPORTED, Inventory, Key, Sample, Scrape};
use mad::{NodeKind, physical_state};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

pub type Labels = Vec<(&'static str, String)>;

pub fn encode(scrape: Scrape, inventory: Option<Arc<Inventory>>) -> Option<String> {
    let mut registry = Registry::with_prefix("qpzero");
    registry.register_collector(Box::new(Metrics(scrape, inventory)));
    http::open_metrics(&registry)
}

fn labels((guid, number): Key, description: &str, names: [&'static str; 3]) -> Labels {
    names.into_iter().zip([format!("{guid:#018x}"), label_value(description), number.to_string()]).collect()
}

pub fn family<M: EncodeMetric + Default, L: AsRef<[(&'static str, String)]>>(
    encoder: &mut DescriptorEncoder,
    (name, help): (&str, &str),
    samples: impl Iterator<Item = (L, M)>,
) -> fmt::Result {
    let mut encoder = encoder.encode_descriptor(name, help, None, M::default().metric_type())?;
    for (labels, sample) in samples {
        sample.encode(encoder.encode_family(&labels.as_ref())?)?;
    }
    Ok(())
}

pub fn single(encoder: &mut DescriptorEncoder, name: &str, help: &str, sample: impl EncodeMetric) -> fmt::Result {
    sample.encode(encoder.encode_descriptor(name, help, None, sample.metric_type())?)
}

struct Metrics(Scrape, Option<Arc<Inventory>>);

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "scrape {}", self.0.number)
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (encoder, snapshot) = (&mut encoder, &self.0.snapshot);
        let complete = ConstGauge::new(i64::from(self.0.is_complete()));
        single(encoder, "scrape_complete", "Whether every port on the fabric answered in time.", complete)?;
        single(
            encoder,
            "scrape_duration_seconds",
            "Time spent reading the fabric.",
            ConstGauge::new(self.0.took.as_secs_f64()),
        )?;
        let age = ConstGauge::new(snapshot.taken.elapsed().as_secs_f64());
        single(encoder, "topology_age_seconds", "Time since the fabric was last discovered.", age)?;
        single(
            encoder,
            "topology_discoveries",
            "Times the fabric was discovered.",
            ConstCounter::new(snapshot.discoveries),
        )?;
        let own = |sample: &Sample| labels(sample.key, &sample.entry.description, ["node_guid", "node", "port"]);
        let ports: Vec<_> = self.0.samples.iter().map(|sample| (own(sample), sample)).collect();
        self.encode_states(encoder, &ports)?;
        self.encode_counters(encoder, &ports)?;
        self.1.as_ref().map_or(Ok(()), |inventory| super::hardware::encode(encoder, inventory))
    }
}

impl Metrics {
    fn encode_states(&self, encoder: &mut DescriptorEncoder, ports: &[(Labels, &Sample)]) -> fmt::Result {
        let described = ports.iter().map(|(own, Sample { entry, .. })| {
            let kind = match entry.kind {
                NodeKind::Adapter => "adapter",
                NodeKind::Switch => "switch",
                NodeKind::Router => "router",
            };
            let peer = entry.peer.as_ref().map(|(key, name)| labels(*key, name, ["peer_guid", "peer", "peer_port"]));
            let all =
                [own.clone(), vec![("kind", kind.into()), ("lid", entry.lid.to_string())], peer.unwrap_or_default()];
            (all.concat(), ConstGauge::new(1i64))
        });
        family(encoder, ("port_link_info", "The port's node and the other end of its cable."), described)?;
        let mut gauge = |name, help, value: &dyn Fn(&Sample) -> Option<i64>| {
            family(
                encoder,
                (name, help),
                ports.iter().filter_map(|(own, sample)| Some((own, ConstGauge::new(value(sample)?)))),
            )
        };
        gauge("port_answered", "Whether the port gave its state and counters.", &|sample| {
            Some(self.0.is_answered(sample).into())
        })?;
        gauge("port_state", "1 Down, 2 Initializing, 3 Armed, 4 Active.", &|sample| Some(sample.info?.state() as i64))?;
        gauge("port_physical_state", "2 Polling, 3 Disabled, 5 LinkUp.", &|sample| {
            Some(sample.info?.physical_state().into())
        })?;
        gauge("port_rate_bytes_per_second", "The link's nominal rate, or 0 without a link.", &|sample| {
            self.rate(sample)
        })
    }

    fn rate(&self, sample: &Sample) -> Option<i64> {
        let (info, port) = (sample.info?, sample.entry.port?);
        if info.physical_state() != physical_state::LINK_UP {
            return Some(0);
        }
        // FDR10 reads as QDR here, and has the same nominal rate.
        let rate = info.rate(&self.0.snapshot.fabric.node(port.node).end_port(port.number)?.info)?;
        Some(i64::from(rate.mbps()) * 125_000)
    }

    fn encode_counters(&self, encoder: &mut DescriptorEncoder, ports: &[(Labels, &Sample)]) -> fmt::Result {
        let flaps = ports.iter().map(|(own, sample)| (own, ConstCounter::new(sample.entry.history.flaps)));
        family(encoder, ("port_link_flaps", "Times the link went down since the monitor started."), flaps)?;
        let mut saturated = Vec::new();
        for (index, counter) in EXPORTED.iter().enumerate() {
            let totals =
                ports.iter().filter_map(|(own, sample)| Some((own, sample.entry.history.total(index, self.0.number)?)));
            let stuck = totals.clone().filter(|(_, total)| total.is_saturated);
            saturated.extend(stuck.map(|(own, _)| [&own[..], &[("counter", counter.metric.into())]].concat()));
            let samples = totals.map(|(own, total)| (own, ConstCounter::new(total.sum.saturating_mul(counter.scale))));
            family(encoder, (&format!("port_{}", counter.metric), counter.help), samples)?;
        }
        let help = "A counter that has stopped at its highest value, and needs clearing.";
        family(
            encoder,
            ("port_counter_saturated", help),
            saturated.into_iter().map(|labels: Labels| (labels, ConstGauge::new(1i64))),
        )
    }
}
