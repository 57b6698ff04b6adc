//! Comparing two policies: a reloaded one with the last, and one manager's with another's.

use crate::config::is_secret;
use crate::digest::digest;
use crate::policy::Policy;

/// The starts of the keys that concern one manager and its host, and in which two that serve a subnet alike may differ.
/// Files count by what they say.
const LOCAL_KEYS: [&str; 22] = [
    "guid",
    "daemon",
    "log_",
    "accum_log_file",
    "dump_files_dir",
    "node_name_map_name",
    "sm_priority",
    "sm_inactive",
    "sminfo_polling_timeout",
    "polling_retry_number",
    "sweep_interval",
    "max_wire_smps",
    "transaction_",
    "long_transaction_timeout",
    "reassign_lids",
    "honor_guid2lid_file",
    "sa_db_file",
    "partition_config_file",
    "qos_policy_file",
    "root_guid_file",
    "lfts_file",
    "routing_engine",
];

impl Policy {
    /// What `next` has otherwise, a line for each. Keys are not shown.
    pub fn changes(&self, next: &Self) -> Vec<String> {
        let pairs = self.config.keys().into_iter().zip(next.config.keys()).filter(|(old, new)| old.2 != new.2);
        let describe = |((key, _, old), (_, _, new)): ((String, _, String), (String, _, String))| match is_secret(&key)
        {
            true => format!("{key} changes"),
            false => fabric::text::printable(&format!("{key}: {old} -> {new}")).into(),
        };
        let mut changes: Vec<_> = pairs.map(describe).collect();
        for (old, new) in self.sources.files().into_iter().zip(next.sources.files()) {
            changes.extend(old.changes(&new));
        }
        changes.extend((self.routing.tables != next.routing.tables).then(|| "the tables of lfts_file change".into()));
        changes.extend((self.names != next.names).then(|| "the node-name map changes".into()));
        changes
    }

    /// The same for two managers that would set a subnet up alike. It is never 0.
    pub(crate) fn digest(&self) -> u64 {
        let (config, [partitions, qos, _]) = (&self.config, self.sources.files());
        let keys = config.keys().into_iter().filter(|(key, ..)| !LOCAL_KEYS.iter().any(|local| key.starts_with(local)));
        let rules = [partitions, qos].map(|file| {
            fabric::text::statements(&file.text).flat_map(|(_, line)| line.split_whitespace()).collect::<String>()
        });
        let rest =
            (self.unconfigured, config.keep_qos, config.keeps_m_keys(), self.routing.settings(), &self.routing.tables);
        let parts = keys.map(|(key, _, value)| key + " " + &value).chain(rules).chain([format!("{rest:?}")]);
        digest(parts.flat_map(|part| part.into_bytes().into_iter().chain([0]))) | 1
    }
}
