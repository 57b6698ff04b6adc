//! What a manager does for each command. It runs on the client's thread, and may wait.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use protocol::control::{self, Command, LONGEST_WAIT, Reply, Request, Results, SubnetResult};
use sm::status::Status;
use sm::supervisor::{GLANCE, Member};
use sm::{BadName, Drain, Forecast, NotDone, Order, Policy, Role};

use super::Managers;
use super::status::status_of;

/// A dry run may route a whole subnet, so they take turns.
static DRY_RUN: Mutex<()> = Mutex::new(());

struct Session<'a> {
    managers: &'a Managers,
    deadline: Instant,
    is_dry_run: bool,
}

pub fn carry_out(request: &Request, managers: &Managers) -> Reply {
    let deadline = Instant::now() + Duration::from_secs(request.timeout.min(LONGEST_WAIT));
    let session = Session { managers, deadline, is_dry_run: request.dry_run };
    let results = match &request.command {
        Command::Status => {
            return session
                .members()
                .map_or_else(Reply::Refused, |all| Reply::Status(all.iter().map(status_of).collect()));
        }
        Command::Reroute => session.order_all(&Order::Reroute),
        Command::Handover => session.order_all(&Order::Handover),
        Command::Reload => session.reload(),
        Command::Drain(names) => session.drain(names, true),
        Command::Undrain(names) => session.drain(names, false),
    };
    results.map_or_else(Reply::Refused, Reply::Results)
}

impl Session<'_> {
    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    fn members(&self) -> Result<Vec<Member>, String> {
        loop {
            match self.managers.roster.members() {
                Some(members) => return Ok(members),
                None if Instant::now() < self.deadline => std::thread::sleep(GLANCE),
                None => return Err("the manager is still in its first sweep; give a longer --timeout".into()),
            }
        }
    }

    fn some_members(&self) -> Result<Vec<Member>, String> {
        let none = "no subnet is managed: no port has link and can run a manager; see the log";
        Some(self.members()?).filter(|members| !members.is_empty()).ok_or(none.into())
    }

    fn order_all(&self, order: &Order) -> Result<Results, String> {
        let orders = self.some_members()?.into_iter().map(|member| (member, order.clone())).collect();
        Ok(Results { subnets: self.order(orders, None), ..Results::default() })
    }

    /// A dry run is under `policy`, if there is one.
    fn order(&self, orders: Vec<(Member, Order)>, policy: Option<&Policy>) -> Vec<SubnetResult> {
        if self.is_dry_run {
            let _turn = DRY_RUN.lock().unwrap_or_else(PoisonError::into_inner);
            let forecast = |(member, order): (Member, Order)| match member.control.forecast(&order, policy) {
                Ok(forecast) => result_of_forecast(member.port.guid(), member.control.counters().role.name(), forecast),
                Err(cause) => result_of(&member, Some(cause)),
            };
            return orders.into_iter().map(forecast).collect();
        }
        let tickets: Vec<_> = orders.into_iter().map(|(member, order)| (member.control.order(order), member)).collect();
        let late = || NotDone::Failed("the tables were not written in time; the manager carries on".into());
        let result = |(ticket, member): (sm::Ticket, Member)| match ticket.answer(self.time_left()) {
            Some(Ok(done)) => {
                SubnetResult { moved: Some(done.moved), successor: done.successor, ..result_of(&member, None) }
            }
            Some(Err(cause)) => result_of(&member, Some(cause)),
            None => result_of(&member, Some(late())),
        };
        tickets.into_iter().map(result).collect()
    }

    fn reload(&self) -> Result<Results, String> {
        let members = self.members()?;
        let moved_before: Vec<_> = members.iter().map(|member| member.control.counters().moved).collect();
        let reloaded = match self.managers.reloader.ask(self.is_dry_run, self.time_left())? {
            Ok(reloaded) => reloaded,
            Err(cause) => {
                return Ok(Results {
                    problems: vec![format!("the configuration stays as it was: {cause}")],
                    ..Results::default()
                });
            }
        };
        // A standby has nothing to write.
        let is_master =
            |(member, _): &(Member, u64)| reloaded.policy.is_some() && member.control.counters().role == Role::Master;
        let masters: Vec<_> = members.into_iter().zip(moved_before).filter(is_master).collect();
        let orders = masters.iter().map(|(member, _)| (member.clone(), Order::Sweep)).collect();
        let mut subnets = self.order(orders, reloaded.policy.as_ref());
        // The routes may have moved in a sweep that began before the order came.
        for (subnet, (member, before)) in subnets.iter_mut().zip(&masters).filter(|_| !self.is_dry_run) {
            subnet.moved = subnet.moved.map(|_| (member.control.counters().moved - before) as usize);
        }
        Ok(Results { changes: reloaded.changes, problems: Vec::new(), subnets })
    }

    /// Every name must be right, or nothing is done.
    fn drain(&self, names: &[String], is_begun: bool) -> Result<Results, String> {
        let (members, mut changes) = (self.some_members()?, Vec::new());
        let statuses: Vec<_> = members.iter().map(|member| member.control.status()).collect();
        if members.iter().all(|member| member.control.counters().role != Role::Master) {
            return Err(NotDone::NotMaster(members[0].control.counters().role).to_string());
        }
        let mut drains = vec![Vec::new(); members.len()];
        for name in names {
            let (index, status, drain) =
                find(&statuses, name, if is_begun { Status::find } else { Status::find_drained })?;
            changes.push(match (is_begun, status.drained.iter().any(|(known, _)| known.has(drain.place.key()))) {
                (true, false) => format!("drained: {drain}"),
                (true, true) => format!("drained already: {drain}"),
                (false, true) => format!("undrained: {drain}"),
                (false, false) => return Err(format!("{drain} is not drained; `qpzero ctl status` lists what is")),
            });
            drains[index].push(drain);
        }
        let order = if is_begun { Order::Drain } else { Order::Undrain };
        let orders = members.into_iter().zip(drains).filter(|(_, drains)| !drains.is_empty());
        let subnets = self.order(orders.map(|(member, drains)| (member, order(drains))).collect(), None);
        changes.retain(|_| subnets.iter().all(|subnet| subnet.moved.is_some()));
        Ok(Results { changes, problems: Vec::new(), subnets })
    }
}

/// The one subnet in which a name stands for something.
fn find<'a>(
    statuses: &'a [Option<std::sync::Arc<Status>>],
    name: &str,
    look_up: fn(&Status, &str) -> Result<Drain, BadName>,
) -> Result<(usize, &'a Status, Drain), String> {
    let (mut found, shown) = (Vec::new(), fabric::text::printable(name));
    for (index, status) in statuses.iter().enumerate().filter_map(|(index, status)| Some((index, status.as_deref()?))) {
        match look_up(status, name) {
            Ok(drain) => found.push((index, status, drain)),
            Err(BadName::Unfit(cause)) => return Err(format!("{shown}: {cause}")),
            Err(BadName::Unknown) => {}
        }
    }
    match found.pop() {
        Some(only) if found.is_empty() => Ok(only),
        Some((.., drain)) => Err(format!("{shown} is in several subnets; give a GUID, as in {}", drain.place)),
        None => {
            Err(format!("no node is called {shown}; give an id, a GUID, a description or a mapped name, or NODE[PORT]"))
        }
    }
}

fn result_of(member: &Member, failure: Option<NotDone>) -> SubnetResult {
    SubnetResult {
        port_guid: format!("{:#018x}", member.port.guid()),
        role: member.control.counters().role.name().into(),
        problems: failure.iter().map(NotDone::to_string).collect(),
        ..SubnetResult::default()
    }
}

pub fn result_of_forecast(port_guid: u64, role: &str, forecast: Forecast) -> SubnetResult {
    let Forecast { restarted_links, p_key_changes, lid_changes, moved, successor, problems } = forecast;
    let forecast = Some(control::Forecast { restarted_links, p_key_changes, lid_changes });
    SubnetResult { port_guid: format!("{port_guid:#018x}"), role: role.into(), moved, problems, successor, forecast }
}
