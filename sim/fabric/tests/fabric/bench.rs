//! A small fabric, and a hand that programs it: `left` - `a` - `b` - `right`, and `router` on `b`.

use std::time::Duration;

use fabric::NodeId;
use mad::attr::{LinearForwardingTable, PortInfo, SwitchInfo};
use mad::perf::PortCounters;
use mad::{Address, Attribute, DirectedPath, Mux, Packet, Pipeline, PortState, Wire, class, method};
use qpzero_sim::{Options, SimWire, Simulator};

const FILE: &str = r#"
Ca 1 "left"
[1] "a"[1] # 4xFDR

Switch 4 "a"
[1] "left"[1] # 4xFDR
[2] "b"[3] # 4xFDR

Switch 4 "b"
[1] "right"[1] # 4xFDR
[2] "router"[1] # 4xFDR
[3] "a"[2] # 4xFDR

Ca 1 "right"
[1] "b"[1] # 4xFDR

Rt 1 "router"
[1] "b"[2] # 4xFDR
"#;

/// Paths from `left`. The nodes get the LIDs 1 to 5, in this order.
pub const LEFT: &[u8] = &[];
pub const A: &[u8] = &[1];
pub const B: &[u8] = &[1, 2];
pub const RIGHT: &[u8] = &[1, 2, 1];
pub const ROUTER: &[u8] = &[1, 2, 2];
const LINKED: [(&[u8], u32); 8] = [(LEFT, 1), (A, 1), (A, 2), (B, 1), (B, 2), (B, 3), (RIGHT, 1), (ROUTER, 1)];

pub struct Bench {
    pub sim: Simulator,
    /// On `left`.
    pub port: Mux<SimWire>,
    pub m_key: u64,
}

pub fn directed(method: u8, attribute: u16, modifier: u32, path: &[u8]) -> Packet {
    Packet::directed(method, attribute, modifier, &DirectedPath::from_ports(path).unwrap())
}

impl Bench {
    pub fn cold() -> Self {
        Self::with(Options::default())
    }

    pub fn with(options: Options) -> Self {
        let sim = Simulator::new(&fabric::parse("bench", FILE).unwrap().topology, options);
        Self { port: sim.open(NodeId(0), 1).unwrap(), sim, m_key: 0 }
    }

    pub fn active() -> Self {
        let mut bench = Self::cold();
        bench.address();
        bench.activate();
        bench
    }

    /// Gives out the LIDs and the routes. The manager is on `left`.
    pub fn address(&mut self) {
        for (lid, path) in (1..).zip([LEFT, A, B, RIGHT, ROUTER]) {
            self.change(path, 0, |info| info.with_lid(lid).with_sm_lid(1)).unwrap();
        }
        for (path, exits) in [(A, [255, 1, 0, 2, 2, 2]), (B, [255, 3, 3, 0, 1, 2])] {
            self.set(path, 0, exits.into_iter().collect::<LinearForwardingTable>()).unwrap();
            self.set(path, 0, SwitchInfo::default().with_linear_fdb_top(5).with_port_state_change(true)).unwrap();
        }
    }

    pub fn activate(&mut self) {
        for state in [PortState::Armed, PortState::Active] {
            for (path, number) in LINKED {
                self.change(path, number, |info| info.with_port_state(state as u8)).unwrap();
            }
        }
    }

    pub fn node(&self, name: &str) -> NodeId {
        self.sim.find(name).unwrap()
    }

    pub fn command(&self, line: &str) -> String {
        self.sim.command(line).unwrap()
    }

    pub fn pass(&self, milliseconds: u64) {
        self.sim.run_for(Duration::from_millis(milliseconds));
    }

    /// One try, which takes 200 ms if it gets no answer.
    pub fn ask(&mut self, to: Address, request: Packet) -> Option<Packet> {
        let mut pipeline = Pipeline::new(&mut self.port);
        pipeline.patience.retries = 0;
        pipeline.ask(to, request).unwrap().map(|message| message.packet())
    }

    pub fn try_get<T: Attribute>(&mut self, path: &[u8], modifier: u32) -> Option<T> {
        let answer =
            self.ask(Address::DIRECTED, directed(method::GET, T::ID, modifier, path).with_m_key(self.m_key))?;
        assert_eq!(answer.status(), 0);
        Some(answer.payload())
    }

    #[track_caller]
    pub fn get<T: Attribute>(&mut self, path: &[u8], modifier: u32) -> T {
        self.try_get(path, modifier).expect("no answer")
    }

    /// The error is the status, or `None` without an answer.
    pub fn set<T: Attribute>(&mut self, path: &[u8], modifier: u32, value: T) -> Result<T, Option<u16>> {
        let request = directed(method::SET, T::ID, modifier, path).with_m_key(self.m_key).with_payload(&value);
        let answer = self.ask(Address::DIRECTED, request).ok_or(None)?;
        if answer.status() == 0 { Ok(answer.payload()) } else { Err(Some(answer.status())) }
    }

    pub fn change(
        &mut self,
        path: &[u8],
        modifier: u32,
        change: impl FnOnce(PortInfo) -> PortInfo,
    ) -> Result<PortInfo, Option<u16>> {
        let info: PortInfo = self.get(path, modifier);
        self.set(path, modifier, change(info.with_port_state(0).with_physical_state(0)))
    }

    pub fn counters_via(&mut self, to: Address, port: u8) -> Option<PortCounters> {
        let request = Packet::request(class::PERFORMANCE, method::GET, PortCounters::ID, 0);
        self.ask(to, request.with_payload(&PortCounters::default().with_port_select(port)))
            .map(|answer| answer.payload())
    }

    pub fn counters(&mut self, lid: u16, port: u8) -> Option<PortCounters> {
        self.counters_via(Address::qp1(lid), port)
    }

    /// A wire on `left` that gets the traps.
    pub fn manager(&self) -> SimWire {
        let mut wire = self.sim.wire(NodeId(0), 1).unwrap();
        wire.set_is_sm(true).unwrap();
        self.pass(1);
        traps(&mut wire).into_iter().for_each(|(from, trap)| _ = wire.send(&from, &trap.into_response(0)));
        wire
    }
}

pub fn traps(wire: &mut SimWire) -> Vec<(Address, Packet)> {
    let mut packet = Packet::default();
    std::iter::from_fn(|| Some((wire.receive(&mut packet).unwrap()?, packet))).collect()
}
