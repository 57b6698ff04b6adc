//! The keys of `opensm.conf` that have an effect, each declared once.
//!
//! Names and defaults are those that `opensm -c` of OpenSM 3.3.23 writes, except for
//! `max_wire_smps`.

use std::path::PathBuf;

use super::value::{Enforcement, HighLimit, SlToVl, Value, VlArbitration};
use super::{Source, places};

macro_rules! keys {
    ($(#[doc = $about:literal])* $name:ident {
        $(#[doc = $help:literal] $key:ident: $type:ty = $default:expr $(, in $range:expr)?;)*
    } $($rest:tt)*) => {
        $(#[doc = $about])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $(#[doc = $help] pub $key: $type,)*
            $($rest)*
        }

        impl $name {
            /// Each key with its description and its present value.
            pub(super) fn entries(&self) -> Vec<(&'static str, &'static str, String)> {
                vec![$((stringify!($key), $help.trim(), self.$key.show())),*]
            }

            /// `None` if there is no such key; the error says what was expected.
            pub(super) fn assign(&mut self, key: &str, text: &str) -> Option<Result<(), String>> {
                Some(match key {
                    $(stringify!($key) => {
                        let value = <$type>::parse(text);
                        $(let value = value.ok().filter(|value| $range.contains(value)).ok_or_else(
                            || format!("a number from {} to {}", $range.start(), $range.end()),
                        );)?
                        value.map(|value| self.$key = value)
                    })*
                    _ => return None,
                })
            }
        }

        keys!(@default $name { $($key: $default,)* } $($rest)*);
    };
    (@default $name:ident { $($fields:tt)* } $($(#[doc = $help:literal])* pub $extra:ident: $type:ty,)*) => {
        impl Default for $name {
            fn default() -> Self {
                Self { $($fields)* $($extra: Default::default(),)* }
            }
        }
    };
}

keys! {
    /// The `qos_*` keys of one kind of port. What is not set falls back to the general key.
    QosKeys {
        /// Most data lanes in use; 0 sets no limit
        max_vls: u8 = 0, in 0..=15;
        /// High-priority data sent before a low-priority packet gets a turn, in units of 4 KiB
        high_limit: HighLimit = HighLimit(None);
        /// High-priority arbitration table, as LANE:WEIGHT pairs
        vlarb_high: Option<VlArbitration> = None;
        /// Low-priority arbitration table, as LANE:WEIGHT pairs
        vlarb_low: Option<VlArbitration> = None;
        /// The lane of each service level
        sl2vl: Option<SlToVl> = None;
    }
}

keys! {
    /// The settings of the subnet manager, under the names that `opensm.conf` gives them.
    Config {
        /// GUID of the one port to manage; 0 manages every InfiniBand port
        guid: u64 = 0;
        /// M_Key given to every port
        m_key: u64 = 0;
        /// Seconds after a refused access before an unattended port drops its protection
        m_key_lease_period: u16 = 0;
        /// 0 protects writes, 1 also hides the key, 2 and 3 also protect reads
        m_key_protection_level: u8 = 0, in 0..=3;
        /// Also try the keys in guid2mkey on ports that refuse m_key
        m_key_lookup: bool = true;
        /// Key that subnet managers must share to recognise each other
        sm_key: u64 = 1;
        /// Key that makes an SA request trusted
        sa_key: u64 = 1;
        /// Drop SA requests whose GRH has a source GID that is not their sender's
        sa_check_sgid_spoofing: bool = true;
        /// The upper half of every GID
        subnet_prefix: u64 = 0xfe80_0000_0000_0000;
        /// Each adapter port gets 2^lmc LIDs
        lmc: u8 = 0, in 0..=7;
        /// Apply lmc to enhanced switch port 0 too
        lmc_esp0: bool = false;
        /// Ignore present and remembered LIDs at start
        reassign_lids: bool = false;
        /// Let guid2lid overrule the LIDs that ports hold
        honor_guid2lid_file: bool = false;
        /// Service level on which ports reach the manager
        sm_sl: u8 = 0, in 0..=15;
        /// Life of a packet in a switch, 4.096 us * 2^n; above 19 is for ever
        packet_life_time: u8 = 0x12, in 0..=31;
        /// Packets dropped in a row that stall a lane between switches
        vl_stall_count: u8 = 7, in 0..=7;
        /// The same, towards adapters and routers
        leaf_vl_stall_count: u8 = 7, in 0..=7;
        /// Life of a packet at the head of a queue between switches, 4.096 us * 2^n
        head_of_queue_lifetime: u8 = 0x12, in 0..=31;
        /// The same, towards adapters and routers
        leaf_head_of_queue_lifetime: u8 = 0x10, in 0..=31;
        /// Longest delay across the subnet, 4.096 us * 2^n
        subnet_timeout: u8 = 18, in 0..=31;
        /// Physical errors that raise trap 129
        local_phy_errors_threshold: u8 = 8, in 0..=15;
        /// Buffer overruns that raise trap 130
        overrun_errors_threshold: u8 = 8, in 0..=15;
        /// Most operational lanes: 1 is VL0, 2 VL0-1, 3 VL0-3, 4 VL0-7, 5 VL0-14
        max_op_vls: u8 = 5, in 1..=255;
        /// LinkSpeedEnabled: 1 SDR + 2 DDR + 4 QDR; 15 all supported; 0 leaves it
        force_link_speed: u8 = 15, in 0..=15;
        /// LinkSpeedExtEnabled: 1 FDR + 2 EDR + 4 HDR + 8 NDR; 30 none; 31 all supported; 0 leaves it
        force_link_speed_ext: u8 = 31, in 0..=31;
        /// LinkWidthEnabled: 1 1x + 2 4x + 4 8x + 8 12x + 16 2x; 255 all supported; 0 leaves it
        force_link_width: u8 = 255;
        /// 1 enables FDR10, 2 disables it, 0 never asks; other values leave it
        fdr10: u8 = 1;
        /// Set MulticastFDBTop on switches that have it
        use_mfttop: bool = true;
        /// Refuse multicast joins and program no multicast tables
        disable_multicast: bool = false;
        /// Give all IPv6 solicited-node groups of a partition one multicast LID
        consolidate_ipv6_snm_req: bool = false;
        /// Do not ask hosts to register again after a change of master
        no_clients_rereg: bool = false;
        /// Multicast groups and services to restore, as OpenSM dumps them; it overrules no_clients_rereg
        sa_db_file: Option<PathBuf> = None;
        /// The partitions; the default file may be absent
        partition_config_file: Option<PathBuf> = Some(places::first(places::PARTITIONS));
        /// Where switches enforce partitions: both, in, out or off
        part_enforce: Enforcement = Enforcement { inbound: true, outbound: true };
        /// The same as part_enforce off
        no_partition_enforcement: bool = false;
        /// Let a port be both a full and a limited member of a partition
        allow_both_pkeys: bool = false;
        /// Keep each P_Key at the index where the port holds it
        keep_pkey_indexes: bool = true;
        /// Seconds between light sweeps; 0 turns them off
        sweep_interval: u32 = 10;
        /// Make every periodic sweep a full one
        force_heavy_sweep: bool = false;
        /// Sweep when a trap reports a change; trap 128 always does
        sweep_on_trap: bool = true;
        /// Keep a link between switches out of the routes once it has dropped five times in a minute
        flap_damping: bool = true;
        /// Engines to try in turn, with commas between; the default is auto
        routing_engine: Option<String> = None;
        /// Give updn and ftree routes between all switches
        connect_roots: bool = false;
        /// The same as connect_roots
        connect_switches: bool = false;
        /// GUIDs of the root switches, for updn and ftree
        root_guid_file: Option<PathBuf> = None;
        /// Tables for the file engine
        lfts_file: Option<PathBuf> = None;
        /// The manager with the highest priority, then the lowest GUID, is master
        sm_priority: u8 = 0, in 0..=15;
        /// Be master whatever other managers there are
        ignore_other_sm: bool = false;
        /// Start inactive, until a master says otherwise
        sm_inactive: bool = false;
        /// Milliseconds between a standby's polls of the master
        sminfo_polling_timeout: u32 = 10_000, in 1..=u32::MAX;
        /// Polls without an answer before a standby takes over
        polling_retry_number: u32 = 4;
        /// Most SMPs in flight, fewer while they are being lost; 0 is the limit of 256
        max_wire_smps: u32 = 64;
        /// Milliseconds to wait for the answer to an SMP
        transaction_timeout: u32 = 200, in 1..=60_000;
        /// The same, for an SMP that writes the SL-to-VL tables of many ports
        long_transaction_timeout: u32 = 500, in 0..=60_000;
        /// Times an unanswered SMP is repeated, in each of two rounds
        transaction_retries: u32 = 3, in 0..=100;
        /// Run in the background
        daemon: bool = false;
        /// 0x01 errors + 0x02 information + 0x04 detail + 0x08 debugging + 0x40 dump the routes
        log_flags: u8 = 3;
        /// The log; stdout and stderr name those streams
        log_file: Option<PathBuf> = Some(super::LOG_FILE.into());
        /// MiB at which the log starts again; 0 sets no limit
        log_max_size: u32 = 0;
        /// Add to an existing log instead of erasing it
        accum_log_file: bool = true;
        /// Text at the start of each log message
        log_prefix: Option<String> = None;
        /// Lines of GUID "name" that replace node descriptions in the log and in qpzero ctl
        node_name_map_name: Option<PathBuf> = None;
        /// Folder for opensm-subnet.lst and the route dumps; the default is OSM_TMP_DIR or /var/log
        dump_files_dir: Option<PathBuf> = None;
        /// Apply the qos_ keys and the policy file, instead of the default tables
        qos: bool = false;
        /// The QoS policy, read when qos is on
        qos_policy_file: Option<PathBuf> = Some(places::first(places::QOS_POLICY));
    }
    /// The `qos_*` keys: for every port, then for adapters, switch port 0, other switch ports
    /// and routers.
    pub qos_keys: [QosKeys; 5],
    /// Leave SL-to-VL and arbitration tables as they are (`--keep-qos`).
    pub keep_qos: bool,
    /// Whether `m_key` was given, be it as 0.
    pub has_m_key: bool,
    /// The file that gave the settings.
    pub source: Source,
}

/// The prefix of each member of [`Config::qos_keys`].
pub(super) const QOS_PREFIXES: [&str; 5] = ["qos_", "qos_ca_", "qos_sw0_", "qos_swe_", "qos_rtr_"];
