//! A host that sends without waiting, and neither acknowledges nor answers anything.

use mad::sa::{self, *};
use mad::{Address, Packet, Wire, method};
use sim::{SimWire, Simulator};

use crate::harness::{TO_CREATE, group, member};
use crate::registrations::subscription;

pub struct Flooder {
    wire: SimWire,
    sa: Address,
    gid: Gid,
    lid: u16,
    tid: u64,
    random: fastrand::Rng,
}

impl Flooder {
    pub fn new(sim: &Simulator, host: &str) -> Self {
        let mut wire = sim.wire(sim.find(host).unwrap(), 1).unwrap();
        let port = wire.status().unwrap();
        let (sa, gid) = (Address::qp1(port.sm_lid), Gid::new(port.gid_prefix, port.guid));
        Self { wire, sa, gid, lid: port.lid, tid: 0, random: fastrand::Rng::with_seed(1) }
    }

    pub fn send(&mut self, request: Packet) {
        self.tid += 1;
        self.send_as(self.tid, request);
    }

    pub fn send_as(&mut self, tid: u64, mut request: Packet) {
        request.0[8..16].copy_from_slice(&tid.to_be_bytes());
        assert!(self.wire.send(&self.sa, &request).unwrap());
        self.wire.flush().unwrap();
    }

    /// What has arrived.
    pub fn received(&mut self) -> impl Iterator<Item = Packet> {
        std::iter::from_fn(|| {
            let mut packet = Packet::default();
            self.wire.receive(&mut packet).unwrap().map(|_| packet)
        })
    }

    pub fn path_query(&self, to: u16) -> Packet {
        let query = PathRecord::default().with_sgid(self.gid).with_dlid(to);
        sa::request(method::GET, &query, PathRecord::SGID | PathRecord::DLID)
    }

    /// A join, with Set, or a leave, with Delete.
    pub fn membership(&self, method: u8, number: u32) -> Packet {
        let mask = TO_CREATE | McMemberRecord::MGID | McMemberRecord::PORT_GID | McMemberRecord::JOIN_STATE;
        sa::request(method, &member(group(number)).with_port_gid(self.gid), mask)
    }

    /// The first segment of a request whose others never come.
    pub fn unfinished_transfer() -> Packet {
        let request = sa::request(method::GET_MULTI, &MultiPathRecord::default(), 0).with_rmpp_version(1);
        request.with_rmpp_type(1).with_rmpp_active(true).with_rmpp_first(true).with_rmpp_segment(1)
    }

    /// Sends requests of every kind that leaves something behind. What they name keeps changing, so that anything
    /// which is not given back adds up.
    pub fn send_mixture(&mut self, count: usize) {
        // Building requests is most of the work of an unoptimized test.
        let paths: Vec<_> = (0..8).map(|_| self.random.u16(..30)).collect();
        let paths: Vec<_> = paths.into_iter().map(|lid| self.path_query(lid)).collect();
        let unfinished = Self::unfinished_transfer();
        for _ in 0..count {
            let (kind, fresh) = (self.random.u8(..32), self.random.u32(..));
            let change = if self.random.bool() { method::SET } else { method::DELETE };
            let recent = (self.tid / 2000) as u32 * 2 + fresh % 2;
            let service = |id: u32| ServiceRecord::default().with_service_id(id.into()).with_gid(self.gid);
            let alias = || [0, 0x77 << 32 | u64::from(fresh)].into_iter().collect();
            let request = match kind {
                0 => sa::request(method::GET_TABLE, &SwitchInfoRecord::default(), 0),
                1 | 2 => unfinished,
                3 => self.membership(change, recent),
                4 => self.membership(method::DELETE, recent.saturating_sub(2)),
                5 => sa::request(method::SET, &service(fresh).with_lease(1), 0x13),
                6 => sa::request(change, &service(fresh % 64), 3),
                7 => sa::request(method::SET, &subscription(fresh as u16 % 100).with_subscribe((fresh >> 31) as u8), 0),
                8 => sa::request(change, &GuidInfoRecord::default().with_lid(self.lid).with_table(alias()), 0x23),
                9 => paths[0].with_sa_key(fresh.into()),
                10..16 => paths[0].with_attribute(fresh as u16),
                _ => paths[fresh as usize % 8],
            };
            self.send(request);
        }
    }
}
