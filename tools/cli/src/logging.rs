//! Logs go to standard error, at the level that `QPZERO_LOG` names.

use std::io::{self, Write};

use tracing::level_filters::LevelFilter;

/// Sets up the process's log. A command that logs elsewhere sets a subscriber for its own threads.
pub fn start() {
    let level = std::env::var("QPZERO_LOG").ok().and_then(|name| name.parse().ok()).unwrap_or(LevelFilter::INFO);
    tracing_subscriber::fmt()
        .with_writer(|| AboveProgress)
        .log_internal_errors(false)
        .with_max_level(level)
        .with_target(false)
        .without_time()
        .init();
}

/// Standard error. Each write is one whole line.
struct AboveProgress;

impl Write for AboveProgress {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        diags::progress::above(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
