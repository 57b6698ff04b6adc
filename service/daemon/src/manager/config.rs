//! The manager's configuration: its file, overridden by its flags, at the start and at each reload.

use std::path::PathBuf;

use anyhow::Context;
use sm::config::{Effect, Ignored};
use sm::{Config, Policy};

/// Keys that are used only as the manager starts.
const READ_AT_START: [&str; 5] = ["guid", "daemon", "log_file", "dump_files_dir", "sm_inactive"];

/// Where the configuration comes from.
pub struct ConfigSource {
    /// Without it, OpenSM's default files are looked for.
    pub file: Option<PathBuf>,
    /// In the order given.
    pub overrides: Vec<Override>,
    pub keep_qos: bool,
}

/// A flag that overrules the file.
pub enum Override {
    Set {
        flag: &'static str,
        key: &'static str,
        value: String,
    },
    /// Adds a level to whatever `log_flags` is by then.
    LogMore,
}

impl ConfigSource {
    /// The configuration, and the settings of the file or the flags that have no effect.
    pub fn read(&self) -> anyhow::Result<(Config, Vec<Ignored>)> {
        let (mut config, mut ignored) = Config::load(self.file.as_deref())?;
        for each in &self.overrides {
            let (flag, key, value) = match each {
                Override::Set { flag, key, value } => (*flag, *key, value.clone()),
                Override::LogMore => ("verbose", "log_flags", (config.log_flags << 1 | 1).to_string()),
            };
            if config.set(key, &value).with_context(|| format!("--{flag}"))? == Effect::None {
                ignored.retain(|setting| setting.key != key);
                ignored.push(Ignored { key: key.into(), value, place: format!("--{flag}") });
            }
        }
        config.keep_qos = self.keep_qos;
        Ok((config, ignored))
    }
}

/// What a running manager last read.
pub struct LoadedConfig {
    source: ConfigSource,
    policy: Policy,
    ignored: Vec<Ignored>,
    at_start: Config,
}

impl LoadedConfig {
    /// `config` and `ignored` are what `source` gave.
    pub fn load(source: ConfigSource, config: Config, ignored: Vec<Ignored>) -> anyhow::Result<Self> {
        Ignored::report(&ignored, &[]);
        Ok(Self { source, at_start: config.clone(), policy: Policy::load(config)?, ignored })
    }

    pub(super) fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Reads everything again, and also gives what has changed. After an error or a dry run, nothing has.
    pub(super) fn reload(&mut self, is_dry_run: bool) -> anyhow::Result<(Policy, Vec<String>)> {
        let (config, ignored) = self.source.read()?;
        let policy = Policy::load(config)?;
        self.policy.check_reload(&policy)?;
        let mut changes = self.policy.changes(&policy);
        changes.extend(Ignored::newly(&ignored, &self.ignored));
        let changed = policy.config.differences(&self.policy.config);
        for change @ (key, _) in &policy.config.differences(&self.at_start) {
            if READ_AT_START.contains(&key.as_str()) && changed.contains(change) {
                let line = format!("the new {key} has no effect until a restart");
                tracing::warn!("{line}");
                changes.push(line);
            }
        }
        if !is_dry_run {
            Ignored::report(&ignored, &self.ignored);
            (self.policy, self.ignored) = (policy.clone(), ignored);
        }
        Ok((policy, changes))
    }
}
