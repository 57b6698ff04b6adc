//! The SMPs that each step needs.

use std::ops::ControlFlow;
use std::sync::Arc;

use fabric::{NodeId, PortId};
use mad::PortState;
use rustc_hash::FxHashMap;

use super::task::{Inputs, Task, wanted_switch};
use super::{Context, MOST_QOS_SILENCES, Plan, Step, p_keys, rehearsal, unicast};
use crate::port_settings::PortSettings;
use crate::qos_tables;
use crate::subnet::Subnet;

/// Adds the step's tasks, and breaks unless the step has more to follow them.
pub(super) fn plan(step: Step, context: &mut Context, plan: &mut Plan, tasks: &mut Vec<Task>) -> ControlFlow<()> {
    match step {
        Step::ReadUnicast => unicast::read(context.subnet, tasks),
        Step::RestartLinks => restart_links(context, plan, tasks),
        Step::AwaitRestartedLinks => {
            tasks.extend(plan.restarted.drain(..).map(|port| Task::Confirm(port, PortState::Init)));
        }
        Step::ReadPKeys => p_keys::read(context, plan, tasks),
        Step::WritePKeys => p_keys::write(context, plan, tasks),
        Step::QosWhereVlsAreLost => write_qos_tables(context, plan, true, tasks),
        Step::ConfigureSwitches => configure(context, plan, true, tasks),
        Step::ConfigurePorts => configure(context, plan, false, tasks),
        Step::QosElsewhere => write_qos_tables(context, plan, false, tasks),
        Step::BlankLoops => plan.unicast.blank_loops(context.subnet, tasks),
        Step::Arm => change_state(context, plan, PortState::Armed, |_| true, tasks),
        Step::RemoveDormantBranches => {
            let subnet = &*context.subnet;
            let opens_a_switch_link = plan.unicast.top_lid.is_some()
                && subnet.ports_to_check().any(|id| subnet.joins_switches(id) && subnet.state(id) != PortState::Active);
            let has_unknown_blocks = plan.multicast.start(context);
            if opens_a_switch_link || has_unknown_blocks {
                plan.multicast.remove_branches(tasks);
            }
        }
        Step::ActivateSwitchLinks => {
            let topology = context.subnet.topology();
            let on_switch = |port: PortId| topology[port.node].is_switch();
            let joins_switches = |port| on_switch(port) && topology.peer(port).is_none_or(on_switch);
            change_state(context, plan, PortState::Active, joins_switches, tasks);
        }
        Step::Switches => {
            for (id, _) in context.subnet.topology().switches() {
                let present = context.subnet.fabric.node(id).switch.unwrap_or_default();
                if wanted_switch(context, plan, id) != present.with_port_state_change(false) {
                    tasks.push(Task::Switch(id));
                }
            }
        }
        Step::Unicast => return plan.unicast.write(context.subnet, tasks),
        Step::RemoveBranches => plan.multicast.remove_branches(tasks),
        Step::AddBranches => plan.multicast.add_branches(context.subnet, tasks),
        Step::ActivateHostLinks => change_state(context, plan, PortState::Active, |_| true, tasks),
        Step::Reregister => {
            let able = |id: &PortId| {
                PortSettings::new(context.subnet, &context.policy.config, *id)
                    .is_some_and(|port| port.can_reregister() && !plan.unfit.contains(id))
            };
            tasks.extend(plan.reregister.iter().copied().filter(able).map(Task::Reregister));
        }
        Step::AskForChanges => tasks.extend(plan.new_switches.drain(..).map(Task::ReadSwitch)),
        Step::NoteChanges => rehearsal::note_changes(context, plan),
    }
    ControlFlow::Break(())
}

pub(super) fn holds_its_lid(subnet: &Subnet, port: PortId) -> bool {
    let topology = subnet.topology();
    topology.end_port(port) != port || subnet.port_info(port).is_some_and(|info| info.lid() == topology[port].lid)
}

/// Each by its two ends, the nearer first.
pub(super) fn links_to_restart(context: &Context) -> Vec<(PortId, PortId)> {
    let subnet = &*context.subnet;
    let changing = context.ports().filter(|(_, port)| port.must_leave_service());
    let links = changing.filter_map(|(id, _)| subnet.peer(id).map(|peer| (id.min(peer), id.max(peer))));
    let mut links: Vec<_> = links.collect();
    links.sort_unstable();
    links.dedup();
    links
}

fn restart_links(context: &mut Context, plan: &mut Plan, tasks: &mut Vec<Task>) {
    for (near, far) in links_to_restart(context) {
        tracing::info!(
            "restarting {}, whose lanes or MTU cannot stay as they are",
            context.subnet.fabric.link_name(near)
        );
        // Nodes are in breadth-first order, so the answer from `near` does not cross this link.
        tasks.push(Task::Enter(near, PortState::Down));
        for end in [near, far] {
            context.subnet.tables_mut(end).configured = false;
            plan.restarted.push(end);
        }
    }
}

fn configure(context: &mut Context, plan: &Plan, port_0: bool, tasks: &mut Vec<Task>) {
    let mut already_right = Vec::new();
    for (id, port) in context.ports() {
        let done = context.subnet.tables(id).configured && port.has_its_address();
        if (id.number == 0) != port_0 || done || plan.unfit.contains(&id) {
            continue;
        }
        // A key that reads as 0 may only be hidden.
        let hidden_key = port.as_it_is() != port.unchanged();
        if hidden_key || port.wanted_with_rates() != port.unchanged() {
            tasks.push(Task::Configure(id));
        } else {
            already_right.push(id);
        }
        tasks.extend(port.wanted_fdr10().map(|_| Task::Fdr10(id)));
    }
    already_right.into_iter().for_each(|id| context.subnet.tables_mut(id).configured = true);
}

fn write_qos_tables(context: &mut Context, plan: &Plan, narrowed: bool, tasks: &mut Vec<Task>) {
    let config = &context.policy.config;
    if config.keep_qos {
        return;
    }
    let mut by_profile = FxHashMap::default();
    let mut changes = Vec::new();
    for (id, port) in context.ports() {
        if context.subnet.nodes[id.node.index()].qos_silences >= MOST_QOS_SILENCES {
            continue;
        }
        // An unfit port may not have taken its new lanes.
        if port.has_link_layer() && if narrowed { port.loses_vls() } else { !plan.unfit.contains(&id) } {
            let qos_profile = port.qos_profile();
            let wanted =
                by_profile.entry(qos_profile).or_insert_with(|| Arc::new(qos_tables::tables(config, qos_profile)));
            if context.subnet.tables(id).qos.as_ref() != Some(wanted) {
                changes.push((id, wanted.clone()));
            }
        }
    }
    for changes in changes.chunk_by(|(one, _), (other, _)| one.node == other.node) {
        let node = changes[0].0.node;
        let mut maps = Vec::new();
        for (id, wanted) in changes {
            let known = context.subnet.tables_mut(*id).qos.replace(wanted.clone());
            if wanted.map.is_some() && known.as_ref().is_none_or(|known| known.map != wanted.map) {
                maps.push(*id);
            }
            for (index, block) in wanted.arbitration.iter().enumerate() {
                if block.is_some() && known.as_ref().is_none_or(|k| k.arbitration[index] != *block) {
                    tasks.push(Task::VlArbitration(*id, index as u8 + 1));
                }
            }
        }
        sl_to_vl_tables(context.subnet, node, &maps, tasks);
    }
}

/// Writes the SL-to-VL tables of some of a node's ports, in as few SMPs as the node allows.
fn sl_to_vl_tables(subnet: &Subnet, node: NodeId, outputs: &[PortId], tasks: &mut Vec<Task>) {
    let data = subnet.fabric.node(node);
    let Some(switch) = data.switch else {
        return tasks.extend(outputs.iter().map(|&id| Task::SlToVl(id, Inputs::Own)));
    };
    if switch.optimized_sl_to_vl() & 1 == 0 {
        for &id in outputs {
            tasks.extend((0..=data.info.port_count()).map(|n| Task::SlToVl(id, Inputs::One(n))));
        }
        return;
    }
    let ports_in_use = subnet.topology()[node].cables().count() + usize::from(switch.enhanced_port_0());
    let alike = outputs.windows(2).all(|pair| subnet.sl_to_vl(pair[0]) == subnet.sl_to_vl(pair[1]));
    match outputs.last() {
        Some(&last) if alike && outputs.len() == ports_in_use => {
            tasks.push(Task::SlToVl(last, Inputs::AllToEveryOutput));
        }
        _ => tasks.extend(outputs.iter().map(|&id| Task::SlToVl(id, Inputs::All))),
    }
}

/// Moves the chosen ports one state up to `state`, where both ends of the link are ready for it.
fn change_state(
    context: &Context,
    plan: &Plan,
    state: PortState,
    chosen: impl Fn(PortId) -> bool,
    tasks: &mut Vec<Task>,
) {
    if plan.unicast.top_lid.is_none() {
        return;
    }
    let subnet = &*context.subnet;
    let before = if state == PortState::Armed { PortState::Init } else { PortState::Armed };
    // A switch whose tables cannot be read or written might send packets back over a new link.
    let is_stuck = |switch| plan.unicast.stuck.contains(&switch) || plan.multicast.keeps_old_branches(subnet, switch);
    let is_fit = |id: PortId| !(plan.unfit.contains(&id) || subnet.joins_switches(id) && is_stuck(id.node));
    let ready = |id| subnet.state(id) >= before && is_fit(id);
    for (id, port) in context.ports() {
        let due = subnet.state(id) == before && port.has_link_layer() && chosen(id);
        if due && ready(id) && subnet.peer(id).is_none_or(ready) {
            tasks.push(Task::Enter(id, state));
        }
    }
}
