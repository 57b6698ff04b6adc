//! Settings that have no effect, and how a site is told of them: those that it chose come first.

use std::fmt;
use std::sync::LazyLock;

use fabric::text::printable;

use super::value::UNSET;
use super::{Config, is_secret, number};

/// The defaults of keys that have no effect here, as `opensm -c` of OpenSM 3.3.23 writes them. Those that it leaves
/// unset need no entry.
const OPENSM_DEFAULTS: &str = "sm_assigned_guid=0 port_profile_switch_nodes=FALSE avoid_throttled_links=FALSE \
    use_ucast_cache=FALSE quasi_ftree_indexing=FALSE max_reverse_hops=0 do_mesh_analysis=FALSE lash_start_vl=0 \
    nue_max_num_vls=1 nue_include_switches=FALSE port_shifting=FALSE scatter_ports=0 \
    guid_routing_order_no_scatter=FALSE sa_db_dump=FALSE torus_config=torus-2QoS.conf max_wire_smps2=4 \
    max_smps_timeout=600000 max_msg_fifo_timeout=10000 single_thread=FALSE babbling_port_policy=FALSE \
    drop_event_subscriptions=FALSE ipoib_mcgroup_creation_validation=TRUE mcgroup_join_validation=TRUE \
    use_original_extended_sa_rates_only=FALSE use_optimized_slvl=FALSE fsync_high_avail_files=TRUE perfmgr=FALSE \
    perfmgr_redir=TRUE perfmgr_sweep_time_s=180 perfmgr_max_outstanding_queries=500 perfmgr_ignore_cas=FALSE \
    perfmgr_rm_nodes=TRUE perfmgr_log_errors=TRUE perfmgr_query_cpi=TRUE perfmgr_xmit_wait_log=FALSE \
    perfmgr_xmit_wait_threshold=65535 force_log_flush=FALSE per_module_logging_file=per-module-logging.conf \
    enable_quirks=FALSE exit_on_fatal=TRUE console=off console_port=10000 suppress_sl2vl_mad_status_errors=FALSE \
    congestion_control=FALSE cc_key=0 cc_max_outstanding_mads=500 cc_sw_cong_setting_control_map=0 \
    cc_sw_cong_setting_victim_mask=0 cc_sw_cong_setting_credit_mask=0 cc_sw_cong_setting_threshold=0 \
    cc_sw_cong_setting_packet_size=0 cc_sw_cong_setting_credit_starvation_threshold=0 \
    cc_sw_cong_setting_credit_starvation_return_delay=0 cc_sw_cong_setting_marking_rate=0 \
    cc_ca_cong_setting_port_control=0 cc_ca_cong_setting_control_map=0 cc_ca_cong_setting_ccti_timer=0 \
    cc_ca_cong_setting_ccti_increase=0 cc_ca_cong_setting_trigger_threshold=0 cc_ca_cong_setting_ccti_min=0 \
    prefix_routes_file=prefix-routes.conf";

/// The defaults that NVIDIA's manager states in the comments of its `opensm.conf`. It states no others.
const NVIDIA_DEFAULTS: &str = "force_link_speed_ext2=7 offsweep_balancing_enabled=FALSE offsweep_balancing_window=180 \
    sa_enhanced_trust_model=FALSE sa_etm_allow_untrusted_proxy_requests=TRUE sa_etm_allow_untrusted_guidinfo_rec=TRUE \
    sa_etm_allow_guidinfo_rec_by_vf=TRUE sa_etm_max_num_mcgs=0 sa_etm_max_num_srvcs=0 sa_etm_max_num_event_subs=0 \
    sa_rate_threshold=0 syslog_log_flags=0 activity_report_subjects=none";

/// With TRUE, these ask for what always happens.
const ALWAYS_ON: [&str; 4] = ["use_ucast_cache", "use_optimized_slvl", "fsync_high_avail_files", "force_log_flush"];

const LINE_WIDTH: usize = 100;

/// A key that has no effect, with the last value that it was given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ignored {
    pub key: String,
    pub value: String,
    /// As `FILE:LINE`, or the flag.
    pub place: String,
}

/// How much an ignored setting matters, in the order of the report.
enum Relevance {
    /// One typing error away from this key.
    Misspelt(&'static str),
    /// Not at the default: whose that is, and its value.
    Chosen(&'static str, &'static str),
    /// Switched on, and we do not know its default.
    On,
    /// At its default, off, or what happens anyway.
    Harmless,
}

impl Ignored {
    /// A line for each of `now` that is not as it was `before`.
    pub fn newly(now: &[Self], before: &[Self]) -> impl Iterator<Item = String> {
        let is_new = |new: &&Self| before.iter().all(|old| (&old.key, &old.value) != (&new.key, &new.value));
        now.iter()
            .filter(is_new)
            .map(|Self { key, place, .. }| printable(&format!("{place}: {key} has no effect")).into())
    }

    fn relevance(&self) -> Relevance {
        let Self { key, value, .. } = self;
        let default_of = |(owner, defaults): (_, &'static str)| {
            let mut entries = defaults.split_whitespace();
            Some((owner, entries.find_map(|entry| entry.strip_prefix(key.as_str())?.strip_prefix('='))?))
        };
        match [("OpenSM", OPENSM_DEFAULTS), ("NVIDIA", NVIDIA_DEFAULTS)].into_iter().find_map(default_of) {
            _ if ALWAYS_ON.contains(&key.as_str()) && value.eq_ignore_ascii_case("TRUE") => Relevance::Harmless,
            Some((_, default)) if is_same(value, default) || value == UNSET => Relevance::Harmless,
            Some((owner, default)) => Relevance::Chosen(owner, default),
            None => match misspelt_key(key) {
                Some(meant) => Relevance::Misspelt(meant),
                None if ["0", "FALSE", UNSET].iter().any(|off| is_same(value, off)) => Relevance::Harmless,
                None => Relevance::On,
            },
        }
    }

    /// Logs those of `settings` that are not among the ones `said` before.
    pub fn report(settings: &[Self], said: &[Self]) {
        let said: rustc_hash::FxHashSet<_> = said.iter().map(|setting| (&setting.key, &setting.value)).collect();
        let (mut chosen, mut on, mut harmless) = (Vec::new(), Vec::new(), Vec::new());
        for setting in settings.iter().filter(|setting| !said.contains(&(&setting.key, &setting.value))) {
            let Self { key, place, .. } = setting;
            match setting.relevance() {
                Relevance::Misspelt(meant) => {
                    tracing::warn!("{place}: {key} is no key that has an effect; did you mean {meant}?");
                }
                Relevance::Chosen(owner, default) => {
                    chosen.push(format!("{place}: {setting} has no effect; {owner}'s default is {default}"))
                }
                Relevance::On => on.push(setting.to_string()),
                Relevance::Harmless => harmless.push(key.clone()),
            }
        }
        chosen.iter().for_each(|line| tracing::warn!("{line}"));
        wrap(&on).iter().for_each(|line| tracing::warn!("no effect: {line}"));
        wrap(&harmless).iter().for_each(|line| tracing::info!("no effect, but off or as by default: {line}"));
    }
}

impl fmt::Display for Ignored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match is_secret(&self.key) {
            true => f.write_str(&self.key),
            false => write!(f, "{} {:.60}", self.key, printable(&self.value)),
        }
    }
}

/// Numbers are compared by value, and files by their name in whatever folder.
fn is_same(value: &str, default: &str) -> bool {
    match number(default) {
        Some(default) => value.split([' ', '\t', ':']).all(|part| number(part) == Some(default)),
        None => value.rsplit('/').next().is_some_and(|name| name.eq_ignore_ascii_case(default)),
    }
}

/// The key that is one typing error away. A difference in the first two letters or in a last digit does not count:
/// that is how vendors' keys, such as `am_key`, differ from ours.
fn misspelt_key(unknown: &str) -> Option<&'static str> {
    static KEYS: LazyLock<Vec<String>> =
        LazyLock::new(|| Config::default().keys().into_iter().map(|key| key.0).collect());
    let is_near = |key: &&String| key.get(..2) == unknown.get(..2) && strsim::osa_distance(key, unknown) == 1;
    KEYS.iter().find(is_near).map(String::as_str).filter(|_| !unknown.ends_with(|c: char| c.is_ascii_digit()))
}

fn wrap(items: &[String]) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for item in items {
        match lines.last_mut() {
            Some(line) if line.len() + item.len() < LINE_WIDTH => *line += &format!(", {item}"),
            _ => lines.push(item.clone()),
        }
    }
    lines
}
