//! One target for each thing that we read.

mod cards;
mod commands;
mod connections;
mod flash;
mod ip;
mod mads;
mod manager;
#[cfg(target_os = "linux")]
mod peers;
mod perf;
mod preload;
mod simulator;
mod sockets;
mod texts;
#[cfg(target_os = "linux")]
mod verbs_commands;

use ::cards::Family::{Mlx4, Mlx5};
use cards::Aim::{Boot, Model, Rings};

pub struct Target {
    pub name: &'static str,
    /// Panics on a finding. Returns whether the input was accepted, as every seed must be.
    pub run: fn(&[u8]) -> bool,
    pub seeds: fn() -> Vec<Vec<u8>>,
}

const fn target(name: &'static str, run: fn(&[u8]) -> bool, seeds: fn() -> Vec<Vec<u8>>) -> Target {
    Target { name, run, seeds }
}

pub const ALL: &[Target] = &[
    target("mux", mads::mux, mads::mux_seeds),
    target("rmpp", mads::rmpp, mads::rmpp_seeds),
    target("sa", manager::sa, manager::sa_seeds),
    target("manager", manager::manager, manager::manager_seeds),
    target("policy", manager::policy, manager::policy_seeds),
    target("topology", texts::topology, texts::topology_seeds),
    target("generator", texts::generator, texts::generator_seeds),
    target("opensm_conf", texts::opensm_conf, texts::opensm_conf_seeds),
    target("partitions", texts::partitions, texts::partitions_seeds),
    target("qos_policy", texts::qos_policy, texts::qos_policy_seeds),
    target("routing_files", texts::routing_files, texts::routing_files_seeds),
    target("card_config", texts::card_config, texts::card_config_seeds),
    target("sysfs", texts::sysfs, texts::sysfs_seeds),
    target("words", texts::words, texts::words_seeds),
    target("tool_answers", commands::answers, commands::answers_seeds),
    target("tool_files", commands::files, commands::files_seeds),
    target("tool_cache", commands::cache, commands::cache_seeds),
    target("service", sockets::service, sockets::service_seeds),
    target("client", sockets::client, sockets::client_seeds),
    target("preload", preload::replies, preload::seeds),
    target("http", sockets::http, sockets::http_seeds),
    target("perf_listen", perf::listen, perf::listen_seeds),
    target("perf_connect", perf::connect, perf::connect_seeds),
    target("console", simulator::console, simulator::console_seeds),
    target("agents", simulator::agents, simulator::agents_seeds),
    #[cfg(target_os = "linux")]
    target("ibsim", peers::ibsim, peers::ibsim_seeds),
    #[cfg(target_os = "linux")]
    target("vfio_user", peers::vfio_user, peers::vfio_user_seeds),
    #[cfg(target_os = "linux")]
    target("verbs_commands", verbs_commands::run, verbs_commands::seeds),
    target("cm", connections::run, connections::seeds),
    target("ipoib", ip::run, ip::seeds),
    target("flash", flash::run, flash::seeds),
    target("mlx4_boot", |input| cards::run(Mlx4, Boot, input), || cards::seeds(Mlx4)),
    target("mlx4_rings", |input| cards::run(Mlx4, Rings, input), || cards::seeds(Mlx4)),
    target("mlx4_model", |input| cards::run(Mlx4, Model, input), || cards::seeds(Mlx4)),
    target("mlx5_boot", |input| cards::run(Mlx5, Boot, input), || cards::seeds(Mlx5)),
    target("mlx5_rings", |input| cards::run(Mlx5, Rings, input), || cards::seeds(Mlx5)),
    target("mlx5_model", |input| cards::run(Mlx5, Model, input), || cards::seeds(Mlx5)),
];
