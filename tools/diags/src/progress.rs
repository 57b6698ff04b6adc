//! A count of long work on standard error, when that is a terminal.

use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

static SHOWN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Lets `print` write whole lines to the terminal without mixing them with a count.
pub fn above<T>(print: impl FnOnce() -> T) -> T {
    SHOWN.suspend(print)
}

/// One line that updates in place, and is erased when dropped.
pub struct Progress(ProgressBar);

impl Progress {
    /// Shows a rising count, as in `discovering: 412 nodes`.
    pub fn counting(work: &str, unit: &str) -> Self {
        Self::start(ProgressBar::new_spinner(), &format!("{work}: {{pos}} {unit}"))
    }

    /// Shows only how long the work has taken, as in `routing, 3s`.
    pub fn timing(work: &str) -> Self {
        Self::start(ProgressBar::new_spinner(), work)
    }

    /// Shows a count that ends at `total`.
    pub fn towards(work: &str, total: usize, unit: &str) -> Self {
        Self::start(ProgressBar::new(total as u64), &format!("{work}: {{pos}} of {{len}} {unit}"))
    }

    fn start(bar: ProgressBar, template: &str) -> Self {
        let bar = SHOWN.add(bar);
        if !bar.is_hidden() {
            if let Ok(style) = ProgressStyle::with_template(&format!("{template}, {{elapsed}}")) {
                bar.set_style(style);
            }
            // The clock keeps moving while a silent node is waited for.
            bar.enable_steady_tick(Duration::from_millis(250));
        }
        Self(bar)
    }

    pub fn set(&self, count: usize) {
        self.0.set_position(count as u64);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
        SHOWN.remove(&self.0);
    }
}
