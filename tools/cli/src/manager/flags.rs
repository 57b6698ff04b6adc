//! OpenSM's flags (opensm/main.c). Nearly every one sets a key of `opensm.conf`.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command};
use daemon::manager::Override;
use mad::number;
use sm::Config;

/// What follows a flag.
#[derive(Clone, Copy)]
enum Takes {
    Value(&'static str),
    /// A number in hexadecimal, with or without `0x`.
    Hex(&'static str),
    /// Nothing: the flag gives its key this value.
    Nothing(&'static str),
    /// Nothing: the flag adds a level to `log_flags`.
    Louder,
}
use Takes::{Hex, Louder, Nothing, Value};

const ON: Takes = Nothing("TRUE");
const FILE: Takes = Value("FILE");
const NUMBER: Takes = Value("N");

/// The short flag or a space, the long flag, and the key. Those whose key has no effect are hidden.
const FLAGS: &[(char, &str, &str, Takes)] = &[
    ('g', "guid", "guid", Hex("GUID")),
    ('p', "priority", "sm_priority", NUMBER),
    ('B', "daemon", "daemon", ON),
    ('I', "inactive", "sm_inactive", ON),
    ('k', "smkey", "sm_key", Hex("KEY")),
    (' ', "subnet_prefix", "subnet_prefix", Hex("PREFIX")),
    ('l', "lmc", "lmc", NUMBER),
    ('r', "reassign_lids", "reassign_lids", ON),
    ('x', "honor_guid2lid", "honor_guid2lid_file", ON),
    ('R', "routing_engine", "routing_engine", Value("ENGINES")),
    ('a', "root_guid_file", "root_guid_file", FILE),
    ('z', "connect_roots", "connect_roots", ON),
    ('U', "lfts_file", "lfts_file", FILE),
    ('P', "Pconfig", "partition_config_file", FILE),
    ('N', "no_part_enforce", "no_partition_enforcement", ON),
    ('Z', "part_enforce", "part_enforce", Value("WHERE")),
    ('W', "allow_both_pkeys", "allow_both_pkeys", ON),
    ('Q', "qos", "qos", ON),
    ('Y', "qos_policy_file", "qos_policy_file", FILE),
    (' ', "sm_sl", "sm_sl", NUMBER),
    (' ', "consolidate_ipv6_snm_req", "consolidate_ipv6_snm_req", ON),
    ('s', "sweep", "sweep_interval", Value("SECONDS")),
    ('n', "maxsmps", "max_wire_smps", NUMBER),
    ('t', "timeout", "transaction_timeout", Value("MS")),
    (' ', "retries", "transaction_retries", NUMBER),
    ('f', "log_file", "log_file", FILE),
    ('e', "erase_log_file", "accum_log_file", Nothing("FALSE")),
    ('L', "log_limit", "log_max_size", Value("MIB")),
    (' ', "log_prefix", "log_prefix", Value("TEXT")),
    ('D', "D", "log_flags", Value("FLAGS")),
    ('v', "verbose", "log_flags", Louder),
    ('V', "V", "log_flags", Nothing("0xff")),
    (' ', "dump_files_dir", "dump_files_dir", Value("FOLDER")),
    (' ', "node-name-map", "node_name_map_name", FILE),
    ('A', "ucast_cache", "use_ucast_cache", ON),
    ('d', "debug", "debug", NUMBER),
    ('i', "ignore_guids", "port_prof_ignore_file", FILE),
    ('w', "hop_weights_file", "hop_weights_file", FILE),
    ('O', "port_search_ordering_file", "port_search_ordering_file", FILE),
    (' ', "dimn_ports_file", "port_search_ordering_file", FILE),
    ('M', "lid_matrix_file", "lid_matrix_dump_file", FILE),
    ('S', "sadb_file", "sa_db_file", FILE),
    ('u', "cn_guid_file", "cn_guid_file", FILE),
    ('G', "io_guid_file", "io_guid_file", FILE),
    ('H', "max_reverse_hops", "max_reverse_hops", NUMBER),
    ('m', "ids_guid_file", "ids_guid_file", FILE),
    ('X', "guid_routing_order_file", "guid_routing_order_file", FILE),
    ('y', "stay_on_fatal", "exit_on_fatal", Nothing("FALSE")),
    ('q', "console", "console", Value("KIND")),
    ('C', "console-port", "console_port", NUMBER),
    (' ', "port-shifting", "port_shifting", ON),
    (' ', "scatter-ports", "scatter_ports", NUMBER),
    (' ', "congestion_control", "congestion_control", ON),
    (' ', "cc_key", "cc_key", Value("KEY")),
    (' ', "perfmgr", "perfmgr", ON),
    (' ', "perfmgr_sweep_time_s", "perfmgr_sweep_time_s", NUMBER),
    (' ', "prefix_routes_file", "prefix_routes_file", FILE),
    (' ', "do_mesh_analysis", "do_mesh_analysis", ON),
    (' ', "lash_start_vl", "lash_start_vl", NUMBER),
    (' ', "torus_config", "torus_config", FILE),
    (' ', "guid_routing_order_no_scatter", "guid_routing_order_no_scatter", ON),
    (' ', "nue_max_num_vls", "nue_max_num_vls", NUMBER),
];

/// What `-d N` switches on, from 0 up.
const DEBUG_KEYS: [&str; 4] = ["ignore_other_sm", "single_thread", "force_log_flush", "disable_multicast"];

/// Whether OpenSM has this long flag too.
pub(super) fn is_opensms(long: &str) -> bool {
    ["once", "config", "create-config", "pidfile", "help", "version"].contains(&long)
        || FLAGS.iter().any(|flag| flag.1 == long && long != "node-name-map")
}

/// The flags that set keys, in the order given.
pub(super) struct Overrides(pub Vec<Override>);

/// What one use of a flag does.
fn override_of(flag: &'static str, key: &'static str, takes: Takes, text: &str) -> Override {
    let debug_key = sm::config::number(text).filter(|_| key == "debug").and_then(|n| DEBUG_KEYS.get(n as usize));
    let (key, value) = match (takes, debug_key) {
        (Louder, _) => return Override::LogMore,
        (_, Some(&key)) => (key, "TRUE".into()),
        (Hex(_), _) => (key, number::hexadecimal(text).map_or(text.into(), |n| format!("{n:#x}"))),
        _ => (key, text.into()),
    };
    Override::Set { flag, key, value }
}

impl clap::Args for Overrides {
    fn augment_args(command: Command) -> Command {
        let keys = Config::default().keys();
        let argument = |&(short, long, key, takes): &(char, &'static str, &str, Takes)| {
            let help = keys.iter().find(|(name, ..)| name == key).map(|(_, help, _)| *help);
            let argument = Arg::new(long).long(long).short((short != ' ').then_some(short));
            let argument = argument.hide(help.is_none()).help(match (takes, help) {
                (Nothing(value), _) if value != "TRUE" => format!("Set {key} to {value}"),
                (Louder, _) => "Log one level more".into(),
                (_, help) => help.unwrap_or_default().into(),
            });
            // Every use is kept with its place, since `-v` adds to what came before it.
            let argument = argument.action(ArgAction::Append);
            match takes {
                Value(name) | Hex(name) => argument.value_name(name),
                Nothing(value) => argument.num_args(0).default_missing_value(value),
                Louder => argument.num_args(0).default_missing_value(""),
            }
        };
        command.args(FLAGS.iter().map(argument)).args_override_self(true)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Overrides {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut uses = Vec::new();
        for &(_, long, key, takes) in FLAGS {
            let given = matches.indices_of(long).zip(matches.get_many::<String>(long));
            let given = given.into_iter().flat_map(|(places, values)| places.zip(values));
            uses.extend(given.map(|(place, value)| (place, override_of(long, key, takes, value))));
        }
        uses.sort_by_key(|&(place, _)| place);
        Ok(Self(uses.into_iter().map(|(_, setting)| setting).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|overrides| *self = overrides)
    }
}

/// Run the subnet manager, with OpenSM's flags and files
#[derive(clap::Args)]
#[command(version, disable_version_flag = true)]
pub struct Args {
    /// Bring the subnet up and exit; the status is 1 if it is not wholly up
    #[arg(short, long)]
    pub(super) once: bool,
    /// The configuration [default: opensm.conf in /etc/opensm, /etc/rdma or /usr/local/etc/opensm]
    #[arg(short = 'F', long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// Check the configuration, write what would run, and exit
    #[arg(short, long, value_name = "FILE")]
    pub(super) create_config: Option<PathBuf>,
    /// Write nothing, and tell which links would restart, which P_Keys would change and how many routes would move
    #[arg(long, conflicts_with = "create_config")]
    pub(super) dry_run: bool,
    /// Print that as JSON
    #[arg(long, requires = "dry_run")]
    pub(super) json: bool,
    /// Serve Prometheus metrics here, such as 127.0.0.1:9316
    #[arg(long, value_name = "ADDRESS:PORT", conflicts_with = "once")]
    pub(super) metrics: Option<std::net::SocketAddr>,
    /// Leave SL-to-VL and arbitration tables as they are
    #[arg(long)]
    pub(super) keep_qos: bool,
    /// Write the process id here
    #[arg(short = 'J', long, value_name = "FILE")]
    pub(super) pidfile: Option<PathBuf>,
    /// The socket of `qpzero up` or `qpzero sim` [default: QPZERO_SOCKET]
    #[arg(long, value_name = "PATH")]
    pub(super) socket: Option<PathBuf>,
    #[command(flatten)]
    pub(super) overrides: Overrides,
    /// Print the version
    #[arg(long, action = ArgAction::Version)]
    version: (),
}
