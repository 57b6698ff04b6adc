//! The SMPs that program a subnet, and what their answers tell.

use std::sync::Arc;

use fabric::{NodeId, PortId};
use mad::attr::{
    LinearForwardingTable, MellanoxPortInfo, MulticastForwardingTable, PKeyTable, PortInfo, SlToVlTable, SwitchInfo,
    VlArbitrationTable, capability,
};
use mad::{Attribute, Layout, Packet, PortState, lid, method};

use super::check::Block;
use super::{Context, Plan};
use crate::port_settings::PortSettings;
use crate::subnet::{Subnet, linear_fdb_top};

/// Which pairs of ports one SL-to-VL table is written for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Inputs {
    /// The only table of an adapter or router port.
    Own,
    One(u8),
    All,
    AllToEveryOutput,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Task {
    Configure(PortId),
    Fdr10(PortId),
    Enter(PortId, PortState),
    /// Reads a port that refused to enter a state. A repeated Set is refused too, when only the
    /// answer to the first was lost.
    Confirm(PortId, PortState),
    Reregister(PortId),
    ReadPKeys(PortId, u16),
    WritePKeys(PortId, u16),
    SlToVl(PortId, Inputs),
    VlArbitration(PortId, u8),
    ReadSwitch(NodeId),
    Switch(NodeId),
    /// The same without a change of MulticastFDBTop, for a switch that refuses that.
    SwitchForUnicast(NodeId),
    ReadUnicast(NodeId, u16),
    /// A block of the final table.
    Unicast(NodeId, u16),
    /// A write of the present wave, by its place in it.
    Change(NodeId, u32),
    /// A multicast block without its old branches, by its place among those writes.
    Prune(NodeId, u32),
    Multicast(NodeId, u16, u8),
    Check(NodeId, Block),
}

impl Task {
    pub fn port(self) -> PortId {
        match self {
            Self::Configure(port)
            | Self::Fdr10(port)
            | Self::Enter(port, _)
            | Self::Confirm(port, _)
            | Self::Reregister(port)
            | Self::ReadPKeys(port, _)
            | Self::WritePKeys(port, _)
            | Self::SlToVl(port, _)
            | Self::VlArbitration(port, _) => port,
            Self::ReadSwitch(node)
            | Self::Switch(node)
            | Self::SwitchForUnicast(node)
            | Self::ReadUnicast(node, _)
            | Self::Unicast(node, _)
            | Self::Change(node, _)
            | Self::Prune(node, _)
            | Self::Multicast(node, ..)
            | Self::Check(node, _) => node.port(0),
        }
    }

    /// The GUID of the end port whose agent carries it out.
    pub fn target(self, subnet: &Subnet) -> u64 {
        subnet.port_guid(subnet.topology().end_port(self.port()))
    }

    /// What was being done, to follow "cannot".
    pub fn purpose(self) -> String {
        match self {
            Self::Enter(_, state) | Self::Confirm(_, state) => {
                return format!("set the state {}", state.name());
            }
            Self::Configure(_) => "set PortInfo",
            Self::Fdr10(_) => "set FDR10",
            Self::Reregister(_) => "ask for reregistration",
            Self::ReadPKeys(..) => "read the P_Key table",
            Self::WritePKeys(..) => "write the P_Key table",
            Self::SlToVl(..) => "write the SL-to-VL table",
            Self::VlArbitration(..) => "write the VL arbitration table",
            Self::ReadSwitch(_) => "read SwitchInfo",
            Self::Switch(_) | Self::SwitchForUnicast(_) => "set SwitchInfo",
            Self::ReadUnicast(..) => "read the forwarding table",
            Self::Unicast(..) | Self::Change(..) => "write the forwarding table",
            Self::Prune(..) | Self::Multicast(..) => "write the multicast table",
            Self::Check(..) => "confirm the forwarding tables",
        }
        .into()
    }

    pub fn packet(self, context: &Context, plan: &Plan) -> Packet {
        let Context { subnet, policy, .. } = context;
        let id = self.port();
        let node = subnet.fabric.node(id.node);
        let m_key = node.end_port(id.number).map_or(0, |end| end.m_key);
        let path = subnet.fabric.path_to(id);
        let blank = Packet::directed(method::SET, 0, 0, &path).with_m_key(m_key);
        let Some(port) = PortSettings::new(subnet, &policy.config, id) else { return blank };
        let set_port = |info: PortInfo| carrying(blank, node.port_modifier(id.number), info);
        let switch_port = if node.is_switch() { u32::from(id.number) } else { 0 };
        match self {
            Self::Configure(_) => set_port(port.wanted_with_rates()),
            Self::Fdr10(_) => {
                carrying::<MellanoxPortInfo>(blank, id.number.into(), port.wanted_fdr10().unwrap_or_default())
            }
            Self::Enter(_, PortState::Down) => set_port(port.as_it_is().with_port_state(PortState::Down as u8)),
            Self::Enter(_, state) => set_port(port.wanted().with_port_state(state as u8)),
            Self::Confirm(..) => set_port(PortInfo::default()).with_method(method::GET),
            Self::Reregister(_) => set_port(port.wanted().with_client_reregister(true)),
            Self::ReadPKeys(_, block) => {
                carrying(blank, switch_port << 16 | u32::from(block), PKeyTable::default()).with_method(method::GET)
            }
            Self::WritePKeys(_, block) => {
                let keys = subnet.pkeys(id).iter().skip(usize::from(block) * PKeyTable::ENTRIES);
                let table: PKeyTable = keys.copied().collect();
                carrying(blank, switch_port << 16 | u32::from(block), table)
            }
            Self::SlToVl(_, inputs) => {
                let modifier = match inputs {
                    Inputs::Own => 0,
                    Inputs::One(input) => u32::from(input) << 8 | switch_port,
                    Inputs::All => SlToVlTable::ALL_INPUT_PORTS | switch_port,
                    Inputs::AllToEveryOutput => SlToVlTable::ALL_INPUT_PORTS | SlToVlTable::ALL_OUTPUT_PORTS,
                };
                carrying(blank, modifier, subnet.sl_to_vl(id).unwrap_or_default())
            }
            Self::VlArbitration(_, block) => carrying::<VlArbitrationTable>(
                blank,
                u32::from(block) << 16 | switch_port,
                subnet.vl_arbitration(id, block).unwrap_or_default(),
            ),
            Self::ReadSwitch(_) => carrying(blank, 0, SwitchInfo::default()).with_method(method::GET),
            Self::Switch(_) => carrying(blank, 0, wanted_switch(context, plan, id.node)),
            Self::SwitchForUnicast(_) => {
                let present = node.switch.unwrap_or_default().multicast_fdb_top();
                carrying(blank, 0, wanted_switch(context, plan, id.node).with_multicast_fdb_top(present))
            }
            Self::ReadUnicast(_, block) => {
                carrying(blank, block.into(), LinearForwardingTable([0; 64])).with_method(method::GET)
            }
            Self::Unicast(_, block) => {
                carrying(blank, block.into(), LinearForwardingTable(subnet.installed.block(id.node, block)))
            }
            Self::Change(_, index) => {
                let write = &plan.unicast.wave[index as usize];
                carrying(blank, write.block.into(), LinearForwardingTable(write.ports))
            }
            Self::Prune(switch, index) => {
                let (id, masks) = &plan.multicast.removals[index as usize];
                let table: MulticastForwardingTable = masks.iter().copied().collect();
                Self::Multicast(switch, id.block, id.position).packet(context, plan).with_payload(&table)
            }
            Self::Multicast(_, block, position) => {
                let masks = subnet.nodes[id.node.index()].multicast.get(&(block, position));
                let table: MulticastForwardingTable = masks.into_iter().flatten().copied().collect();
                carrying(blank, u32::from(position) << 28 | u32::from(block), table)
            }
            Self::Check(switch, block) => {
                let write = match block {
                    Block::Unicast(block) => Self::Unicast(switch, block),
                    Block::Multicast(block, position) => Self::Multicast(switch, block, position),
                };
                write.packet(context, plan).with_method(method::GET).with_payload(&LinearForwardingTable([0; 64]))
            }
        }
    }

    /// What to try when a node refuses this task: a device may lack a shortcut that it announces.
    pub fn fallbacks(self, context: &Context, plan: &Plan) -> Vec<Self> {
        let id = self.port();
        let node = context.subnet.fabric.node(id.node);
        match (self, node.switch) {
            (Self::SlToVl(_, Inputs::AllToEveryOutput), Some(switch)) => {
                let cabled = context.subnet.topology()[id.node].cables().map(|(number, _)| number);
                let outputs = switch.enhanced_port_0().then_some(0).into_iter().chain(cabled);
                outputs.map(|number| Self::SlToVl(id.node.port(number), Inputs::All)).collect()
            }
            (Self::SlToVl(_, Inputs::All), _) => {
                (0..=node.info.port_count()).map(|input| Self::SlToVl(id, Inputs::One(input))).collect()
            }
            // OpenSM sets the two tops apart, so unicast works whatever becomes of the other.
            (Self::Switch(_), Some(switch))
                if wanted_switch(context, plan, id.node).multicast_fdb_top() != switch.multicast_fdb_top() =>
            {
                vec![Self::SwitchForUnicast(id.node)]
            }
            _ => Vec::new(),
        }
    }

    /// Records a successful answer.
    pub fn absorb(self, answer: &Packet, m_key: u64, context: &mut Context, plan: &mut Plan) {
        let id = self.port();
        if let Self::ReadPKeys(_, block) = self
            && let Some(keys) = plan.p_keys_read.get_mut(&id)
        {
            let block = keys.iter_mut().skip(usize::from(block) * PKeyTable::ENTRIES);
            block.zip(answer.payload::<PKeyTable>().iter()).for_each(|(key, read)| *key = read);
        }
        match self {
            Self::ReadUnicast(switch, block) => {
                context.subnet.installed.set_block(switch, block, &answer.payload::<LinearForwardingTable>().0);
            }
            Self::Change(switch, index) => {
                let write = &plan.unicast.wave[index as usize];
                context.subnet.installed.set_block(switch, write.block, &write.ports);
            }
            Self::Prune(_, index) => plan.multicast.removed(context.subnet, index),
            _ => {}
        }
        if let Self::SwitchForUnicast(switch) = self {
            let top = wanted_switch(context, plan, switch).multicast_fdb_top();
            if context.subnet.nodes[switch.index()].refused_multicast_top.replace(top).is_none() {
                let name = context.subnet.topology().node_name(switch);
                tracing::warn!("{name} refuses MulticastFDBTop {top:#06x}; use_mfttop FALSE leaves that field alone");
            }
        }
        // An unprotected Get succeeds with any key, so only a Set proves one.
        let is_set = !matches!(
            self,
            Self::Confirm(..) | Self::ReadPKeys(..) | Self::ReadUnicast(..) | Self::ReadSwitch(_) | Self::Check(..)
        );
        let (configured, end) = (matches!(self, Self::Configure(_)), context.subnet.topology().end_port(id));
        let config = &context.policy.config;
        let m_key = if configured && end == id && !config.keeps_m_keys() { config.m_key } else { m_key };
        let new_key = is_set && context.subnet.fabric.port(end).is_some_and(|port| port.m_key != m_key);
        // The SA may share the fabric, and then the first change copies it.
        if !new_key && ![SwitchInfo::ID, PortInfo::ID, MellanoxPortInfo::ID].contains(&answer.attribute()) {
            return;
        }
        context.subnet.tables_mut(id).configured |= configured;
        let node = &mut Arc::make_mut(&mut context.subnet.fabric).nodes[id.node.index()];
        match (answer.attribute(), node.port_mut(id.number)) {
            (PortInfo::ID, Some(port)) => port.info = answer.payload(),
            (MellanoxPortInfo::ID, Some(port)) => port.mellanox = Some(Box::new(answer.payload())),
            (SwitchInfo::ID, _) => {
                let info: SwitchInfo = answer.payload();
                let was_clear = node.switch.replace(info).is_some_and(|before| !before.port_state_change());
                plan.has_met_a_change |= was_clear && info.port_state_change();
            }
            _ => {}
        }
        if let Some(port) = node.port_mut(end.number).filter(|_| new_key) {
            port.m_key = m_key;
        }
    }

    /// Records that the task's target may now hold anything.
    pub fn forget(self, subnet: &mut Subnet, plan: &mut Plan) {
        let id = self.port();
        match self {
            Self::Configure(_) | Self::Confirm(_, PortState::Init) => {
                plan.unfit.insert(id);
            }
            Self::ReadPKeys(..) | Self::WritePKeys(..) => {
                plan.p_keys_read.remove(&id);
                plan.doubtful_p_keys.push(id);
                plan.unfit.insert(id);
            }
            Self::SlToVl(_, Inputs::AllToEveryOutput) => {
                let cabled = subnet.topology()[id.node].cables();
                plan.doubtful_qos.extend(cabled.map(|(number, _)| id.node.port(number)));
            }
            Self::SlToVl(..) | Self::VlArbitration(..) => plan.doubtful_qos.push(id),
            Self::ReadUnicast(..) | Self::Unicast(..) | Self::Change(..) => {
                subnet.nodes[id.node.index()].unicast_blocks = 0;
                plan.unicast.stuck.insert(id.node);
            }
            Self::Prune(..) | Self::Multicast(..) => subnet.nodes[id.node.index()].multicast_blocks = 0,
            Self::Fdr10(_) | Self::Enter(..) | Self::Confirm(..) | Self::ReadSwitch(_) => {}
            Self::Reregister(_) | Self::Switch(_) | Self::SwitchForUnicast(_) | Self::Check(..) => {}
        }
    }
}

fn carrying<A: Attribute + Layout>(packet: Packet, modifier: u32, attribute: A) -> Packet {
    packet.with_attribute(A::ID).with_modifier(modifier).with_payload(&attribute)
}

/// The SwitchInfo that a switch should have. It leaves PortStateChange for discovery to clear.
pub(super) fn wanted_switch(context: &Context, plan: &Plan, switch: NodeId) -> SwitchInfo {
    let (node, config) = (context.subnet.fabric.node(switch), &context.policy.config);
    let mut info = node.switch.unwrap_or_default().with_port_state_change(false);
    info.set_life_time(config.packet_life_time);
    // The entries above a stuck switch's top may close a loop.
    let may_take = |&top: &u16| top <= linear_fdb_top(node) || !plan.unicast.stuck.contains(&switch);
    if let Some(top) = plan.unicast.top_lid.filter(may_take) {
        info.set_linear_fdb_top(top);
    }
    let mask = node.port(0).map_or(0, |port| port.info.capability_mask());
    if mask & capability::MULTICAST_FDB_TOP != 0 && config.use_mfttop {
        // One below the first multicast LID forwards none (OpenSM's osm_mcast_mgr.c,
        // `mcast_mgr_set_mfttop`).
        let last = (lid::FIRST_MULTICAST - 1).saturating_add(info.multicast_fdb_cap());
        let top = plan.multicast.top_mlid.unwrap_or(lid::FIRST_MULTICAST - 1).min(last);
        // So may multicast blocks that could not be cleared.
        let may_take = top <= info.multicast_fdb_top() || !context.subnet.nodes[switch.index()].has_unknown_multicast();
        if may_take && context.subnet.nodes[switch.index()].refused_multicast_top != Some(top) {
            info.set_multicast_fdb_top(top);
        }
    }
    info
}
