//! The `qos-ulps` section: shorthand for rules that match one upper-layer protocol.

use super::{Level, PortGroup, QosPolicy, Ranges, Rule};

// A service ID is a protocol's prefix and a TCP port (OpenSM, osm_qos_policy.h).
const SDP_PREFIX: u64 = 0x0001_0000;
const RDMA_CM_TCP_PREFIX: u64 = 0x0106_0000;

/// Adds the rules for one line. `selector` is what stands before the colon, in lower case.
pub(super) fn add(policy: &mut QosPolicy, selector: &str, level: Level) -> Result<(), String> {
    let (protocol, criterion) = selector.split_once(',').unwrap_or((selector, ""));
    let criterion = criterion.trim();
    let name_end = criterion.find(|c: char| !c.is_ascii_lowercase() && c != '-');
    let (name, list) = criterion.split_at(name_end.unwrap_or(criterion.len()));
    let mut rule = Rule { level, ..Rule::default() };
    match (protocol.trim(), name, list.is_empty()) {
        ("sdp", "", true) => rule.service_ids = services(SDP_PREFIX, "0-0xffff")?,
        ("rds", "", true) => rule.service_ids = services(RDMA_CM_TCP_PREFIX, "0x48ca")?,
        ("iser", "", true) => rule.service_ids = services(RDMA_CM_TCP_PREFIX, "0x0cbc")?,
        ("ipoib", "", true) => rule.partitions.add_p_keys("0x7fff")?,
        ("sdp", "port-num", _) => rule.service_ids = services(SDP_PREFIX, list)?,
        ("rds" | "iser", "port-num", _) => rule.service_ids = services(RDMA_CM_TCP_PREFIX, list)?,
        ("ipoib" | "any", "pkey", _) => rule.partitions.add_p_keys(list)?,
        ("any", "service-id", _) => rule.service_ids.add(name, list, u64::MAX)?,
        ("any" | "srp", "target-port-guid", _) => rule.destinations = group(policy, name, list)?,
        ("any", "source-port-guid", _) => rule.sources = group(policy, name, list)?,
        ("any", "source-target-port-guid", _) => {
            rule.destinations = group(policy, name, list)?;
            let from = Rule { sources: rule.destinations.clone(), destinations: Vec::new(), ..rule.clone() };
            policy.rules.push(from);
        }
        _ => {
            return Err(format!(
                "{selector:?} is not a known match, such as `default`, `ipoib, pkey N`, `sdp`, `rds`, \
                 `iser, port-num N`, `srp, target-port-guid N` or `any, service-id N`"
            ));
        }
    }
    policy.rules.push(rule);
    Ok(())
}

fn services(prefix: u64, ports: &str) -> Result<Ranges, String> {
    let mut numbers = Ranges::default();
    numbers.add("port-num", ports, 0xffff)?;
    Ok(Ranges(numbers.0.iter().map(|range| prefix + range.start()..=prefix + range.end()).collect()))
}

/// Makes a port group of a list of GUIDs, and returns it as a rule refers to it.
fn group(policy: &mut QosPolicy, name: &str, list: &str) -> Result<Vec<usize>, String> {
    let mut group = PortGroup::default();
    group.guids.add(name, list, u64::MAX)?;
    policy.groups.push(group);
    Ok(vec![policy.groups.len() - 1])
}
