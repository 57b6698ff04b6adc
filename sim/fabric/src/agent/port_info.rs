//! Reading and writing PortInfo.
//!
//! Valid values: Linux hw/qib/qib_mad.c `subn_set_portinfo`. Valid changes of state: ibsim ibsim/sim_mad.c
//! `do_portinfo`, and OpenSM opensm/osm_port_info_rcv.c `pi_rcv_process_set` for a port that is Active already.

use fabric::PortId;
use mad::attr::{MellanoxPortInfo, PortInfo, capability};
use mad::{PortState, lid, physical_state, status};

use super::{Answer, Request, answer, require};
use crate::Change;
use crate::network::Network;
use crate::node::{EXTENDED_SPEEDS_OFF, MELLANOX};

const NO_CHANGE: u8 = 0;
const DOWN: u8 = PortState::Down as u8;
const ARMED: u8 = PortState::Armed as u8;
const ACTIVE: u8 = PortState::Active as u8;

impl Network {
    pub(super) fn access_port_info(&mut self, request: &Request) -> Answer {
        let port = self.port_named(request.at, request.modifier & !PortInfo::SM_SUPPORTS_EXTENDED_SPEEDS)?;
        let mut reregister = false;
        if let Some(new) = request.written::<PortInfo>() {
            let knows_extended_speeds = request.modifier & PortInfo::SM_SUPPORTS_EXTENDED_SPEEDS != 0;
            reregister =
                new.client_reregister() && self[port].info.capability_mask() & capability::CLIENT_REREGISTRATION != 0;
            self.write_port_info(port, &new, knows_extended_speeds)?;
        }
        if reregister {
            self.tell_card(port, Change::Reregister);
        }
        let mut info = self[port].info.with_local_port(request.at.number).with_client_reregister(reregister);
        if !request.trusted {
            info.set_m_key(0);
        }
        answer(&info)
    }

    fn write_port_info(&mut self, port: PortId, new: &PortInfo, knows_extended_speeds: bool) -> Result<(), u16> {
        let old = self[port].info;
        let mut info = old;
        let has_link_state = !self[port.node].is_base_port_0(port.number);
        if port == self.end_port(port) {
            write_addressing(&mut info, new)?;
        } else {
            write_switching(&mut info, new);
        }
        if has_link_state {
            write_link(&mut info, new, knows_extended_speeds)?;
            self.check_transition(port, new)?;
        }
        self[port].info = info;
        if (old.lid(), old.lmc()) != (info.lid(), info.lmc()) {
            self.tell_card(port, Change::Lid);
        }
        if (old.sm_lid(), old.sm_sl()) != (info.sm_lid(), info.sm_sl()) {
            self.tell_card(port, Change::MasterSm);
        }
        if old.gid_prefix() != info.gid_prefix() {
            self.tell_card(port, Change::GidPrefix);
        }
        if has_link_state {
            match (new.port_state(), new.physical_state()) {
                (ARMED, _) => self[port].info.set_port_state(ARMED),
                (ACTIVE, _) => self.activate(port),
                (DOWN, NO_CHANGE) => self.reinitialize(port),
                (_, physical) if physical != NO_CHANGE && port.number != 0 => self.retrain(port, physical),
                _ => {}
            }
            self.watch_vls(port);
        }
        Ok(())
    }

    fn check_transition(&self, port: PortId, new: &PortInfo) -> Result<(), u16> {
        let peer_is_ready = || self.topology.peer(port).is_none_or(|peer| self[peer].state() >= PortState::Armed);
        require(match (new.port_state(), new.physical_state()) {
            (NO_CHANGE | DOWN, physical) => physical <= physical_state::DISABLED,
            (ARMED, NO_CHANGE) => self[port].state() == PortState::Init,
            (ACTIVE, NO_CHANGE) => self[port].state() == PortState::Armed && peer_is_ready(),
            _ => false,
        })
    }

    pub(super) fn access_mellanox_port_info(&mut self, request: &Request) -> Answer {
        let node = request.at.node;
        if self.topology[node].vendor_id != MELLANOX && !self[node].ports.iter().any(|port| port.fdr10_supported) {
            return Err(status::UNSUPPORTED_ATTRIBUTE);
        }
        let port = self.port_named(request.at, request.modifier)?;
        let port = &mut self[port];
        if let Some(new) = request.written::<MellanoxPortInfo>().filter(|new| new.state_change_enable() & 1 != 0) {
            require(new.speed_enabled() <= port.fdr10_supported.into())?;
            port.fdr10_enabled = new.speed_enabled() != 0;
        }
        answer(
            &MellanoxPortInfo::default()
                .with_speed_supported(port.fdr10_supported.into())
                .with_speed_enabled(port.fdr10_enabled.into())
                .with_speed_active(port.fdr10_active.into()),
        )
    }
}

/// The fields of a port that has a LID.
fn write_addressing(info: &mut PortInfo, new: &PortInfo) -> Result<(), u16> {
    require(new.lid() <= lid::LAST_UNICAST && new.sm_lid() <= lid::LAST_UNICAST)?;
    info.set_m_key(new.m_key());
    info.set_m_key_lease_period(new.m_key_lease_period());
    info.set_m_key_protect_bits(new.m_key_protect_bits());
    info.set_gid_prefix(new.gid_prefix());
    info.set_lid(new.lid());
    info.set_lmc(new.lmc());
    info.set_sm_lid(new.sm_lid());
    info.set_sm_sl(new.sm_sl());
    info.set_subnet_timeout(new.subnet_timeout());
    if new.m_key_violations() == 0 {
        info.set_m_key_violations(0);
    }
    if new.p_key_violations() == 0 {
        info.set_p_key_violations(0);
    }
    if new.q_key_violations() == 0 {
        info.set_q_key_violations(0);
    }
    Ok(())
}

/// The fields of a switch's external port.
fn write_switching(info: &mut PortInfo, new: &PortInfo) {
    info.set_vl_stall_count(new.vl_stall_count());
    info.set_head_of_queue_life(new.head_of_queue_life());
    info.set_partition_enforcement_inbound(new.partition_enforcement_inbound());
    info.set_partition_enforcement_outbound(new.partition_enforcement_outbound());
}

/// The fields of a link. New widths and speeds take effect when it next trains.
fn write_link(info: &mut PortInfo, new: &PortInfo, knows_extended_speeds: bool) -> Result<(), u16> {
    info.set_width_enabled(enable(new.width_enabled(), 0xff, info.width_supported(), info.width_enabled())?);
    info.set_speed_enabled(enable(new.speed_enabled(), 15, info.speed_supported(), info.speed_enabled())?);
    if knows_extended_speeds && info.speed_ext_supported() != 0 {
        info.set_speed_ext_enabled(match new.speed_ext_enabled() {
            EXTENDED_SPEEDS_OFF => EXTENDED_SPEEDS_OFF,
            wanted => enable(wanted, 31, info.speed_ext_supported(), info.speed_ext_enabled())?,
        });
    }
    if knows_extended_speeds && info.speed_ext2_supported() != 0 {
        let (supported, enabled) = (info.speed_ext2_supported(), info.speed_ext2_enabled());
        info.set_speed_ext2_enabled(enable(new.speed_ext2_enabled(), 7, supported, enabled)?);
    }
    if new.link_down_default_state() != NO_CHANGE {
        require(new.link_down_default_state() <= physical_state::POLLING)?;
        info.set_link_down_default_state(new.link_down_default_state());
    }
    require((1..=info.mtu_cap()).contains(&new.neighbor_mtu()))?;
    info.set_neighbor_mtu(new.neighbor_mtu());
    if new.operational_vls() != NO_CHANGE {
        require(new.operational_vls() <= info.vl_cap())?;
        info.set_operational_vls(new.operational_vls());
    }
    info.set_vl_high_limit(new.vl_high_limit());
    info.set_local_physical_errors(new.local_physical_errors());
    info.set_overrun_errors(new.overrun_errors());
    Ok(())
}

/// The next value of a mask of enabled widths or speeds. `all` is the code for everything supported.
fn enable(wanted: u8, all: u8, supported: u8, enabled: u8) -> Result<u8, u16> {
    match wanted {
        NO_CHANGE => Ok(enabled),
        _ if wanted == all => Ok(supported),
        _ => require(wanted & !supported == 0).map(|()| wanted),
    }
}
