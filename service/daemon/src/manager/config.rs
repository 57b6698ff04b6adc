//! The manager's configuration: its files under its flags, at the start and at each reload.

use anyhow::Context;
use sm::config::Ignored;
use sm::{Config, Policy};

use super::Args;

/// Keys that are used only as the manager starts.
const READ_AT_START: [&str; 5] = ["guid", "daemon", "log_file", "dump_files_dir", "sm_inactive"];

/// What a running manager last read.
pub struct Files {
    policy: Policy,
    ignored: Vec<Ignored>,
    at_start: Config,
}

impl Files {
    pub fn load(config: Config, ignored: Vec<Ignored>) -> anyhow::Result<Self> {
        Ignored::report(&ignored, &[]);
        Ok(Self { at_start: config.clone(), policy: Policy::load(config)?, ignored })
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Reads everything again. After an error, nothing has changed.
    pub fn reload(&mut self, args: &Args) -> anyhow::Result<Policy> {
        let (config, ignored) = read(args)?;
        let policy = Policy::load(config)?;
        self.policy.check_reload(&policy)?;
        Ignored::report(&ignored, &self.ignored);
        let changed = policy.config.differences(&self.policy.config);
        for change @ (key, _) in &policy.config.differences(&self.at_start) {
            if READ_AT_START.contains(&key.as_str()) && changed.contains(change) {
                tracing::warn!("the new {key} has no effect until a restart");
            }
        }
        (self.policy, self.ignored) = (policy.clone(), ignored);
        Ok(policy)
    }
}

/// The file under the flags, and the settings of either that have no effect.
pub fn read(args: &Args) -> anyhow::Result<(Config, Vec<Ignored>)> {
    let (mut config, mut ignored) = Config::load(args.config.as_deref())?;
    for (flag, key, value) in args.overrides.settings(config.log_flags) {
        if config.set(key, &value).with_context(|| format!("--{flag}"))? == sm::config::Effect::None {
            ignored.retain(|setting| setting.key != key);
            ignored.push(Ignored { key: key.into(), value, place: format!("--{flag}") });
        }
    }
    config.keep_qos = args.keep_qos;
    Ok((config, ignored))
}
