//! The manager's log: a file as OpenSM keeps it, and standard error.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Context;
use daemon::manager::ManagerLog;
use sm::Config;
use tracing::{Dispatch, Level};
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::layer::SubscriberExt;

enum Target {
    StandardError,
    StandardOutput,
    /// Lines go to standard error too.
    File {
        path: PathBuf,
        file: File,
        size: u64,
    },
}

struct Sink {
    target: Target,
    limit: u64,
    prefix: String,
}

pub(super) struct Log {
    sink: Mutex<Sink>,
    flags: AtomicU8,
}

impl Log {
    pub fn open(config: &Config) -> anyhow::Result<Arc<Self>> {
        let path = config.log_file.as_deref().unwrap_or(Path::new("stdout"));
        let target = match path.to_str() {
            Some("stderr") => Target::StandardError,
            Some("stdout" | "-") => Target::StandardOutput,
            _ => match open(path, !config.accum_log_file) {
                Err(error) if path == Path::new(sm::config::LOG_FILE) && !config.daemon => {
                    tracing::warn!("cannot open {}: {error}; -f names another log", path.display());
                    Target::StandardError
                }
                opened => opened.with_context(|| format!("cannot open the log {}", path.display()))?,
            },
        };
        let sink = Mutex::new(Sink { target, limit: 0, prefix: String::new() });
        let log = Arc::new(Self { sink, flags: AtomicU8::new(0) });
        log.configure(config);
        Ok(log)
    }

    pub fn dispatch(self: &Arc<Self>) -> Dispatch {
        let log = self.clone();
        // The bits are OpenSM's (osm_log.h, `OSM_LOG_ERROR` to `OSM_LOG_DEBUG`).
        let wanted = dynamic_filter_fn(move |event, _| {
            let bit = match *event.level() {
                Level::ERROR | Level::WARN => 0x01,
                Level::INFO => 0x02,
                Level::DEBUG => 0x04,
                Level::TRACE => 0x08,
            };
            log.flags.load(Ordering::Relaxed) & bit != 0
        });
        let lines = tracing_subscriber::fmt().with_writer(self.clone()).with_target(false);
        Dispatch::new(lines.with_max_level(Level::TRACE).finish().with(wanted))
    }

    fn sink(&self) -> MutexGuard<'_, Sink> {
        self.sink.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ManagerLog for Log {
    fn configure(&self, config: &Config) {
        self.flags.store(config.log_flags, Ordering::Relaxed);
        let mut sink = self.sink();
        sink.limit = u64::from(config.log_max_size) << 20;
        let prefix = config.log_prefix.as_deref().map(fabric::text::printable);
        sink.prefix = prefix.map_or_else(String::new, |prefix| format!("{prefix}: "));
    }

    /// If that fails, the old file stays in use.
    fn reopen(&self) {
        let mut sink = self.sink();
        if let Target::File { path, .. } = &sink.target
            && let Ok(target) = open(path, false)
        {
            sink.target = target;
        }
    }
}

fn open(path: &Path, erase: bool) -> io::Result<Target> {
    let file = OpenOptions::new().create(true).append(true).open(path)?;
    if erase && file.metadata()?.is_file() {
        file.set_len(0)?;
    }
    Ok(Target::File { path: path.into(), size: file.metadata()?.len(), file })
}

/// Takes one line at a time. A full disk or a closed pipe loses the line and nothing else.
impl Write for &Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Sink { target, limit, prefix } = &mut *self.sink();
        let text = [prefix.as_bytes(), line].concat();
        if let Target::File { file, size, .. } = target {
            *size += text.len() as u64;
            if *limit != 0 && *size > *limit && file.set_len(0).is_ok() {
                *size = text.len() as u64;
            }
            let _ = file.write_all(&text);
        }
        let _ = match target {
            Target::StandardOutput => diags::progress::above(|| io::stdout().write_all(&text)),
            _ => diags::progress::above(|| io::stderr().write_all(&text)),
        };
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_starts_again_at_its_limit() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        std::fs::write(&path, vec![b'x'; 1 << 20]).unwrap();
        let config = Config { log_file: Some(path.clone()), log_max_size: 1, ..Config::default() };
        (&*Log::open(&config).unwrap()).write_all(b"\n").unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), b"\n");
    }
}
