//! `qpzero sm -c`: checks a configuration, and writes what would run.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, ensure};
use fabric::text;
use routing::Engine;
use sm::config::Ignored;
use sm::{Config, Policy};

/// Writes the configuration to `file`, unless a manager would not start with it and this pid file.
pub fn create_config(
    file: &Path,
    pid_file: Option<&Path>,
    mut config: Config,
    ignored: &[Ignored],
) -> anyhow::Result<()> {
    let policy = check(pid_file, &config).context("a manager would not start with this configuration")?;
    let engines = engines_that_run(&policy);
    let settings = config.keys().into_iter().map(|(key, _, value)| (key, value));
    for (key, value) in settings.chain(ignored.iter().map(|it| (it.key.clone(), it.value.clone()))) {
        ensure!(
            sm::config::is_writable(&key, &value),
            "{key} has a # or a line break, which a configuration file cannot hold; \
             choose another value, or give it as a flag at each start"
        );
    }
    Ignored::report(ignored, &[]);
    let content = if is_same_file(file, config.source.path()) {
        edited(file, &config, ignored)?
    } else {
        config.routing_engine = engines;
        config.to_text()
    };
    fabric::store::save_private(file, content.as_bytes())
        .with_context(|| format!("cannot write {}", file.display()))?;
    Ok(())
}

/// Checks what a start needs, except ports and permissions: the manager may run elsewhere or as another user.
fn check(pid_file: Option<&Path>, config: &Config) -> anyhow::Result<Policy> {
    let log = config.log_file.as_deref().filter(|&log| config.daemon || log != Path::new(sm::config::LOG_FILE));
    for file in log.into_iter().chain(pid_file) {
        let has_folder = std::path::absolute(file)?.parent().is_some_and(Path::is_dir);
        ensure!(has_folder, "cannot write {}: its folder does not exist", file.display());
        ensure!(!file.is_dir(), "cannot write {}: it is a folder", file.display());
    }
    Ok(Policy::load(config.clone())?)
}

/// The value of `routing_engine` with only engines of ours in it. Warns of the others, and of files that none reads.
fn engines_that_run(policy: &Policy) -> Option<String> {
    let mut engines = Vec::new();
    for name in &policy.routing.engines {
        let ours = Engine::ALL.map(Engine::name).into_iter().chain(["no_fallback"]).find(|ours| ours == name);
        if !Engine::is_known(name) {
            tracing::warn!("unknown routing engine \"{}\" would be skipped", text::quotable(name));
            continue;
        }
        if ours.is_none() {
            tracing::warn!("routing engine {name} is not built in; auto takes its place");
        }
        engines.push(ours.unwrap_or(Engine::Auto.name()));
    }
    let config = &policy.config;
    if config.root_guid_file.is_some() && !engines.iter().any(|name| ["updn", "ftree"].contains(name)) {
        tracing::warn!("root_guid_file has no effect: only the updn and ftree engines read it");
    }
    if config.lfts_file.is_some() && !engines.contains(&"file") {
        tracing::warn!("lfts_file has no effect: only the file engine reads it");
    }
    engines.dedup();
    (!engines.is_empty()).then(|| engines.join(","))
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

/// The file that was read, with what the flags change. Its comments and its keys without effect stay.
fn edited(file: &Path, config: &Config, ignored: &[Ignored]) -> anyhow::Result<String> {
    let (in_file, ignored_in_file) = Config::read(file)?;
    let content = String::from_utf8(text::read_bytes(file, text::SETTINGS)?).ok().with_context(|| {
        format!("{} is not UTF-8, so its comments would not be kept; write to another file", file.display())
    })?;
    let mut changes = config.differences(&in_file);
    let from_flags = ignored.iter().filter(|setting| !ignored_in_file.contains(setting));
    changes.extend(from_flags.map(|setting| (setting.key.clone(), setting.value.clone())));
    Ok(sm::config::edited(&content, &changes))
}
