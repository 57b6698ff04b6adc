//! Turns switches and the cables between them into a topology with hosts, ports and GUIDs.

use fastrand::Rng;
use mad::NodeKind;

use super::Variation;
use crate::{LAST_UNICAST_LID, MOST_PORTS, Node, NodeId, PortId, Topology};

/// Generated GUIDs are locally administered EUI-64s, so they are no real device's.
const FIRST_HOST_GUID: u64 = 0x0200_0000_0010_0000;
const FIRST_SWITCH_GUID: u64 = 0x0200_0000_0020_0000;

/// Mellanox's OUI, a ConnectX-3 and a SwitchX, as `ibnetdiscover` shows them on real fabrics.
const VENDOR_ID: u32 = 0x2c9;
const HOST_DEVICE_ID: u16 = 0x1003;
const SWITCH_DEVICE_ID: u16 = 0xc738;

#[derive(Default)]
pub struct Plan {
    names: Vec<String>,
    hosts: Vec<usize>,
    /// Ports are handed out to hosts first, then to these in order.
    cables: Vec<(usize, usize)>,
    /// The fewest ports that a switch has.
    radix: usize,
    /// The switch that the first host's second port is cabled to.
    pub second_port: Option<usize>,
}

/// Checks a number of nodes, which is `None` if computing it overflowed.
pub fn addressable(nodes: Option<usize>) -> Result<usize, String> {
    let fits = nodes.filter(|&nodes| nodes <= LAST_UNICAST_LID.into());
    fits.ok_or_else(|| format!("it needs more than the {LAST_UNICAST_LID} LIDs of a subnet"))
}

/// Checks the number of ports of one switch.
pub fn buildable(ports: usize) -> Result<u8, String> {
    let fits = u8::try_from(ports).ok().filter(|&ports| ports <= MOST_PORTS);
    fits.ok_or_else(|| format!("a switch would need {ports} ports, and can have {MOST_PORTS}"))
}

impl Plan {
    pub fn with_radix(radix: usize) -> Self {
        Self { radix, ..Self::default() }
    }

    pub fn switch(&mut self, name: String, hosts: usize) -> usize {
        self.names.push(name);
        self.hosts.push(hosts);
        self.names.len() - 1
    }

    pub fn cable(&mut self, a: usize, b: usize) {
        self.cables.push((a, b));
    }

    pub fn build(mut self, variation: &Variation, random: &mut Rng) -> Result<Topology, String> {
        let switch_count = self.names.len();
        let host_switches = self.place_hosts(variation, random)?;
        let loopbacks: Vec<_> = (0..variation.loopbacks).map(|_| random.usize(..switch_count)).collect();
        let mut needed = vec![0; switch_count];
        host_switches.iter().chain(&self.second_port).for_each(|&switch| needed[switch] += 1);
        loopbacks.iter().for_each(|&switch| needed[switch] += 2);
        self.cables.iter().flat_map(|&(a, b)| [a, b]).for_each(|switch| needed[switch] += variation.parallel);

        let sizes = needed.iter().map(|&needed| buildable(needed.max(self.radix).max(1)));
        let sizes = sizes.collect::<Result<Vec<_>, _>>()?;
        crate::check_port_total(host_switches.len() + sizes.iter().map(|&size| usize::from(size)).sum::<usize>())?;

        let mut topology = Topology::new();
        for host in 0..host_switches.len() {
            let ports = if host == 0 && self.second_port.is_some() { 2 } else { 1 };
            let guid = FIRST_HOST_GUID + 4 * host as u64;
            topology.add(node(NodeKind::Adapter, guid, ports, format!("host-{}", host + 1)));
        }
        for (switch, (name, ports)) in self.names.drain(..).zip(sizes).enumerate() {
            topology.add(node(NodeKind::Switch, FIRST_SWITCH_GUID + switch as u64, ports, name));
        }

        let mut used = vec![0; switch_count];
        let mut next_port = |switch: usize| {
            used[switch] += 1;
            NodeId((host_switches.len() + switch) as u32).port(used[switch])
        };
        let mut links: Vec<(PortId, PortId)> = Vec::new();
        links.extend((0..).zip(&host_switches).map(|(host, &switch)| (NodeId(host).port(1), next_port(switch))));
        let second_port = self.second_port.filter(|_| !host_switches.is_empty());
        links.extend(second_port.map(|switch| (NodeId(0).port(2), next_port(switch))));
        let trunks = self.cables.iter().flat_map(|&cable| std::iter::repeat_n(cable, variation.parallel));
        let mut trunks: Vec<_> = trunks.map(|(a, b)| (next_port(a), next_port(b))).collect();
        cut(&mut trunks, topology.len(), variation.cut_percent, random);
        links.extend(trunks);
        links.extend(loopbacks.iter().map(|&switch| (next_port(switch), next_port(switch))));
        for (a, b) in links {
            topology.connect(a, b, variation.rate).map_err(|error| error.to_string())?;
        }
        let origin = topology.end_ports().next();
        topology.origin = origin;
        Ok(topology)
    }

    /// The switch of each host.
    fn place_hosts(&self, variation: &Variation, random: &mut Rng) -> Result<Vec<usize>, String> {
        let count = |planned: usize| if planned == 0 { 0 } else { variation.hosts.unwrap_or(planned) };
        let total: usize = self.hosts.iter().map(|&planned| count(planned)).sum();
        addressable(Some(total + variation.upper_hosts + self.names.len()))?;
        let mut upper: Vec<_> = (0..self.hosts.len()).filter(|&switch| self.hosts[switch] == 0).collect();
        if upper.is_empty() {
            upper.extend(0..self.hosts.len());
        }
        let regular = self.hosts.iter().enumerate().flat_map(|(switch, &n)| std::iter::repeat_n(switch, count(n)));
        Ok(regular.chain((0..variation.upper_hosts).map(|_| upper[random.usize(..upper.len())])).collect())
    }
}

fn node(kind: NodeKind, guid: u64, ports: u8, name: String) -> Node {
    let mut node = Node::new(kind, guid, ports, name.clone());
    node.id = name;
    node.vendor_id = VENDOR_ID;
    node.device_id = if node.is_switch() { SWITCH_DEVICE_ID } else { HOST_DEVICE_ID };
    node
}

/// Removes a share of the links at random, sparing a spanning tree.
fn cut(links: &mut Vec<(PortId, PortId)>, node_count: usize, percent: f64, random: &mut Rng) {
    let mut to_cut = (links.len() as f64 * percent / 100.0).round() as usize;
    random.shuffle(links);
    let mut leader: Vec<_> = (0..node_count).collect();
    let mut joins_two_parts = |&(a, b): &(PortId, PortId)| {
        let [a, b] = [a, b].map(|end| {
            let mut node = end.node.index();
            while leader[node] != node {
                leader[node] = leader[leader[node]];
                node = leader[node];
            }
            node
        });
        leader[a] = b;
        a != b
    };
    let (tree, mut spare): (Vec<_>, Vec<_>) = links.drain(..).partition(|link| joins_two_parts(link));
    to_cut = to_cut.min(spare.len());
    spare.truncate(spare.len() - to_cut);
    links.extend(tree.into_iter().chain(spare));
}
