//! The socket, and what reaches a fabric through it: clients, stock programs, the library and captures.

mod capture;
mod clients;
mod descriptors;
mod errno;
mod exec;
mod library;
mod limits;
mod versions;

use support::{Run, Served};

/// The built-in fabric in the simulator, brought up by a manager that has left again.
fn routed_fabric() -> Served {
    let served = Served::qpzero(&["sim", "demo"]);
    served.ours(&["sm", "-o", "-f", "stderr"]).env("SIM_HOST", "host-1").run().ok();
    served
}
