//! Which links the routes stay off: those that are drained, and those that are damped.

use fabric::{PortId, Topology};
use routing::Avoided;

use super::Manager;
use crate::drains::{Drain, MOST_DRAINS};
use crate::order::Order;
use crate::status::{Avoidance, Damped};

/// A refusal names so many hosts.
const MOST_NAMED: usize = 100;

/// The drains and the damped links, and what has become of each.
#[derive(Default)]
pub(super) struct Avoidances {
    pub drained: Vec<(Drain, Avoidance)>,
    pub damped: Vec<Damped>,
}

impl Manager {
    /// A damped link gives way before a drain does, whose cable may be pulled at any moment.
    pub(super) fn avoid(&self, topology: &Topology) -> (Avoided, Avoidances) {
        let (flapping, drains) = (self.damping.flapping(topology), &self.port_db.drains);
        let damped = flapping.iter().map(|(known, fits)| if *fits { known.link.ports(topology) } else { Vec::new() });
        let sets: Vec<_> = damped.chain(drains.iter().map(|drain| drain.ports(topology))).collect();
        let avoided = Avoided::new(topology, &sets);
        let mut states = sets.iter().zip(&avoided.gave_way).map(|(ports, &gave_way)| match gave_way {
            true => Avoidance::GaveWay,
            false if ports.is_empty() => Avoidance::Absent,
            // The cable in a drained port may have been moved to a host.
            false if !hosts_behind(topology, ports).is_empty() => Avoidance::GaveWay,
            false => Avoidance::Avoided,
        });
        let damped = flapping.into_iter().zip(&mut states).map(|((known, fits), state)| Damped {
            link: known.link.clone(),
            drops: known.drops,
            until: known.damped.unwrap_or_default().1,
            state: if fits { state } else { Avoidance::OverLimit },
        });
        let damped = damped.collect();
        let avoidances = Avoidances { damped, drained: drains.iter().cloned().zip(states).collect() };
        (avoided, avoidances)
    }

    /// Takes the new states, and logs those that have given way.
    pub(super) fn note_avoidances(&mut self, new: Avoidances) {
        let given_way = |all: &Avoidances| -> Vec<_> {
            let damped = all.damped.iter().map(|damped| ("damping", &damped.link, damped.state));
            let all = damped.chain(all.drained.iter().map(|(drain, state)| ("drain", drain, *state)));
            all.filter(|(.., state)| *state == Avoidance::GaveWay)
                .map(|(kind, what, _)| format!("{kind} of {what}"))
                .collect()
        };
        let before = given_way(&self.avoidances);
        for what in given_way(&new).into_iter().filter(|what| !before.contains(what)) {
            tracing::warn!("the {what} gives way, since hosts would be cut off");
        }
        self.avoidances = new;
    }

    /// Carries out an order to drain or to undrain, or says why not. Any other changes nothing.
    pub(super) fn change_drains(&mut self, topology: &Topology, order: &Order) -> Result<(), String> {
        let mut drains = self.port_db.drains.clone();
        match order {
            Order::Undrain(ended) => drains.retain(|drain| ended.iter().all(|ended| !drain.has(ended.place.key()))),
            Order::Drain(asked) => {
                let in_force =
                    self.avoid(topology).1.drained.into_iter().filter(|(_, state)| *state == Avoidance::Avoided);
                let out: Vec<_> = in_force.flat_map(|(drain, _)| drain.ports(topology)).collect();
                let new: Vec<_> = asked.iter().flat_map(|drain| drain.ports(topology)).collect();
                let mut hosts = hosts_behind(topology, &new);
                hosts.extend(routing::hosts_cut_off(topology, &[out, new].concat()));
                if !hosts.is_empty() {
                    return Err(refusal(topology, hosts));
                }
                for drain in asked {
                    if drains.iter().all(|known| !known.has(drain.place.key())) {
                        drains.push(drain.clone());
                    }
                }
                if drains.len() > MOST_DRAINS {
                    return Err(format!("a subnet may have {MOST_DRAINS} drains; drain a whole switch, or end some"));
                }
            }
            _ => {}
        }
        let before = std::mem::replace(&mut self.port_db.drains, drains);
        for (verb, these, others) in
            [("drained", &self.port_db.drains, &before), ("undrained", &before, &self.port_db.drains)]
        {
            these.iter().filter(|drain| !others.contains(drain)).for_each(|drain| tracing::info!("{verb}: {drain}"));
        }
        Ok(())
    }
}

/// The host ports that are cabled to these.
fn hosts_behind(topology: &Topology, ports: &[PortId]) -> Vec<PortId> {
    let is_host = |peer: &PortId| !topology[peer.node].is_switch() && !topology[peer.node].is_aggregation_node();
    ports.iter().filter_map(|&port| topology.peer(port)).filter(is_host).collect()
}

fn refusal(topology: &Topology, mut hosts: Vec<PortId>) -> String {
    hosts.sort_unstable();
    hosts.dedup();
    let mut names: Vec<_> = hosts.iter().take(MOST_NAMED).map(|&host| topology.port_name(host)).collect();
    names.extend((hosts.len() > MOST_NAMED).then(|| format!("and {} more", hosts.len() - MOST_NAMED)));
    format!("nothing was drained, since that would cut off {}; stop those hosts first", names.join(", "))
}
