//! Logs go to standard error, at the level that `QPZERO_LOG` names.

use tracing::level_filters::LevelFilter;

/// Sets up the process's log. A command that logs elsewhere sets a subscriber for its own threads.
pub fn start() {
    let level = std::env::var("QPZERO_LOG")
        .ok()
        .and_then(|name| name.parse().ok())
        .unwrap_or(LevelFilter::INFO);
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .with_max_level(level)
        .with_target(false)
        .without_time()
        .init();
}
