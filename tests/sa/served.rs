//! The demo fabric on a simulator's socket, with our subnet manager or stock OpenSM as a process.

use mad::method::SET;
use mad::sa::{Gid, McMemberRecord, ServiceRecord};
use support::{Daemon, Ran, Run, Served};

use crate::harness::{Host, group, guid, member};
use crate::registrations::subscription;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manager {
    Ours,
    OpenSm,
}

pub struct Subnet {
    manager: Daemon,
    pub served: Served,
}

impl Subnet {
    /// Brings the fabric up from `host-1`. `files` are written to the working folder first.
    pub fn start(manager: Manager, flags: &[&str], files: &[(&str, &str)]) -> Self {
        let served = Served::qpzero(&["sim", "demo"]);
        files.iter().for_each(|(name, text)| std::fs::write(served.folder().join(name), text).unwrap());
        let mut command = match manager {
            Manager::Ours => served.ours(&["sm"]),
            Manager::OpenSm => served.stock(&["opensm", "-d2", "-t", "5000"]),
        };
        let log = served.folder().join("sm.log");
        let mut manager = command.args(flags).arg("-f").arg(&log).start();
        let is_up = |_: &Daemon| std::fs::read_to_string(&log).is_ok_and(|text| text.contains("SUBNET UP"));
        manager.wait_until("the subnet is up", is_up);
        Self { manager, served }
    }

    /// A stock program on `host-2`.
    pub fn stock(&self, program_and_arguments: &[&str]) -> Ran {
        self.served.stock(program_and_arguments).env("SIM_HOST", "host-2").run()
    }

    /// Stock `saquery`, or ours, on `host-2`. A long timeout is given first, so that `query` may override it.
    pub fn saquery(&self, stock: bool, query: &str) -> Ran {
        let arguments = Vec::from_iter(["saquery", "-t", "30000"].into_iter().chain(query.split_whitespace()));
        if stock { self.stock(&arguments) } else { self.served.ours(&arguments).env("SIM_HOST", "host-2").run() }
    }

    pub fn host(&self, name: &str) -> Host {
        let client = client::Client::connect(&self.served.socket(), name).unwrap();
        Host::new(Box::new(client.open(None, None).unwrap()))
    }

    /// Registers a service, two subscriptions and four memberships, so that no table is empty.
    pub fn populate(&self) {
        let [mut a, mut b] = ["host-3", "host-9"].map(|name| self.host(name));
        let mut service =
            ServiceRecord(std::array::from_fn(|index| if index < 48 { 0 } else { 0x41 + index as u8 % 26 }));
        service = service.with_service_id(0xabcdef).with_gid(a.gid).with_p_key(0xffff).with_key([0xa5; 16]);
        a.one(SET, service.with_lease(u32::MAX), (1 << 37) - 1).unwrap();
        a.one(SET, subscription(145), 0).unwrap();
        b.one(SET, subscription(0xabc).with_is_generic(0), 0).unwrap();
        a.change(SET, member(Gid::ipoib_broadcast(0xffff)), 0).unwrap();
        a.join(group(1)).unwrap();
        b.join(group(1)).unwrap();
        let mask = McMemberRecord::MGID | McMemberRecord::PORT_GID | McMemberRecord::JOIN_STATE;
        let by_proxy = member(group(1)).with_port_gid(Gid::new(a.gid.prefix(), guid("host-4")));
        a.one(SET, by_proxy, mask).unwrap();
    }

    pub fn stop_manager(&mut self) {
        self.manager.stop();
    }
}
