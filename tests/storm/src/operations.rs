//! Drills for what an operator does to a running fabric: drains and handovers, and living with a flapping link.

use std::time::Duration;

use fabric::PortId;
use sm::status::Avoidance;
use sm::{Answer, NotDone, Order};

use crate::drills::{A_WHILE, Drill, MayDisturb};
use crate::host::Kill;
use crate::judge::{Record, require};
use crate::site::{Site, end_of, is_connected, quoted};

impl Site {
    pub fn control(&self, host: usize) -> sm::Control {
        self.hosts[host].state().control.clone()
    }

    fn order(&mut self, host: usize, order: Order) -> Result<Answer, String> {
        tracing::info!("manager {host}: {order:?}");
        let ticket = self.control(host).order(order);
        for _ in 0..600 {
            self.pass(Duration::from_millis(50));
            if let Some(answer) = ticket.answer(Duration::ZERO) {
                return Ok(answer);
            }
        }
        Err("an order got no answer".into())
    }

    /// The routes between hosts that cross these ports' links, by the switches' own tables.
    pub fn load_on(&self, ports: &[PortId]) -> u64 {
        let topology = self.simulator.topology();
        let is_meant = |end: &PortId| ports.iter().any(|&port| *end == port || topology.peer(port) == Some(*end));
        routing::verify(&topology, &self.tables())
            .link_loads
            .iter()
            .filter(|(end, _)| is_meant(end))
            .map(|(_, load)| load)
            .sum()
    }

    /// The judge does not retry, so the links must lose nothing while it asks.
    pub fn cure_and_settle(&mut self, before: &Record) -> Result<(), String> {
        ["Delay 0", "Loss 0"].into_iter().for_each(|cure| self.command(cure));
        self.settle(Some(before)).map(drop)
    }

    pub fn restart_manager(&mut self, host: usize, absence: Duration) {
        self.hosts[host].state().kill = Some(Kill { after_sends: 0, by: mad::Time::ZERO, with_card: false, absence });
    }
}

impl Drill<'_> {
    pub fn drain(&mut self) -> Result<MayDisturb, String> {
        let Some(link) = self.any_switch_link() else { return Ok(MayDisturb::Nothing) };
        let (site, is_whole) = (&mut *self.site, self.random.bool());
        let cabled = site.cabling[link.node].cables().map(|(number, _)| link.node.port(number));
        let ports: Vec<_> = cabled.filter(|&port| is_whole || port == link).collect();
        let name = if is_whole { quoted(&site.cabling, link.node) } else { end_of(&site.cabling, link) };
        let drain = site.control(site.master()).status().unwrap().find(&name).unwrap();
        let mut rest = site.cabling.clone();
        ports.iter().for_each(|&port| _ = rest.disconnect(port));
        let hosts_stay_joined = is_connected(&rest.retaining(|id| !is_whole || id != link.node));

        match site.order(site.master(), Order::Drain(vec![drain.clone()]))? {
            Err(NotDone::Refused(_)) if !hosts_stay_joined => return Ok(MayDisturb::Nothing),
            answer => require!(answer.is_ok(), "{name} was not drained: {answer:?}"),
        }
        require!(site.load_on(&ports) == 0, "{name} is drained, and has routes");
        site.count("drains", 1);
        // A standby that has lost a page gets it in the next sweep.
        site.pass(3 * A_WHILE);
        let reboots = is_whole && self.random.bool();
        if reboots {
            site.command(&format!("Reboot {name}"));
        } else {
            site.restart_manager(site.master(), self.random.choice([Duration::from_millis(50), A_WHILE]).unwrap());
        }
        site.cure_and_settle(self.before)?;
        site.order(site.master(), Order::Reroute)?.map_err(|cause| cause.to_string())?;
        require!(site.load_on(&ports) == 0, "the drain of {name} has not lasted");
        site.order(site.master(), Order::Undrain(vec![drain]))?.map_err(|cause| cause.to_string())?;
        Ok(if reboots { MayDisturb::RoutesAndLinks } else { MayDisturb::Routes })
    }

    pub fn hand_over(&mut self) -> Result<MayDisturb, String> {
        let (site, is_leaving) = (&mut *self.site, self.random.bool());
        let old = site.master();
        let answer = site.order(old, if is_leaving { Order::Leave } else { Order::Handover })?;
        require!(answer.is_ok() == (site.hosts.len() > 1), "the answer to a handover is {answer:?}");
        if answer.is_ok() {
            site.pass(if is_leaving { Duration::from_millis(600) } else { 3 * A_WHILE });
            require!(site.master() != old, "the old master has the subnet");
            site.count("handovers", 1);
            // That ends its holding back.
            site.restart_manager(old, Duration::from_millis(50));
        }
        Ok(MayDisturb::Nothing)
    }

    pub fn flap(&mut self) -> Result<MayDisturb, String> {
        let Some(link) = self.any_switch_link() else { return Ok(MayDisturb::Nothing) };
        let (mut rest, site) = (self.site.cabling.clone(), &mut *self.site);
        rest.disconnect(link);
        if !is_connected(&rest) {
            return Ok(MayDisturb::Nothing);
        }
        site.command(&format!("Flap {} 2500 6", end_of(&rest, link)));
        site.pass(Duration::from_secs(18));
        site.cure_and_settle(self.before)?;
        let damped = |site: &Site| site.control(site.master()).status().unwrap().damped.clone();
        if damped(site).iter().any(|damped| damped.state == Avoidance::Avoided) {
            require!(site.load_on(&[link]) == 0, "a damped link has routes");
            site.count("links damped", 1);
        }
        // Drills that follow are to move no route.
        for _ in 0..60 {
            if damped(site).is_empty() {
                return Ok(MayDisturb::RoutesAndLinks);
            }
            site.pass(Duration::from_secs(5));
        }
        Err("a link stays damped".into())
    }
}
