//! The manager's configuration: its files under its flags, at the start and at each reload.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use sm::{Config, Policy};

use super::Args;

/// What a running manager last read.
pub struct Files {
    policy: Policy,
}

impl Files {
    pub fn load(config: Config, idle: Vec<String>) -> anyhow::Result<Self> {
        if !idle.is_empty() {
            tracing::warn!("these settings have no effect: {}", idle.join(" "));
        }
        Ok(Self { policy: Policy::load(config)? })
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Reads everything again. After an error, nothing has changed.
    pub fn reload(&mut self, args: &Args) -> anyhow::Result<Policy> {
        self.policy = Policy::load(read(args)?.0)?;
        Ok(self.policy.clone())
    }
}

/// The file under the flags, and the settings of either that have no effect.
pub fn read(args: &Args) -> anyhow::Result<(Config, Vec<String>)> {
    let default = Some(Path::new(sm::config::DEFAULT_FILE)).filter(|file| file.exists());
    let file = args.config.as_deref().or(default);
    let (mut config, mut idle) = file.map(Config::read).transpose()?.unwrap_or_default();
    args.overrides.apply(&mut config, &mut idle)?;
    config.keep_qos = args.keep_qos;
    config.log_flags = (0..args.verbose).fold(config.log_flags, |flags, _| flags << 1 | 1);
    Ok((config, idle))
}

/// The file may hold keys, so only its owner may read a new one.
pub fn create(file: &Path, _args: &Args, config: Config, idle: &[String]) -> anyhow::Result<ExitCode> {
    if !idle.is_empty() {
        tracing::warn!("these settings have no effect, and are left out: {}", idle.join(" "));
    }
    fabric::store::save_private(file, config.to_text().as_bytes())
        .with_context(|| format!("cannot write {}", file.display()))?;
    warn_of_surprises(config);
    Ok(ExitCode::SUCCESS)
}

/// No failure, as the files that a new configuration names may be yet to come.
fn warn_of_surprises(config: Config) {
    match Policy::load(config) {
        Ok(policy) => {
            for name in policy.routing.engines.iter().filter(|name| !routing::Engine::is_known(name)) {
                tracing::warn!("unknown routing engine \"{}\" would be skipped", fabric::text::quotable(name));
            }
        }
        Err(error) => tracing::error!("a manager would not start with this configuration: {error}"),
    }
}
