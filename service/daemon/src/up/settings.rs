//! What `up` reads from files, at the start and at each reload.

use std::path::PathBuf;

use sm::config::{Ignored, Source};

use super::options::Options;
use crate::config::Config;

/// Where the managers keep LIDs and keys, unless `OSM_CACHE_DIR` says otherwise.
const STATE_FOLDER: &str = if cfg!(target_os = "freebsd") { "/var/db/qpzero" } else { "/var/lib/qpzero" };

/// Keys of `opensm.conf` that concern the process of `qpzero sm`.
const ONLY_FOR_SM: [&str; 7] =
    ["guid", "daemon", "log_file", "log_max_size", "accum_log_file", "log_prefix", "dump_files_dir"];

#[derive(Clone, Default)]
pub struct Settings {
    pub config: Config,
    /// `None` if no subnet manager is to run.
    pub manager: Option<sm::Setup>,
    source: Source,
    ignored: Vec<Ignored>,
}

impl Settings {
    pub fn read(options: &Options) -> anyhow::Result<Self> {
        Self::load(options).inspect(|settings| Ignored::report(&settings.ignored, &[]))
    }

    /// Reads the files again, and refuses changes that a running service must not take.
    pub fn reread(&self, options: &Options) -> anyhow::Result<Self> {
        let next = Self::load(options)?;
        self.source.check_reload(&next.source)?;
        if let (Some(old), Some(new)) = (&self.manager, &next.manager) {
            old.policy.check_reload(&new.policy)?;
        }
        Ignored::report(&next.ignored, &self.ignored);
        let read_at_start =
            |config: &Config| (config.socket_group.clone(), config.verbs_group.clone(), config.sm.metrics);
        if read_at_start(&next.config) != read_at_start(&self.config) {
            tracing::warn!("a change of socket_group, verbs_group or metrics has no effect until a restart");
        }
        Ok(next)
    }

    /// What `next` has otherwise, a line for each.
    pub fn changes(&self, next: &Self) -> Vec<String> {
        let mut changes = self.source.changes(&next.source);
        changes.extend(self.manager.iter().zip(&next.manager).flat_map(|(old, new)| old.policy.changes(&new.policy)));
        changes.extend(Ignored::newly(&next.ignored, &self.ignored));
        changes
    }

    fn load(options: &Options) -> anyhow::Result<Self> {
        let is_real = !options.is_simulated();
        let (config, text) = match &options.config {
            None if !is_real => Default::default(),
            path => Config::load_with_text(path.as_deref())?,
        };
        let source = Source::new(&config.path.to_string_lossy(), &text);
        if !config.sm.enabled || options.no_sm {
            return Ok(Self { config, source, ..Self::default() });
        }
        // A simulation has nothing to do with this system's files.
        let (mut policy, mut ignored) = (sm::Policy::default(), Vec::new());
        if is_real || config.sm.config.is_some() {
            let opensm_conf;
            (opensm_conf, ignored) = sm::Config::load(config.sm.config.as_deref())?;
            policy = sm::Policy::load(opensm_conf)?;
        }
        policy.unconfigured = !(config.sm.is_present || is_real && sm::config::system_has_files());
        if policy.unconfigured {
            tracing::debug!("there is no [sm] table and no file of OpenSM's, so the manager is unconfigured");
        }
        let place = policy.config.source.path().display().to_string();
        let unused = policy.config.differences(&sm::Config::default()).into_iter();
        let unused = unused.filter(|(key, _)| ONLY_FOR_SM.contains(&key.as_str()));
        ignored.extend(unused.map(|(key, value)| Ignored { key, value, place: place.clone() }));

        let folder = |name| std::env::var_os(name).filter(|folder| !folder.is_empty()).map(PathBuf::from);
        let cache = folder("OSM_CACHE_DIR").or_else(|| is_real.then(|| STATE_FOLDER.into()));
        let manager = sm::Setup { policy, cache, dumps: folder("OSM_TMP_DIR"), once: options.once };
        Ok(Self { config, manager: Some(manager), source, ignored })
    }
}
