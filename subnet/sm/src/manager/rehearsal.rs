//! Dry runs. A manager of their own plans a sweep as a master would, and sends nothing but Gets.

use fabric::discovery::{self, Discovered};
use mad::{Address, MadPort, Message, Packet, Patience, Pipeline, PortError, PortState, Requester, Time, method};

use super::activity::{Activity, Depth, Programming};
use super::handover::NO_STANDBY;
use super::orders::Stage;
use super::{Action, Manager};
use crate::order::{Forecast, NotDone, Order};
use crate::outcome::Role;
use crate::policy::Policy;
use crate::program::{Context, Rehearsal};
use crate::status::Status;
use crate::store::PortDb;

/// What a manager that started on this port with this policy would do, once it was master.
pub(crate) fn forecast_start(
    port: &mut dyn MadPort,
    policy: Policy,
    port_db: PortDb,
) -> Result<(Forecast, Discovered), PortError> {
    let mut manager = Manager::new(policy, port.status()?.guid, port_db, port.now());
    let options = manager.discovery_options().0;
    let mut fabric = discovery::discover(port, &options, drop).map_err(|error| PortError::Failed(error.to_string()))?;
    manager.policy.names.rename(&mut fabric.topology);
    Ok((manager.rehearse(fabric.clone(), Some(port))?, fabric))
}

/// What a running manager would do, by what it knew at the end of its last sweep.
pub(crate) fn forecast_order(
    status: &Status,
    port_db: PortDb,
    order: &Order,
    policy: Option<&Policy>,
) -> Result<Forecast, NotDone> {
    let subnet = status.subnet()?;
    if *order == Order::Handover {
        let successor = status.peers.iter().filter(|peer| peer.precedence.is_some()).max_by_key(|peer| peer.precedence);
        let successor = successor.ok_or(NotDone::Refused(NO_STANDBY.into()))?;
        return Ok(Forecast { moved: Some(0), successor: Some(successor.name.clone()), ..Forecast::default() });
    }
    let mut policy = policy.unwrap_or(&status.policy).clone();
    policy.config.replace(&status.policy.config);
    let mut manager = Manager::new(policy, status.outcome.local_guid, port_db, status.last_sweep.ended);
    (manager.subnet, manager.damping, manager.lids_given) = (Some((**subnet).clone()), status.damping.clone(), true);
    quietly(|| manager.change_drains(subnet.topology(), order)).map_err(NotDone::Refused)?;
    manager.role = Role::Master;
    manager.order(order.clone());
    manager.advance_order(Stage::Waiting, Stage::Writing);
    manager.rehearse((*subnet.fabric).clone(), None).map_err(|error| NotDone::Failed(error.to_string()))
}

/// The log must not tell of what was only planned.
fn quietly<T>(work: impl FnOnce() -> T) -> T {
    tracing::dispatcher::with_default(&tracing::Dispatch::none(), work)
}

impl Manager {
    /// Without a port it reads nothing, and goes by what is known.
    fn rehearse(mut self, fabric: Discovered, mut port: Option<&mut dyn MadPort>) -> Result<Forecast, PortError> {
        let _quiet = tracing::dispatcher::set_default(&tracing::Dispatch::none());
        (self.role, self.rehearsal) =
            (Role::Master, Some(if port.is_some() { Rehearsal::Reading } else { Rehearsal::FromMemory }));
        self.actions.clear();
        self.manage(Time::ZERO, fabric, Vec::new(), Depth::Heavy);
        let Activity::Programming(mut programming) = std::mem::replace(&mut self.activity, Activity::Idle) else {
            let problems = self.progress.outcome.map(|outcome| outcome.problems).unwrap_or_default();
            return Ok(Forecast { problems, ..Forecast::default() });
        };
        while !self.program(Time::ZERO, &mut programming) {
            for action in std::mem::take(&mut self.actions) {
                if let Action::Route(job) = action {
                    programming.routed = Some(job.run());
                }
            }
            if let Some(port) = port.as_deref_mut() {
                Pipeline::new(port).run(&mut Reader { manager: &mut self, programming: &mut programming })?;
            }
        }
        let Some(subnet) = &self.subnet else { return Ok(Forecast::default()) };
        let topology = subnet.topology();
        let new_lid = |port| {
            let held = subnet.port_info(port).filter(|info| info.lid() != 0 && info.state() != PortState::Init)?.lid();
            let lid = topology[port].lid;
            (held != lid).then(|| format!("{}: LID {held} -> {lid}", topology.port_name(port)))
        };
        let mut forecast = programming.program.take_forecast();
        forecast.lid_changes = topology.end_ports().filter_map(new_lid).collect();
        let Programming { program, problems, .. } = *programming;
        let failures =
            program.into_failures().into_iter().map(|(port, cause)| format!("{}: {cause}", topology.port_name(port)));
        forecast.problems =
            problems.into_iter().flatten().chain(failures).chain(self.missing_partition_rules()).collect();
        Ok(forecast)
    }
}

/// Runs one step of reads.
struct Reader<'a> {
    manager: &'a mut Manager,
    programming: &'a mut Programming,
}

impl Reader<'_> {
    fn with_context<T>(&mut self, act: impl FnOnce(&mut Programming, &mut Context) -> T) -> Option<T> {
        let Manager { subnet, policy, sa, late_sets, .. } = &mut *self.manager;
        Some(act(self.programming, &mut Context { subnet: subnet.as_mut()?, policy, sa, late_sets }))
    }
}

impl Requester for Reader<'_> {
    fn next_request(&mut self, now: Time) -> Option<(Address, Packet, Patience)> {
        let (packet, patience) = self.with_context(|programming, context| programming.program.poll(now, context))??;
        assert_eq!(packet.method(), method::GET, "a rehearsal has only steps that read");
        Some((Address::DIRECTED, packet, patience))
    }

    fn take(&mut self, now: Time, message: &Message) {
        self.with_context(|programming, context| {
            programming.program.receive(now, &message.packet(), message.timed_out, context)
        });
    }

    fn is_done(&self) -> bool {
        self.programming.program.is_idle()
    }
}
