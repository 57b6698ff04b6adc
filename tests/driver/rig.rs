//! A modelled card with each port cabled straight to a simulated adapter.

use cards::{Cable, Family, Model, Profile, Setup, StoredType};
use connectx::{Card, Options};
use fabric::{Node, NodeId, Topology};
use mad::attr::{NodeInfo, PortInfo};
use mad::{
    Address, Attribute, DirectedPath, Layout, MadPort, Mux, NodeKind, Packet, Pipeline, PortState, Rate, Speed, Width,
    Wire, method,
};
use sim::{Clock, SimWire, Simulator};
use sysfs::PortType;

pub const CARD_GUID: u64 = 0x0002_c903_0010_0000;
pub const PEER_GUID: u64 = 0x0002_c903_0020_0000;
pub const CARD_LID: u16 = 0x14;
pub const PEER_LID: u16 = 0x31;
pub const PREFIX: u64 = 0xfec0_0000_0000_0007;
/// Of mlx4: with 64-byte entries; with system event queues and MAD_DEMUX; with 32-byte entries and no management
/// events. Of mlx5: without virtual ports, and with.
pub const PROFILES: [&str; 5] = ["connectx3", "connectx3-pro", "connectx2", "connectx4", "connectx6"];
/// One of each family.
pub const CARDS: [&str; 2] = ["connectx3", "connectx4"];

pub type Port = Mux<Box<dyn Wire>>;

pub struct Rig {
    pub simulator: Simulator,
    pub model: Model,
    pub node: NodeId,
    pub peer: NodeId,
}

pub fn setup(profile: &str) -> Setup {
    Setup { profile: Profile::named(profile).unwrap(), record: true, ..Setup::default() }
}

pub fn types(port_types: &[PortType]) -> Options {
    Options { name: "mlx4_0".into(), port_types: port_types.into(), ..Options::default() }
}

pub fn node_query(ports: &[u8]) -> Packet {
    Packet::directed(method::GET, NodeInfo::ID, 0, &DirectedPath::from_ports(ports).unwrap())
}

impl Rig {
    pub fn new(profile: &str) -> Self {
        Self::with(setup(profile))
    }

    /// Every port is on one Ethernet hub, and an mlx5 card is set to match.
    pub fn ethernet(profile: &str) -> Self {
        Self::with(Setup { cables: [Cable::Ethernet; 2], stored_types: [StoredType::Eth; 2], ..setup(profile) })
    }

    pub fn with(setup: Setup) -> Self {
        let mut topology = Topology::new();
        let node = topology.add(Node::new(NodeKind::Adapter, CARD_GUID, setup.profile.ports(), "card"));
        let peer = topology.add(Node::new(NodeKind::Adapter, PEER_GUID, 2, "peer"));
        for port in 1..=setup.profile.ports() {
            topology.connect(node.port(port), peer.port(port), Rate::new(Width::X4, Speed::Qdr)).unwrap();
        }
        let simulator = Simulator::new(&topology, sim::Options { clock: Clock::Real, ..Default::default() });
        Self { model: Model::new(&simulator, node, setup).unwrap(), simulator, node, peer }
    }

    pub fn is_mlx5(&self) -> bool {
        self.model.profile().family == Family::Mlx5
    }

    pub fn try_load(&self, options: &Options) -> connectx::Result<Box<dyn Card>> {
        connectx::load(self.model.open(), options)
    }

    pub fn load(&self) -> Box<dyn Card> {
        self.try_load(&types(&[])).unwrap()
    }

    /// A loaded card whose first link is Active, with an LMC of 2 and the peer for its subnet manager.
    pub fn active(&self) -> (Box<dyn Card>, Port) {
        let mut card = self.load();
        let mut port = Mux::new(card.take_wire(1).unwrap());
        activate(&mut port);
        (card, port)
    }

    pub fn peer_wire(&self) -> SimWire {
        self.simulator.wire(self.peer, 1).unwrap()
    }

    /// The card holds nothing, is free for another driver, and was never misused.
    #[track_caller]
    pub fn assert_clean(&self, when: &str) {
        let counts = self.model.counts();
        assert_eq!((counts.dma_mappings, counts.dma_bytes, counts.firmware_bytes), (0, 0, 0), "{when}");
        assert!(!self.model.is_owned(), "{when}");
        assert_eq!(self.model.refusals(), [], "{when}");
    }
}

/// The answer to a request, which must be a success.
#[track_caller]
pub fn ask(port: &mut dyn MadPort, to: Address, request: Packet) -> Packet {
    let mut pipeline = Pipeline::new(port);
    pipeline.patience.timeout = std::time::Duration::from_secs(30);
    let answer = pipeline.ask(to, request).unwrap().expect("an answer").packet();
    assert_eq!(answer.status(), 0, "{answer:?}");
    answer
}

/// Reads, changes and writes an attribute of the node at the end of `path`.
pub fn edit<A: Attribute>(port: &mut dyn MadPort, path: &[u8], modifier: u32, change: impl FnOnce(A) -> A) {
    let request = |method| Packet::directed(method, A::ID, modifier, &DirectedPath::from_ports(path).unwrap());
    let value = change(ask(port, Address::DIRECTED, request(method::GET)).payload());
    ask(port, Address::DIRECTED, request(method::SET).with_payload(&value));
}

pub fn edit_port(port: &mut dyn MadPort, path: &[u8], change: impl FnOnce(PortInfo) -> PortInfo) {
    edit(port, path, 1, |info: PortInfo| change(info.with_port_state(0).with_physical_state(0)));
}

pub fn activate(port: &mut dyn MadPort) {
    for state in [PortState::Armed, PortState::Active] {
        for (path, lid, lmc) in [(&[][..], CARD_LID, 2), (&[1], PEER_LID, 0)] {
            edit_port(port, path, |info| {
                let addressed = info.with_lid(lid).with_lmc(lmc).with_sm_lid(PEER_LID).with_gid_prefix(PREFIX);
                addressed.with_operational_vls(3).with_port_state(state as u8)
            });
        }
    }
}

/// The next MAD on a wire, with `meanwhile` run until there is one.
#[track_caller]
pub fn next_mad(wire: &mut dyn Wire, mut meanwhile: impl FnMut()) -> (Address, Packet) {
    let (mut packet, mut from) = (Packet::from_bytes(&[]), None);
    support::wait_until("a MAD", || {
        meanwhile();
        from = wire.receive(&mut packet).unwrap();
        from.is_some()
    });
    (from.unwrap(), packet)
}

/// What the health check says, once it finds the card failed.
pub fn await_failure(card: &mut dyn Card) -> String {
    support::wait_until("the card's failure", || card.check_health().is_err());
    card.check_health().unwrap_err().to_string()
}

pub fn send(wire: &mut dyn Wire, to: &Address, packet: &Packet) {
    assert!(wire.send(to, packet).unwrap());
    wire.flush().unwrap();
}

pub fn poll(port: &mut Port) {
    port.poll(port.now()).unwrap();
}
