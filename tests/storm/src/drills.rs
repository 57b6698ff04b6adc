//! Routine events on a settled fabric, one at a time, so that whatever one disturbs can be put down to it.

use std::time::Duration;

use fabric::PortId;
use fabric::discovery::{Options, discover};
use fastrand::Rng;
use mad::attr::{LinearForwardingTable, SwitchInfo};
use mad::{Address, Attribute, Pace, Packet, Pipeline, Time, method};
use routing::Tables;
use sm::Policy;

use crate::files::STORAGE;
use crate::host::Host;
use crate::judge::{Record, require};
use crate::site::{Site, end_of, quoted};

/// Longer than a failover takes.
pub const A_WHILE: Duration = Duration::from_secs(4);

/// What a drill may disturb.
#[derive(PartialEq)]
pub enum MayDisturb {
    Nothing,
    Routes,
    RoutesAndLinks,
}

pub struct Drill<'a> {
    pub site: &'a mut Site,
    pub random: &'a mut Rng,
    pub before: &'a Record,
    /// The tables that are to stay.
    tables: Tables,
}

pub fn run(site: &mut Site, before: &Record, random: &mut Rng) -> Result<(), String> {
    for _ in 0..3 {
        let dropped = site.simulator.statistics().links_dropped;
        site.command(random.choice(["Delay 0", "Delay 0.05 0.2", "Delay 1 3", "Loss 1"]).unwrap());
        site.referee.watch_loops(Some(&site.simulator));
        let mut drill = Drill { tables: site.tables(), site, random, before };
        let (name, act): (_, fn(&mut Drill) -> _) = match drill.random.u8(..14) {
            0 => ("reloads", |drill| drill.reload()),
            1 | 2 => ("restarts and failovers", |drill| drill.restart()),
            3 => ("starts without files", |drill| drill.start_without_files()),
            4 => ("managers that nobody asked for", |drill| drill.start_unconfigured()),
            5 | 6 => ("takeovers from other tables", |drill| drill.take_over()),
            7 => ("degraded links", |drill| drill.degrade()),
            8 | 9 => ("drills of drains", |drill| drill.drain()),
            10 => ("drills of handovers", |drill| drill.hand_over()),
            11 => ("flapping links", |drill| drill.flap()),
            _ => ("cuts", |drill| drill.cut()),
        };
        tracing::info!("drill: {name}");
        let verdict = act(&mut drill).and_then(|may_disturb| {
            drill.site.pass(Duration::from_secs(1));
            drill.site.cure_and_settle(before)?;
            let (moved, now) = (drill.tables.moved_entries(&drill.site.tables()), drill.site.simulator.statistics());
            require!(moved == 0 || may_disturb != MayDisturb::Nothing, "{moved} entries moved");
            require!(now.links_dropped == dropped || may_disturb == MayDisturb::RoutesAndLinks, "a link was restarted");
            Ok(())
        });
        verdict.map_err(|cause| format!("in the drill of {name}: {cause}"))?;
        site.count(name, 1);
    }
    site.referee.watch_loops(None);
    Ok(())
}

impl Drill<'_> {
    fn reload(&mut self) -> Result<MayDisturb, String> {
        for host in 0..self.site.hosts.len() {
            self.site.reload_damaged(host, self.random);
            self.site.pass(Duration::from_millis(300));
        }
        Ok(MayDisturb::Nothing)
    }

    fn restart(&mut self) -> Result<MayDisturb, String> {
        let absence = self.random.choice([Duration::from_millis(50), A_WHILE]).unwrap();
        self.site.restart_manager(self.site.master(), absence);
        self.site.pass(absence);
        Ok(MayDisturb::Nothing)
    }

    fn stop_all(&mut self) {
        self.site.hosts.iter().for_each(Host::lose_manager);
        self.site.pass(Duration::from_millis(300));
    }

    fn start_all(&mut self) {
        self.site.hosts.iter().for_each(|host| host.state().manager_starts = Time::ZERO);
    }

    /// No partition and no key may go, and a host that reboots meanwhile must not become a full member.
    fn start_without_files(&mut self) -> Result<MayDisturb, String> {
        let (master, simulator) = (self.site.master(), self.site.simulator.clone());
        self.stop_all();
        let mut bare = Policy::default();
        bare.config.lmc = self.site.hosts[master].state().policy.config.lmc;
        let proper = std::mem::replace(&mut self.site.hosts[master].state().policy, bare);
        self.site.hosts[master].state().manager_starts = Time::ZERO;
        self.site.pass(2 * A_WHILE);
        let rebooted = self.random.bool().then_some(self.site.witness);
        rebooted.iter().for_each(|&node| self.site.command(&format!("Reboot {}", quoted(&self.site.cabling, node))));
        self.site.pass(2 * A_WHILE);
        for port in self.site.cabling.end_ports().filter(|port| port.number != 0) {
            let (name, keys) = (self.site.cabling.port_name(port), simulator.p_keys(port));
            if Some(port.node) == rebooted {
                require!(keys == [0x7fff], "{name} has rebooted, and has the P_Keys {keys:x?}");
            } else {
                require!(keys == [0xffff, STORAGE], "{name} is left with the P_Keys {keys:x?}");
                require!(
                    simulator.port_info(port.node, port.number).m_key() == self.site.m_key,
                    "{name} lost its M_Key"
                );
            }
        }
        self.site.hosts[master].state().policy = proper.clone();
        self.site.hosts[master].state().control.reload(proper);
        self.start_all();
        Ok(if rebooted.is_some() { MayDisturb::RoutesAndLinks } else { MayDisturb::Nothing })
    }

    /// Starts a manager without any configuration, which must write nothing.
    fn start_unconfigured(&mut self) -> Result<MayDisturb, String> {
        let (site, policy) = (&mut *self.site, Policy { unconfigured: true, ..Policy::default() });
        let unconfigured = Host::start(&site.simulator, &site.referee, site.witness, None, policy, None, Time::ZERO);
        site.pass(A_WHILE);
        unconfigured.lose_manager();
        site.pass(Duration::from_millis(300));
        require!(unconfigured.state().sets == 0, "it wrote to the fabric");
        Ok(MayDisturb::Nothing)
    }

    fn take_over(&mut self) -> Result<MayDisturb, String> {
        self.stop_all();
        let topology = self.site.simulator.topology();
        let root = self.random.choice(Vec::from_iter(topology.switches())).unwrap().1.guid;
        let engines = vec![self.random.choice(["updn", "dnup", "minhop"]).unwrap().into()];
        let options = routing::Options { engines, root_guids: vec![root], tables: None };
        let mut tables = routing::route(&topology, &options, None).unwrap().tables;
        let (top, is_scribbled) = (tables.top_lid(), self.random.bool());
        for (id, node) in topology.switches().filter(|_| is_scribbled) {
            (0..top / 3)
                .for_each(|_| tables.set_port(id, self.random.u16(..top + 8), self.random.u8(..=node.port_count())));
        }
        self.install(&tables, if is_scribbled { top / 2 } else { top });
        let bounced = self.random.bool().then(|| self.any_switch_link()).flatten();
        for end in bounced.map(|port| end_of(&topology, port)).iter() {
            ["Unlink", "ReLink"].into_iter().for_each(|verb| self.site.command(&format!("{verb} {end}")));
        }
        self.tables = self.site.tables();
        self.site.referee.watch_loops(Some(&self.site.simulator));
        self.start_all();
        self.site.pass(A_WHILE);
        let is_sound = routing::verify(&topology, &self.tables).is_sound();
        Ok(if bounced.is_some() {
            MayDisturb::RoutesAndLinks
        } else if is_sound {
            MayDisturb::Nothing
        } else {
            MayDisturb::Routes
        })
    }

    /// Writes tables as another manager would, with tops from `lowest_top` up.
    fn install(&mut self, tables: &Tables, lowest_top: u16) {
        let mut port = self.site.simulator.open(self.site.witness, 1).unwrap();
        let pace = Pace { m_keys: vec![self.site.m_key], ..Pace::default() };
        let found = discover(&mut port, &Options { pace, ..Options::default() }, drop).unwrap();
        let (ids, mut sets) = (found.topology.counterparts(&self.site.cabling), Vec::new());
        for (id, _) in found.topology.switches() {
            let set = |attribute, modifier| Packet::directed(method::SET, attribute, modifier, &found.node(id).path);
            for block in 0..=tables.top_lid() / 64 {
                let ports = LinearForwardingTable(tables.block(ids[id.index()].unwrap(), block));
                sets.push(set(LinearForwardingTable::ID, block.into()).with_payload(&ports));
            }
            let top = self.random.u16(lowest_top..=tables.top_lid());
            sets.push(set(SwitchInfo::ID, 0).with_payload(&found.node(id).switch.unwrap().with_linear_fdb_top(top)));
        }
        let sets = sets.into_iter().map(|set| (Address::DIRECTED, set.with_m_key(self.site.m_key)));
        assert!(Pipeline::new(&mut port).ask_all(sets).unwrap().iter().all(Option::is_some));
    }

    pub fn any_switch_link(&mut self) -> Option<PortId> {
        let cabling = &self.site.cabling;
        let joins_switches =
            |(a, b): &(PortId, PortId)| a.node != b.node && cabling[a.node].is_switch() && cabling[b.node].is_switch();
        self.random.choice(Vec::from_iter(cabling.links().filter(joins_switches))).map(|(port, _)| port)
    }

    fn degrade(&mut self) -> Result<MayDisturb, String> {
        let Some(port) = self.any_switch_link() else { return Ok(MayDisturb::Nothing) };
        let (before, end) = (self.site.load_on(&[port]), end_of(&self.site.cabling, port));
        self.site.command(&format!("Degrade {end} 1xSDR"));
        self.site.pass(2 * A_WHILE);
        let after = self.site.load_on(&[port]);
        self.site.count("host routes taken off degraded links", before.saturating_sub(after));
        self.site.command(&format!("Degrade {end} off"));
        Ok(MayDisturb::RoutesAndLinks)
    }

    /// Cuts a link for good, so that the next drill has repaired routes to keep.
    fn cut(&mut self) -> Result<MayDisturb, String> {
        self.any_switch_link().into_iter().for_each(|port| self.site.cut_if_redundant(port));
        Ok(MayDisturb::RoutesAndLinks)
    }
}
