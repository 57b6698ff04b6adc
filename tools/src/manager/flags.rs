//! OpenSM's flags (opensm/main.c). Nearly every one sets a key of `opensm.conf`.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Arg, ArgAction, ArgMatches, Command};
use sm::Config;
use sm::config::Effect;

/// What follows a flag.
#[derive(Clone, Copy)]
enum Takes {
    Value(&'static str),
    /// A number in hexadecimal, with or without `0x`.
    Hex(&'static str),
    /// Nothing: the flag gives its key this value.
    Nothing(&'static str),
}
use Takes::{Hex, Nothing, Value};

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
    ('V', "V", "log_flags", Nothing("0xff")),
    (' ', "dump_files_dir", "dump_files_dir", Value("FOLDER")),
    ('A', "ucast_cache", "use_ucast_cache", ON),
    ('d', "debug", "debug", NUMBER),
    ('i', "ignore_guids", "port_prof_ignore_file", FILE),
    ('w', "hop_weights_file", "hop_weights_file", FILE),
    ('O', "port_search_ordering_file", "port_search_ordering_file", FILE),
    (' ', "dimn_ports_file", "dimn_ports_file", FILE),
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
    (' ', "cc_key", "cc_key", Hex("KEY")),
    (' ', "perfmgr", "perfmgr", ON),
    (' ', "perfmgr_sweep_time_s", "perfmgr_sweep_time_s", NUMBER),
    (' ', "prefix_routes_file", "prefix_routes_file", FILE),
    (' ', "do_mesh_analysis", "do_mesh_analysis", ON),
    (' ', "lash_start_vl", "lash_start_vl", NUMBER),
    (' ', "torus_config", "torus_config", FILE),
    (' ', "guid_routing_order_no_scatter", "guid_routing_order_no_scatter", ON),
    (' ', "nue_max_num_vls", "nue_max_num_vls", NUMBER),
];

/// The keys that the command line sets, which overrule the file.
#[derive(Default)]
pub(super) struct Overrides(Vec<(&'static str, &'static str, String)>);

impl Overrides {
    /// Adds the keys that have no effect to `idle`.
    pub fn apply(&self, config: &mut Config, idle: &mut Vec<String>) -> anyhow::Result<()> {
        for (flag, key, value) in &self.0 {
            let effect = config.set(key, value).with_context(|| format!("--{flag}"))?;
            if effect == Effect::None && !idle.iter().any(|listed| listed == key) {
                idle.push(key.to_string());
            }
        }
        Ok(())
    }
}

impl clap::Args for Overrides {
    fn augment_args(command: Command) -> Command {
        let keys = Config::default().keys();
        let argument = |&(short, long, key, takes): &(char, &'static str, &str, Takes)| {
            let help = keys.iter().find(|(name, ..)| name == key).map(|(_, help, _)| *help);
            let argument = Arg::new(long).long(long).short((short != ' ').then_some(short));
            let argument = argument.hide(help.is_none()).help(match (takes, help) {
                (Nothing(value), _) if value != "TRUE" => format!("Set {key} to {value}"),
                (_, help) => help.unwrap_or_default().into(),
            });
            match takes {
                Value(name) | Hex(name) => argument.value_name(name),
                Nothing(_) => argument.action(ArgAction::SetTrue),
            }
        };
        command.args(FLAGS.iter().map(argument)).args_override_self(true).infer_long_args(true)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Overrides {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let setting = |&(_, long, key, takes): &(char, &'static str, &'static str, Takes)| {
            let value = match takes {
                Nothing(value) => matches.get_flag(long).then(|| value.into())?,
                Value(_) => matches.get_one::<String>(long)?.clone(),
                Hex(_) => {
                    let text = matches.get_one::<String>(long)?;
                    fabric::text::hexadecimal(text).map_or(text.clone(), |n| format!("{n:#x}"))
                }
            };
            Some((long, key, value))
        };
        Ok(Self(FLAGS.iter().filter_map(setting).collect()))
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
    /// The configuration [default: /etc/opensm/opensm.conf, if it exists]
    #[arg(short = 'F', long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// Write the configuration that is in effect, and exit
    #[arg(short, long, value_name = "FILE")]
    pub(super) create_config: Option<PathBuf>,
    /// Leave SL-to-VL and arbitration tables as they are
    #[arg(long)]
    pub(super) keep_qos: bool,
    /// Write the process id here
    #[arg(short = 'J', long, value_name = "FILE")]
    pub(super) pidfile: Option<PathBuf>,
    /// Log one level more
    #[arg(short, long, action = ArgAction::Count)]
    pub(super) verbose: u8,
    /// The socket of `qpzero up` or `qpzero sim` [default: QPZERO_SOCKET]
    #[arg(long, value_name = "PATH")]
    pub(super) socket: Option<PathBuf>,
    #[command(flatten)]
    pub(super) overrides: Overrides,
    /// Print the version
    #[arg(long, action = ArgAction::Version)]
    version: (),
}
