//! The log of one storm, stamped with simulated time.

use sim::Simulator;
use tracing::Dispatch;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
use tracing_subscriber::layer::SubscriberExt;

use crate::referee::Referee;

struct Stamp(Simulator);

impl FormatTime for Stamp {
    fn format_time(&self, writer: &mut Writer<'_>) -> std::fmt::Result {
        write!(writer, "{:11.6}", (self.0.now() - mad::Time::ZERO).as_secs_f64())
    }
}

/// The referee reads the log in any case. The simulator must not be verbose: it would log while it holds the clock.
pub fn dispatch(simulator: &Simulator, referee: &Referee, is_shown: bool) -> Dispatch {
    let format = tracing_subscriber::fmt::layer().with_test_writer().with_target(false);
    let shown = is_shown.then(|| format.with_timer(Stamp(simulator.clone())));
    let level = if is_shown { LevelFilter::DEBUG } else { LevelFilter::INFO };
    tracing_subscriber::registry().with(level).with(referee.clone()).with(shown).into()
}
