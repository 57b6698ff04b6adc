//! The log of one storm, stamped with simulated time.

use sim::Simulator;
use tracing::{Dispatch, Level};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

struct Stamp(Simulator);

impl FormatTime for Stamp {
    fn format_time(&self, writer: &mut Writer<'_>) -> std::fmt::Result {
        write!(writer, "{:11.6}", (self.0.now() - mad::Time::ZERO).as_secs_f64())
    }
}

/// The simulator must not be verbose: it would log while it holds the clock.
pub fn to_test_output(simulator: &Simulator) -> Dispatch {
    let format = tracing_subscriber::fmt().with_test_writer().with_target(false).with_max_level(Level::DEBUG);
    format.with_timer(Stamp(simulator.clone())).finish().into()
}
