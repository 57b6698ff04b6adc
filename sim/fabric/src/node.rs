//! The registers and tables of one node, and their values at power-on.

use std::time::Duration;

use fabric::Node;
use mad::attr::{LinearForwardingTable, PortInfo, SwitchInfo, capability, capability2, data_vls};
use mad::{PortState, Rate, Speed, SpeedCode, Time, Width, lid, physical_state};

use crate::Options;
use crate::counters::Counters;
use crate::frame::DEFAULT_PKEY;
use crate::vl15_queue::Vl15Queue;

pub(crate) const MELLANOX: u32 = mad::mellanox::VENDOR_ID;
const DEFAULT_GID_PREFIX: u64 = 0xfe80 << 48;
/// The entries in each of a port's two arbitration tables.
pub(crate) const ARBITRATION_ENTRIES: usize = 8;
const VL_0_TO_7: u8 = 4;
const MTU_4096: u8 = 5;
/// The value of LinkSpeedExtEnabled that turns extended speeds off (rdma-core libibmad/dump.c
/// `mad_dump_linkspeedexten`).
pub(crate) const EXTENDED_SPEEDS_OFF: u8 = 30;

/// An SL-to-VL table as it travels: four bits for each service level.
pub(crate) type SlToVl = [u8; 8];

/// What the console has done to a port.
#[derive(Clone, Default)]
pub(crate) struct Faults {
    /// The percentage of arriving packets that are lost.
    pub loss: f64,
    /// If not zero, only MADs for this node with this attribute are lost.
    pub lost_attribute: u16,
    /// The percentage of arriving packets that reach their destination twice.
    pub duplication: f64,
    pub delay: Duration,
    /// Up to this much more delay, at random.
    pub jitter: Duration,
    /// The best that the cable can carry.
    pub cable_limit: Option<Rate>,
    /// Symbol errors per second, and the time up to which they have been counted.
    pub noise: Option<(u64, Time)>,
    pub traffic: Option<Traffic>,
    pub flapping: Option<Flapping>,
    /// A flap has the link down just now.
    pub dark: bool,
}

/// A steady load that exists only in the counters.
#[derive(Clone, Copy)]
pub(crate) struct Traffic {
    pub since: Time,
    /// Words sent and ticks waited: how many in a second, and how many have been counted.
    pub per_second: [f64; 2],
    pub counted: [u64; 2],
}

#[derive(Clone, Copy)]
pub(crate) struct Flapping {
    pub series: u64,
    pub period: Duration,
    pub flaps_left: u32,
}

#[derive(Clone)]
pub(crate) struct Port {
    pub info: PortInfo,
    pub fdr10_supported: bool,
    pub fdr10_enabled: bool,
    pub fdr10_active: bool,
    /// A card has not opened this port.
    pub closed: bool,
    pub watchdog_running: bool,
    /// The table for packets from any input port, unless `sl_to_vl_by_input` has entries.
    pub sl_to_vl: SlToVl,
    pub sl_to_vl_by_input: Box<[SlToVl]>,
    /// The low and the high priority table, with entries as they travel: `vl << 8 | weight`.
    pub arbitration: [[u16; ARBITRATION_ENTRIES]; 2],
    /// `None` until written. Entries past the end are zero.
    pub pkeys: Option<Box<[u16]>>,
    /// The GUID table. Entry 0 is not used, and entries past the end are zero.
    pub aliases: Box<[u64]>,
    pub counters: Counters,
    pub faults: Option<Box<Faults>>,
}

impl Port {
    /// A port without a link, that can run at `best` and below.
    fn new(best: Rate, fdr10: bool) -> Self {
        let mut info = PortInfo::default()
            .with_port_state(PortState::Down as u8)
            .with_physical_state(physical_state::POLLING)
            .with_vl_cap(VL_0_TO_7)
            .with_mtu_cap(MTU_4096)
            .with_vl_arbitration_high_cap(ARBITRATION_ENTRIES as u8)
            .with_vl_arbitration_low_cap(ARBITRATION_ENTRIES as u8)
            .with_width_active(best.width.code())
            .with_speed_active(1);
        // Two lanes came with HDR.
        let has_2x = best.width == Width::X2 || best.speed >= Speed::Hdr;
        let widths = Width::ALL.into_iter().filter(|&width| width <= best.width && (width != Width::X2 || has_2x));
        info.set_width_supported(widths.fold(0, |mask, width| mask | width.code()));
        for speed in Speed::ALL.into_iter().filter(|&speed| speed <= best.speed) {
            match speed.code() {
                SpeedCode::Basic(bit) => info.set_speed_supported(info.speed_supported() | bit),
                SpeedCode::Extended(bit) => info.set_speed_ext_supported(info.speed_ext_supported() | bit),
                SpeedCode::Extended2(bit) => info.set_speed_ext2_supported(info.speed_ext2_supported() | bit),
                SpeedCode::Mellanox(_) => {}
            }
        }
        let mut port = Self {
            info,
            fdr10_supported: best.speed == Speed::Fdr10 || (fdr10 && best.speed > Speed::Fdr10),
            fdr10_enabled: false,
            fdr10_active: false,
            closed: false,
            watchdog_running: false,
            sl_to_vl: SlToVl::default(),
            sl_to_vl_by_input: Box::default(),
            arbitration: Default::default(),
            pkeys: None,
            aliases: Box::default(),
            counters: Counters::default(),
            faults: None,
        };
        port.forget_settings();
        port
    }

    /// Loses all that a subnet manager has written, as in a power cut.
    pub fn forget_settings(&mut self) {
        let info = &mut self.info;
        info.0[..20].fill(0);
        info.set_m_key_lease_period(0);
        info.set_m_key_protect_bits(0);
        info.set_lmc(0);
        info.set_sm_sl(0);
        if info.guid_cap() != 0 {
            info.set_gid_prefix(DEFAULT_GID_PREFIX);
        }
        info.set_width_enabled(info.width_supported());
        info.set_speed_enabled(info.speed_supported());
        info.set_speed_ext_enabled(info.speed_ext_supported());
        info.set_speed_ext2_enabled(info.speed_ext2_supported());
        info.set_link_down_default_state(physical_state::POLLING);
        if info.physical_state() != physical_state::LINK_UP {
            info.set_physical_state(physical_state::POLLING);
        }
        info.set_neighbor_mtu(info.mtu_cap());
        info.set_operational_vls(info.vl_cap());
        info.set_vl_high_limit(0);
        info.set_partition_enforcement_inbound(false);
        info.set_partition_enforcement_outbound(false);
        info.set_m_key_violations(0);
        info.set_p_key_violations(0);
        info.set_q_key_violations(0);
        self.fdr10_enabled = self.fdr10_supported;
        self.pkeys = None;
        self.aliases = Box::default();
        self.counters = Counters::default();
        self.spread_over_vls();
    }

    /// Spreads the service levels over the VLs that the port has, and gives those equal weights.
    pub fn spread_over_vls(&mut self) {
        let vls = data_vls(self.info.vl_cap()).clamp(1, ARBITRATION_ENTRIES as u8);
        self.sl_to_vl = std::array::from_fn(|at| ((at as u8 * 2 % vls) << 4) | ((at as u8 * 2 + 1) % vls));
        self.sl_to_vl_by_input = Box::default();
        let entry = |vl: usize, weight| if vl < vls.into() { (vl as u16) << 8 | weight } else { 0 };
        self.arbitration = [0x20, 0].map(|weight| std::array::from_fn(|vl| entry(vl, weight)));
    }

    pub fn state(&self) -> PortState {
        self.info.state()
    }

    pub fn has_link(&self) -> bool {
        self.info.physical_state() == physical_state::LINK_UP
    }

    /// Whether the port answers to this LID.
    pub fn owns(&self, lid: u16) -> bool {
        lid::is_unicast(lid) && self.info.lid() != 0 && (lid ^ self.info.lid()) >> self.info.lmc() == 0
    }

    pub fn pkeys(&self) -> &[u16] {
        self.pkeys.as_deref().unwrap_or(&[DEFAULT_PKEY])
    }

    pub fn pkey(&self, index: u16) -> u16 {
        self.pkeys().get(usize::from(index)).copied().unwrap_or(0)
    }

    pub fn sl_to_vl_from(&self, input: u8) -> SlToVl {
        self.sl_to_vl_by_input.get(usize::from(input)).copied().unwrap_or(self.sl_to_vl)
    }

    pub fn speed_is_enabled(&self, speed: Speed) -> bool {
        let info = &self.info;
        let extended = info.speed_ext_enabled();
        match speed.code() {
            SpeedCode::Basic(bit) => info.speed_enabled() & bit != 0,
            // FDR10 signals at QDR's rate.
            SpeedCode::Mellanox(_) => self.fdr10_enabled && self.speed_is_enabled(Speed::Qdr),
            SpeedCode::Extended(bit) => extended != EXTENDED_SPEEDS_OFF && extended & bit != 0,
            SpeedCode::Extended2(bit) => extended != EXTENDED_SPEEDS_OFF && info.speed_ext2_enabled() & bit != 0,
        }
    }

    /// Sets the active width and speed of a trained link. An older speed field gets the best that it can express.
    pub fn show_link(&mut self, rate: Rate) {
        let (basic, extended, extended2) = match rate.speed.code() {
            SpeedCode::Basic(bit) => (bit, 0, 0),
            SpeedCode::Mellanox(_) => (4, 0, 0),
            SpeedCode::Extended(bit) => (4, bit, 0),
            SpeedCode::Extended2(bit) => (4, 8, bit),
        };
        self.fdr10_active = rate.speed == Speed::Fdr10;
        self.info.set_width_active(rate.width.code());
        self.info.set_speed_active(basic);
        self.info.set_speed_ext_active(extended);
        self.info.set_speed_ext2_active(extended2);
        self.info.set_physical_state(physical_state::LINK_UP);
        self.info.set_port_state(PortState::Init as u8);
    }

    /// The capability bits that its widths and speeds call for.
    pub fn link_capabilities(&self) -> (u32, u16) {
        let (info, extended) = (&self.info, self.info.speed_ext_supported());
        let bits = [
            (info.width_supported() & Width::X2.code() != 0, capability2::WIDTH_2X),
            (extended & 4 != 0, capability2::HDR),
            (extended & 8 != 0, capability2::NDR),
            (info.speed_ext2_supported() != 0, capability2::EXTENDED_SPEEDS_2 | capability2::XDR),
        ];
        let mask2 = bits.iter().filter(|(has, _)| *has).fold(0, |mask, (_, bit)| mask | bit);
        let mask = if extended != 0 { capability::EXTENDED_SPEEDS } else { 0 };
        (mask | if mask2 != 0 { capability::CAPABILITY_MASK_2 } else { 0 }, mask2)
    }

    pub fn faults_mut(&mut self) -> &mut Faults {
        self.faults.get_or_insert_default()
    }

    /// Makes it an end port: one with a LID and keys of its own.
    fn make_end_port(&mut self, (mask, mask2): (u32, u16), guids: u8) {
        const COMMON: u32 = capability::TRAP
            | capability::SL_MAPPING
            | capability::SYSTEM_IMAGE_GUID
            | capability::CAPABILITY_MASK_NOTICE
            | capability::OTHER_LOCAL_CHANGES_NOTICE;
        self.info.set_capability_mask(COMMON | mask);
        self.info.set_capability_mask2(mask2);
        self.info.set_guid_cap(guids);
        self.info.set_gid_prefix(DEFAULT_GID_PREFIX);
        self.info.set_subnet_timeout(18);
        self.info.set_response_time(16);
    }
}

/// What only a switch has.
#[derive(Clone)]
pub(crate) struct Switch {
    pub info: SwitchInfo,
    /// Exit ports by LID. Entries past the end have no route.
    pub unicast: Vec<u8>,
    /// For each multicast LID, a mask for each sixteen ports. Entries past the end are zero.
    pub multicast: Vec<u16>,
}

impl Switch {
    fn new(enhanced_port_0: bool, options: &Options) -> Self {
        let info = SwitchInfo::default()
            .with_linear_fdb_cap(options.unicast_capacity)
            .with_multicast_fdb_cap(options.multicast_capacity)
            .with_optimized_sl_to_vl(1)
            .with_partition_enforcement_cap(32)
            .with_inbound_enforcement_cap(true)
            .with_outbound_enforcement_cap(true)
            .with_enhanced_port_0(enhanced_port_0);
        let mut switch = Self { info, unicast: Vec::new(), multicast: Vec::new() };
        switch.forget_settings();
        switch
    }

    pub fn forget_settings(&mut self) {
        self.info.set_linear_fdb_top(0);
        self.info.set_multicast_fdb_top(0);
        self.info.set_life_time(19);
        self.info.set_port_state_change(true);
        self.unicast = Vec::new();
        self.multicast = Vec::new();
    }

    /// The exit port for a unicast LID.
    pub fn route(&self, lid: u16) -> Option<u8> {
        let port = *self.unicast.get(usize::from(lid))?;
        (lid <= self.info.linear_fdb_top() && port != LinearForwardingTable::NO_PORT).then_some(port)
    }
}

#[derive(Clone)]
pub(crate) struct NodeState {
    /// By port number. Entry 0 means something on a switch only.
    pub ports: Box<[Port]>,
    pub switch: Option<Box<Switch>>,
    pub revision: u32,
    /// The size of each end port's P_Key table.
    pub pkey_capacity: u16,
    /// Its agents answer nothing.
    pub silent: bool,
    /// Without one, the node takes any number of SMPs at once.
    pub vl15_queue: Option<Box<Vl15Queue>>,
}

impl NodeState {
    /// Each cabled port can do the rate of its link, and the others the best rate on the node.
    pub fn new(node: &Node, options: &Options) -> Self {
        let cabled = || node.ports().iter().filter(|port| port.peer().is_some()).map(|port| port.rate);
        let best = cabled().max_by_key(|rate| (rate.speed, rate.width)).unwrap_or(Rate::new(Width::X4, Speed::Qdr));
        let rate_of = |port: &fabric::Port| if port.peer().is_some() { port.rate } else { best };
        let fdr10 = node.vendor_id == MELLANOX;
        let mut ports: Box<[_]> = node.ports().iter().map(|port| Port::new(rate_of(port), fdr10)).collect();
        if node.is_switch() {
            let (mask, mask2) = ports
                .iter()
                .map(Port::link_capabilities)
                .fold((capability::MULTICAST_FDB_TOP, 0), |all, one| (all.0 | one.0, all.1 | one.1));
            ports[0].make_end_port((mask, mask2), 1);
            ports[0].show_link(best);
            if !node.enhanced_port0 {
                ports[0].info.set_port_state(PortState::Active as u8);
            }
        } else {
            for port in &mut ports[1..] {
                let (mask, mask2) = port.link_capabilities();
                port.make_end_port((mask | capability::CLIENT_REREGISTRATION, mask2), 32);
            }
        }
        for (port, given) in ports.iter_mut().zip(node.ports()) {
            if port.info.guid_cap() != 0 && lid::is_unicast(given.lid) {
                port.info.set_lid(given.lid);
                port.info.set_lmc(given.lmc);
            }
        }
        Self {
            ports,
            switch: node.is_switch().then(|| Box::new(Switch::new(node.enhanced_port0, options))),
            revision: 0xa1,
            pkey_capacity: if node.is_switch() { 8 } else { 128 },
            silent: false,
            vl15_queue: None,
        }
    }

    pub fn port_count(&self) -> u8 {
        (self.ports.len() - 1) as u8
    }

    /// Whether it has a port of this number.
    pub fn has_port(&self, number: u8) -> bool {
        number <= self.port_count() && (number != 0 || self.switch.is_some())
    }

    /// Whether this is the management port of a switch that has no link state or VLs there.
    pub fn is_base_port_0(&self, number: u8) -> bool {
        number == 0 && self.switch.as_ref().is_some_and(|switch| !switch.info.enhanced_port_0())
    }
}
