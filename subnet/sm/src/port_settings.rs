//! What each port should hold, given the configuration and the other end of its link.

use fabric::PortId;
use fabric::discovery::FDR10;
use mad::attr::{MellanoxPortInfo, PortInfo, capability, capability2};
use mad::{NodeKind, PortState, physical_state};

use crate::config::Config;
use crate::qos_tables::{self, PortKind, QosProfile};
use crate::subnet::Subnet;

/// Values of the `*Enabled` fields that are not sets of bits (OpenSM's ib_types.h,
/// `IB_LINK_SPEED_SET_LSS` and its neighbours).
const ALL_SPEEDS: u8 = 15;
const ALL_EXTENDED_SPEEDS: u8 = 31;
const NO_EXTENDED_SPEEDS: u8 = 30;
const ALL_WIDTHS: u8 = 255;
/// The switch in IBM's eHCA reports a partition table that it lacks (OpenSM's osm_port_info_rcv.c, `get_pkey_table`).
const IBM: u32 = 0x5076;

/// One managed port, seen through the configuration.
#[derive(Clone, Copy)]
pub(crate) struct PortSettings<'a> {
    subnet: &'a Subnet,
    config: &'a Config,
    id: PortId,
    info: &'a PortInfo,
}

impl<'a> PortSettings<'a> {
    pub fn new(subnet: &'a Subnet, config: &'a Config, id: PortId) -> Option<Self> {
        Some(Self { subnet, config, id, info: subnet.port_info(id)? })
    }

    fn peer(self) -> Option<Self> {
        Self::new(self.subnet, self.config, self.subnet.peer(self.id)?)
    }

    fn kind(self) -> PortKind {
        match (self.subnet.topology()[self.id.node].kind, self.id.number) {
            (NodeKind::Adapter, _) => PortKind::Adapter,
            (NodeKind::Router, _) => PortKind::Router,
            (NodeKind::Switch, 0) => PortKind::SwitchPort0,
            (NodeKind::Switch, _) => PortKind::SwitchExternal,
        }
    }

    /// A base port 0 has an address and nothing else: no state, lanes or MTU of its own.
    pub fn has_link_layer(self) -> bool {
        self.id.number != 0 || self.subnet.topology()[self.id.node].enhanced_port0
    }

    fn can(self, capability: u32) -> bool {
        let end = self.subnet.fabric.node(self.id.node).end_port(self.id.number);
        end.is_some_and(|end| end.info.capability_mask() & capability != 0)
    }

    fn has_2x(self) -> bool {
        let end = self.subnet.fabric.node(self.id.node).end_port(self.id.number);
        self.can(capability::CAPABILITY_MASK_2)
            && end.is_some_and(|end| end.info.capability_mask2() & capability2::WIDTH_2X != 0)
    }

    /// The lowest of a value over both ends of the link.
    fn on_both_ends(self, value: impl Fn(Self) -> u8) -> u8 {
        value(self).min(value(self.peer().unwrap_or(self))).clamp(1, 5)
    }

    /// The NeighborMTU. A link in service keeps a smaller one until it next trains.
    fn mtu(self) -> u8 {
        let (present, largest) = (self.info.neighbor_mtu(), self.on_both_ends(|end| end.info.mtu_cap()));
        if self.id.number != 0 && self.link_in_service() && (1..=largest).contains(&present) {
            present
        } else {
            largest
        }
    }

    /// The OperationalVLs that OpenSM would choose (osm_port.c, `osm_physp_calc_link_op_vls`).
    fn possible_vls(self) -> u8 {
        self.on_both_ends(|end| end.info.vl_cap().min(self.config.max_op_vls))
    }

    /// The lanes that a link gets when it trains.
    fn wanted_vls(self) -> u8 {
        self.possible_vls().min(self.on_both_ends(|end| qos_tables::vl_limit(self.config, end.kind())))
    }

    /// The lanes that the tables use.
    fn used_vls(self) -> u8 {
        self.wanted_vls().min(self.operational_vls())
    }

    fn in_service(self) -> bool {
        self.info.state() >= PortState::Armed
    }

    fn link_in_service(self) -> bool {
        self.in_service() && self.peer().is_none_or(Self::in_service)
    }

    /// A link in service keeps its lanes until it next trains, if it is able to and `max_op_vls` allows them. OpenSM
    /// ignores `qos_max_vls`, so that key restarts nothing; the tables send nothing down the lanes that it forbids.
    fn operational_vls(self) -> u8 {
        let present = self.info.operational_vls();
        let agreed = self.peer().is_none_or(|peer| peer.info.operational_vls() == present);
        let keeps_them = self.link_in_service() && agreed && (1..=self.possible_vls()).contains(&present);
        if keeps_them { present } else { self.wanted_vls() }
    }

    /// Whether the lanes or the MTU must change on a link in service. Changing them under traffic
    /// leaves one end waiting for credits that the other never sends, which is trap 131.
    pub fn must_leave_service(self) -> bool {
        let changes = self.operational_vls() != self.info.operational_vls() || self.mtu() != self.info.neighbor_mtu();
        self.id.number != 0 && self.in_service() && changes
    }

    pub fn loses_vls(self) -> bool {
        self.operational_vls() < self.info.operational_vls()
    }

    pub fn qos_profile(self) -> QosProfile {
        let caps = [self.info.vl_arbitration_low_cap(), self.info.vl_arbitration_high_cap()];
        QosProfile {
            kind: self.kind(),
            vls: self.used_vls(),
            has_map: self.can(capability::SL_MAPPING),
            // One lane needs no arbitration (OpenSM's osm_qos.c, `vlarb_update`).
            arbitration_caps: if self.info.vl_cap() > 1 { caps } else { [0; 2] },
        }
    }

    /// The end port whose partitions this port holds, and the size of its table.
    pub fn partition_member(self) -> Option<(PortId, usize)> {
        let node = self.subnet.fabric.node(self.id.node);
        let (member, capacity) = match self.kind() {
            PortKind::SwitchExternal if node.info.vendor_id() == IBM => return None,
            PortKind::SwitchExternal => {
                let peer = self.peer().filter(|peer| peer.kind() != PortKind::SwitchExternal)?;
                (peer.id, node.switch?.partition_enforcement_cap())
            }
            _ => (self.id, node.info.partition_cap()),
        };
        (capacity > 0).then_some((member, capacity.into()))
    }

    /// The present PortInfo, with "no change" in each field that is a command when written.
    pub fn unchanged(self) -> PortInfo {
        self.info
            .with_port_state(0)
            .with_physical_state(0)
            .with_link_down_default_state(0)
            .with_width_enabled(0)
            .with_speed_enabled(0)
            .with_speed_ext_enabled(0)
            .with_speed_ext2_enabled(0)
            .with_client_reregister(false)
    }

    /// A PortInfo that changes nothing. Writing back a hidden M_Key would erase it.
    pub fn as_it_is(self) -> PortInfo {
        let data = self.subnet.fabric.port(self.id);
        match data.filter(|_| self.info.m_key_protect_bits() != 0) {
            Some(data) if self.kind() != PortKind::SwitchExternal => self.unchanged().with_m_key(data.m_key),
            _ => self.unchanged(),
        }
    }

    /// The PortInfo that the port should have.
    pub fn wanted(self) -> PortInfo {
        let (config, topology) = (self.config, self.subnet.topology());
        let mut info = self.as_it_is();
        if self.kind() != PortKind::SwitchExternal {
            info.set_lid(topology[self.id].lid);
            info.set_lmc(topology[self.id].lmc);
            info.set_sm_lid(topology[self.subnet.fabric.origin].lid);
            info.set_sm_sl(config.sm_sl);
            info.set_gid_prefix(config.subnet_prefix);
            info.set_subnet_timeout(config.subnet_timeout);
        }
        if self.kind() != PortKind::SwitchExternal && !config.keeps_m_keys() {
            info.set_m_key(config.m_key);
            info.set_m_key_lease_period(config.m_key_lease_period);
            info.set_m_key_protect_bits(config.m_key_protection_level);
        }
        if self.has_link_layer() {
            // Two ends that both sleep never link up again (OpenSM's osm_link_mgr.c, `link_mgr_set_physp_pi`).
            if self.info.link_down_default_state() == physical_state::SLEEP {
                info.set_link_down_default_state(physical_state::POLLING);
            }
            info.set_neighbor_mtu(self.mtu());
            info.set_operational_vls(self.operational_vls());
            info.set_local_physical_errors(config.local_phy_errors_threshold);
            info.set_overrun_errors(config.overrun_errors_threshold);
            if !config.keep_qos && self.info.vl_cap() > 1 {
                info.set_vl_high_limit(qos_tables::high_limit(config, self.kind()));
            }
        }
        match self.kind() {
            PortKind::SwitchExternal => self.add_switch_settings(&mut info),
            PortKind::Router => info.set_head_of_queue_life(config.leaf_head_of_queue_lifetime),
            PortKind::Adapter | PortKind::SwitchPort0 => {}
        }
        info
    }

    /// Whether the LIDs are those of this sweep.
    pub fn has_its_address(self) -> bool {
        let topology = self.subnet.topology();
        let (port, manager) = (&topology[self.id], &topology[self.subnet.fabric.origin]);
        let held = (self.info.lid(), self.info.lmc(), self.info.sm_lid());
        self.kind() == PortKind::SwitchExternal || held == (port.lid, port.lmc, manager.lid)
    }

    fn add_switch_settings(self, info: &mut PortInfo) {
        let config = self.config;
        if self.peer().is_some_and(|peer| peer.kind() == PortKind::SwitchExternal) {
            info.set_head_of_queue_life(config.head_of_queue_lifetime);
            info.set_vl_stall_count(config.vl_stall_count);
        } else {
            info.set_head_of_queue_life(config.leaf_head_of_queue_lifetime);
            info.set_vl_stall_count(config.leaf_vl_stall_count);
        }
        let switch = self.subnet.fabric.node(self.id.node).switch.unwrap_or_default();
        let filters = self.partition_member().is_some() && !self.subnet.tables(self.id).lacks_p_keys;
        let asked = config.enforcement();
        info.set_partition_enforcement_inbound(filters && asked.inbound && switch.inbound_enforcement_cap());
        info.set_partition_enforcement_outbound(filters && asked.outbound && switch.outbound_enforcement_cap());
    }

    /// [`wanted`](Self::wanted), with the widths and speeds for the link's next training.
    pub fn wanted_with_rates(self) -> PortInfo {
        let (config, now, mut info) = (self.config, self.info, self.wanted());
        if self.id.number == 0 {
            return info;
        }
        let widths = (now.width_supported(), now.width_enabled());
        // Under the default, OpenSM leaves the widths of a port without 2x (osm_link_mgr.c, `link_mgr_set_physp_pi`).
        if config.force_link_width != ALL_WIDTHS || self.has_2x() {
            info.set_width_enabled(enable(config.force_link_width, ALL_WIDTHS, widths));
        }
        let speeds = (now.speed_supported(), now.speed_enabled());
        info.set_speed_enabled(enable(config.force_link_speed, ALL_SPEEDS, speeds));
        let extended = |port: Self| port.can(capability::EXTENDED_SPEEDS);
        if extended(self) && self.peer().is_some_and(extended) {
            let speeds = (now.speed_ext_supported(), now.speed_ext_enabled());
            info.set_speed_ext_enabled(match config.force_link_speed_ext {
                NO_EXTENDED_SPEEDS if speeds.1 % NO_EXTENDED_SPEEDS == 0 => 0,
                NO_EXTENDED_SPEEDS => NO_EXTENDED_SPEEDS,
                asked => enable(asked, ALL_EXTENDED_SPEEDS, speeds),
            });
        }
        info
    }

    /// The MlnxExtPortInfo to write, if FDR10 must be turned on or off.
    pub fn wanted_fdr10(self) -> Option<MellanoxPortInfo> {
        let info = **self.subnet.fabric.port(self.id)?.mellanox.as_ref()?;
        let enabled = match self.config.fdr10 {
            1 => FDR10,
            2 => 0,
            _ => return None,
        };
        let differs = info.speed_supported() & FDR10 != 0 && info.speed_enabled() & FDR10 != enabled;
        differs.then(|| info.with_state_change_enable(1).with_speed_enabled(enabled))
    }

    pub fn can_reregister(self) -> bool {
        self.kind() != PortKind::SwitchExternal && self.can(capability::CLIENT_REREGISTRATION)
    }
}

/// What to write to an `*Enabled` field, 0 being no change. A port refuses the whole PortInfo over
/// one bit that it does not support.
fn enable(asked: u8, all: u8, (supported, enabled): (u8, u8)) -> u8 {
    match asked & supported {
        wanted if wanted == enabled => 0,
        _ if asked == all => all,
        wanted => wanted,
    }
}
