//! The faults of a storm. They overlap, and all end with the storm; only one cable and one manager may stay lost.

use std::time::Duration;

use cards::Fault;
use fabric::{NodeId, PortId};
use fastrand::Rng;
use mad::Time;
use sm::Order;

use crate::host::Kill;
use crate::site::{Site, end_of, quoted};

const INTERNAL_ERROR: u8 = 0x01;

struct Storm<'a> {
    site: &'a mut Site,
    random: &'a mut Rng,
    /// Console commands that end a fault, and when they are due.
    cures: Vec<(Time, String)>,
    /// The cables that a command is due to plug in again, by their lower end.
    pulled: Vec<(Time, PortId)>,
}

pub fn inject(site: &mut Site, random: &mut Rng) {
    let mut storm = Storm { site, random, cures: Vec::new(), pulled: Vec::new() };
    // These do harm only while SMPs fly, so some last as long as the storm.
    for _ in 0..storm.random.u8(..4) {
        let (fault, cure) = storm.fault_of_all_switches();
        storm.site.command(&fault);
        storm.cures.push((Time::NEVER, cure.into()));
    }
    for _ in 0..storm.random.u8(4..=24) {
        storm.inject_one();
        // A sweep starts 5 ms after a trap, and the next fault often falls into it.
        let pauses = [0..300, 5_000..5_400, 15_000..15_400, 0..30_000, 0..300_000, 0..2_500_000];
        let pause = storm.random.choice(pauses).unwrap();
        let pause = Duration::from_micros(storm.random.u64(pause));
        storm.site.pass(pause);
        storm.cure(storm.site.simulator.now());
    }
    storm.cure(Time::NEVER);
    storm.leave_damage();
}

impl Storm<'_> {
    /// A fault of every switch, and its cure.
    fn fault_of_all_switches(&mut self) -> (String, &'static str) {
        let random = &mut *self.random;
        match random.u8(..6) {
            0 | 1 => (format!("Loss {}", random.choice([1, 3, 10, 30]).unwrap()), "Loss 0"),
            // The last outlasts an SMP's timeout within a hop or two.
            2 | 3 => (format!("Delay {}", random.choice(["0.05 0.2", "1 3", "0 20", "20 150"]).unwrap()), "Delay 0"),
            4 => (format!("Duplicate {}", random.choice([5, 50]).unwrap()), "Duplicate 0"),
            _ => (format!("Queue {} 0.1 {}", random.u8(1..8), random.choice([0.0, 0.01]).unwrap()), "Queue off"),
        }
    }

    fn inject_one(&mut self) {
        match self.random.u8(2..25) {
            ..=2 => {
                let host = self.any_host();
                self.site.reload_damaged(host, self.random);
            }
            3..=5 => {
                let (fault, cure) = self.fault_of_all_switches();
                self.for_a_while(&fault, cure);
            }
            6 => {
                let node = self.any_node(|_| true);
                let node = quoted(&self.site.cabling, node);
                self.for_a_while(&format!("Silent {node}"), &format!("Silent {node} off"));
            }
            7..=10 => self.disturb_cable(),
            11..=13 => self.reboot(true),
            14 => self.reboot(false),
            15 => self.flood_with_traps(),
            16..=18 => self.kill(),
            19 | 20 => {
                let (host, until) = (self.any_host(), self.later());
                tracing::info!("freezing manager {host} until {until:?}");
                self.site.hosts[host].state().frozen_until = until;
            }
            21 | 22 => self.give_an_order(),
            _ => self.spoil_firmware(),
        }
    }

    fn span(&mut self) -> Duration {
        let longest = self.random.choice([20, 500, 5000]).unwrap();
        Duration::from_millis(self.random.u64(1..longest))
    }

    fn later(&mut self) -> Time {
        self.site.simulator.now() + self.span()
    }

    fn for_a_while(&mut self, fault: &str, cure: &str) -> Time {
        self.site.command(fault);
        let due = self.later();
        self.cures.push((due, cure.into()));
        due
    }

    fn cure(&mut self, now: Time) {
        self.cures.extract_if(.., |(due, _)| *due <= now).for_each(|(_, cure)| self.site.command(&cure));
        self.pulled.retain(|(due, _)| *due > now);
    }

    fn any_node(&mut self, fits: impl Fn(&fabric::Node) -> bool) -> NodeId {
        let nodes: Vec<_> = self.site.cabling.nodes().filter(|(_, node)| fits(node)).map(|(id, _)| id).collect();
        self.random.choice(nodes).unwrap()
    }

    fn any_host(&mut self) -> usize {
        self.random.usize(..self.site.hosts.len())
    }

    fn disturb_cable(&mut self) {
        let is_free = |port: &PortId| self.pulled.iter().all(|(_, pulled)| pulled != port);
        let cables: Vec<_> = self.site.cabling.links().map(|(port, _)| port).filter(is_free).collect();
        let Some(port) = self.random.choice(cables) else { return };
        let end = end_of(&self.site.cabling, port);
        let due = match self.random.choice([0, 0, 1, 2, 14, 100, 900]).unwrap() {
            0 => self.for_a_while(&format!("Unlink {end}"), &format!("ReLink {end}")),
            1 => self.for_a_while(&format!("Degrade {end} 1xSDR"), &format!("Degrade {end} off")),
            period => self.for_a_while(&format!("Flap {end} {period} 30"), &format!("Flap {end} off")),
        };
        self.pulled.push((due, port));
    }

    fn reboot(&mut self, switch: bool) {
        let node = self.any_node(|node| node.is_switch() == switch);
        // A host with a manager loses its card by a kill.
        if self.site.hosts.iter().all(|host| host.node != node) {
            self.site.command(&format!("Reboot {}", quoted(&self.site.cabling, node)));
            self.site.count(if switch { "switch reboots" } else { "host reboots" }, 1);
        }
    }

    fn flood_with_traps(&mut self) {
        tracing::info!("a flood of traps");
        for _ in 0..self.random.u16(20..300) {
            let node = self.any_node(|_| true);
            let numbers: &[u16] = if self.site.cabling[node].is_switch() { &[128, 129, 131] } else { &[144, 145, 257] };
            let line = format!("Trap {} {}", quoted(&self.site.cabling, node), self.random.choice(numbers).unwrap());
            // A node that has rebooted knows nobody to send it to.
            let sent = self.site.simulator.command(&line).is_ok();
            self.site.count("traps forced", sent.into());
            if self.random.u8(..16) == 0 {
                self.site.pass(Duration::from_micros(self.random.u64(..3000)));
            }
        }
    }

    /// Nobody waits for the answer, and a drain may stay.
    fn give_an_order(&mut self) {
        let host = self.site.master();
        let (control, port) =
            (self.site.control(host), self.random.choice(Vec::from_iter(self.site.cabling.links())).unwrap().0);
        let name =
            if self.random.bool() { end_of(&self.site.cabling, port) } else { quoted(&self.site.cabling, port.node) };
        let drains = Vec::from_iter(control.status().and_then(|status| status.find(&name).ok()));
        let order =
            self.random.choice([Order::Drain(drains.clone()), Order::Undrain(drains), Order::Handover]).unwrap();
        tracing::info!("manager {host}: {order:?}");
        // Only a restart lets it be master again, as the judge expects.
        if order == Order::Handover {
            self.kill_manager(host);
        }
        control.order(order);
        self.site.count("orders during storms", 1);
    }

    fn kill(&mut self) {
        let host = self.any_host();
        self.kill_manager(host);
    }

    fn kill_manager(&mut self, host: usize) {
        let (by, absence) = (self.later(), self.span());
        let kill = Kill { after_sends: self.random.u32(..200), by, with_card: self.random.bool(), absence };
        tracing::info!("manager {host}: {kill:?}");
        self.site.hosts[host].state().kill = Some(kill);
    }

    fn spoil_firmware(&mut self) {
        let models: Vec<_> = self.site.hosts.iter().filter_map(|host| host.model.as_ref()).collect();
        let model = self.random.choice(models).unwrap();
        let fault = match self.random.u8(..16) {
            0 => Some(Fault::Hang),
            1..8 => Some(Fault::Fail(INTERNAL_ERROR)),
            _ => None,
        };
        tracing::info!("a firmware error: {fault:?}");
        match fault {
            Some(fault) => model.fault_command(self.random.u64(..12), fault),
            None => model.fail_catastrophically(),
        }
    }

    fn leave_damage(&mut self) {
        let cables: Vec<_> = self.site.cabling.links().collect();
        self.site.cut_if_redundant(self.random.choice(cables).unwrap().0);
        if self.site.hosts.len() > 1 && self.random.bool() {
            let host = self.any_host();
            tracing::info!("manager {host} is lost for good");
            self.site.hosts[host].lose_manager();
        }
    }
}
