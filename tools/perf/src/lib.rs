//! Measures RDMA latency, bandwidth and message rate between two ports.
//!
//! It is a program like any user's: its only way to a card is the verbs API.

mod initiator;
mod out_of_band;
mod plan;
mod port;
mod queues;
mod target;

use anyhow::anyhow;

pub use self::initiator::{Latency, Measured, measure};
pub use self::out_of_band::{OutOfBand, PeerLeft};
pub use self::plan::{Operation, Plan};
pub use self::port::{Interrupt, TestPort};
pub use self::target::serve;

/// Runs both ends on one port.
pub fn loopback(port: &TestPort, plan: &Plan, iterations: u64) -> anyhow::Result<Measured> {
    let (near, far) = OutOfBand::pair(port)?;
    std::thread::scope(|scope| {
        let target = scope.spawn(|| serve(port, far, plan.operation));
        let measured = measure(port, near, plan, iterations);
        // When one end fails, the other only sees it leave.
        match (measured, target.join().map_err(|_| anyhow!("the far end crashed"))?) {
            (Err(near), Err(far)) if near.is::<PeerLeft>() => Err(far),
            (measured, _) => measured,
        }
    })
}
