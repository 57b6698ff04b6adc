//! What a program does when one of its SMPs is answered, refused or lost.

use mad::{Failure, Finished};
use mad::{Packet, PortState, Time, method, status};

use super::task::Task;
use super::{Context, MOST_QOS_SILENCES, Program, check, steps};
use crate::subnet::Subnet;

impl Program {
    pub fn receive(&mut self, now: Time, packet: &Packet, timed_out: bool, context: &mut Context) {
        let Some(Finished { task, answer, m_key, may_arrive_late }) = self.queue.receive(now, packet, timed_out) else {
            return;
        };
        let port = task.port();
        if may_arrive_late
            && let sent = task.packet(context, &self.plan)
            && sent.method() == method::SET
        {
            context.late_sets.add(now, task.target(context.subnet), &sent, false);
        }
        let failure = match (task, answer) {
            (_, Ok(answer)) => {
                task.absorb(answer, m_key, context, &mut self.plan);
                match task {
                    Task::Confirm(_, wanted) if !has_reached(context.subnet.state(port), wanted) => {
                        Failure::Refused(status::INVALID_VALUE)
                    }
                    Task::Configure(_) if !steps::holds_its_lid(context.subnet, port) => {
                        context.subnet.tables_mut(port).configured = false;
                        Failure::Malformed
                    }
                    Task::Check(switch, block) if !check::agrees(context.subnet, switch, block, answer) => {
                        let name = context.subnet.topology().node_name(switch);
                        tracing::warn!("{name} does not hold the routes that it was given, so it gets them again");
                        context.subnet.doubt(switch, answer.attribute());
                        Failure::Malformed
                    }
                    Task::SlToVl(..) | Task::VlArbitration(..) => {
                        let was_silent = context.subnet.nodes[port.node.index()].qos_silences != 0;
                        return self.with_qos_again.extend(was_silent.then_some(port.node));
                    }
                    _ => return,
                }
            }
            // Sweeps find the switches that have gone.
            (Task::Check(..), Err(_)) => return,
            (Task::Enter(_, state), Err(Failure::Refused(_))) if state != PortState::Down => {
                return self.queue.push(port.node.index(), Task::Confirm(port, state));
            }
            // Busy does not mean that the node lacks the feature, so no fallback is tried.
            (_, Err(failure @ Failure::Refused(status::BUSY))) => failure,
            (_, Err(Failure::Refused(_))) if let others @ [_, ..] = &task.fallbacks(context, &self.plan)[..] => {
                return others.iter().for_each(|&other| self.queue.push(port.node.index(), other));
            }
            (Task::SlToVl(..) | Task::VlArbitration(..), Err(failure)) => {
                return self.qos_failed(task, failure, context);
            }
            (Task::ReadUnicast(switch, block), Err(Failure::Refused(_)))
                if self.plan.unicast.gives_up_reading(context.subnet, switch, block) =>
            {
                return;
            }
            // The block is as it was, so the switch's other routes can still be relied on.
            (Task::Change(switch, _), Err(failure @ Failure::Refused(_))) if !may_arrive_late => {
                self.plan.unicast.stuck.insert(switch);
                return self.note_failure(task, failure);
            }
            // The next step checks on a link that was sent down.
            (Task::Enter(_, PortState::Down), Err(Failure::Silent)) => return,
            (_, Err(failure)) => failure,
        };
        task.forget(context.subnet, &mut self.plan);
        self.note_failure(task, failure);
        if failure == Failure::Silent {
            self.silent.insert(port.node);
            self.abandon(port.node, context.subnet);
        }
    }

    fn note_failure(&mut self, task: Task, failure: Failure) {
        self.failures.entry(task.port()).or_insert_with(|| format!("cannot {}: {failure}", task.purpose()));
    }

    fn abandon(&mut self, node: fabric::NodeId, subnet: &mut Subnet) {
        for task in self.queue.abandon(node.index()) {
            task.forget(subnet, &mut self.plan);
        }
    }

    /// The node's links come up all the same. With `qos` off OpenSM would not have written these tables, so a device
    /// that has none is no fault.
    fn qos_failed(&mut self, task: Task, failure: Failure, context: &mut Context) {
        let (port, is_silent) = (task.port(), failure == Failure::Silent);
        task.forget(context.subnet, &mut self.plan);
        if is_silent {
            self.abandon(port.node, context.subnet);
        }
        if context.policy.config.qos {
            return self.note_failure(task, failure);
        }
        if self.without_qos.insert(port.node) {
            let silences = &mut context.subnet.nodes[port.node.index()].qos_silences;
            *silences += u8::from(is_silent);
            if is_silent && *silences < MOST_QOS_SILENCES {
                return self.note_failure(task, failure);
            }
            let (name, purpose) = (context.subnet.topology().port_name(port), task.purpose());
            tracing::warn!("{name} keeps its own QoS tables: cannot {purpose}: {failure}");
        }
    }
}

/// A data packet takes an Armed port on to Active.
fn has_reached(state: PortState, wanted: PortState) -> bool {
    state == wanted || (state, wanted) == (PortState::Active, PortState::Armed)
}
