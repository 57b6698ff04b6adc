//! Both ends of the out-of-band protocol of `perf`.

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, LazyLock};

use daemon::active_port::{self, ActivePort};
use daemon::machine::Simulation;
use perf::{Interrupt, Operation, OutOfBand, PeerLeft, Plan, TestPort};

use crate::input::texts;

const ADDRESS: &str = r#"{"lid":1,"gid":0,"number":64,"psn":1,"mtu":2048,"address":0,"key":0}"#;

static PORT: LazyLock<TestPort> = LazyLock::new(|| {
    let profile = cards::Profile::default_of(cards::Family::Mlx4);
    let simulation = Some(Simulation { topology: "demo".into(), profile, at: None, console: false });
    let opened = active_port::open(&active_port::Options { simulation, ..Default::default() }, &|| false);
    let ActivePort { device, number, .. } = opened.unwrap();
    TestPort { device, number, is_simulated: true, interrupt: Interrupt(Arc::new(|| false)) }
});

/// Calls `end` with a connection whose other end says `input`, and no more.
fn hearing<T>(input: &[u8], end: impl FnOnce(OutOfBand) -> T) -> T {
    let (mut near, far) = UnixStream::pair().unwrap();
    near.write_all(input).and_then(|()| near.shutdown(Shutdown::Write)).unwrap();
    // Replies that nobody reads fail once the socket is full.
    far.set_nonblocking(true).unwrap();
    end(OutOfBand::over(far, &PORT))
}

pub fn listen_seeds() -> Vec<Vec<u8>> {
    let plan = r#"{"operation":"write","size":64,"depth":2,"check":true}"#;
    let write = format!("[{plan},{ADDRESS}]\n{{\"first\":0,\"count\":2}}\n\nnull\nnull\n");
    texts(&[&write, &write.replace("write", "read")])
}

/// Sends are left out: the listening end rightly waits two minutes for them.
pub fn listen(input: &[u8]) -> bool {
    let opening = input.split(|&byte| byte == b'\n').find(|line| !line.is_empty()).unwrap_or_default();
    let plan = serde_json::from_slice::<serde_json::Value>(opening).unwrap_or_default()[0].clone();
    // Up to 1 GiB is allowed, which is slow and tells nothing new.
    let memory = plan["size"].as_u64().unwrap_or(0).saturating_mul(plan["depth"].as_u64().unwrap_or(0));
    if (1 << 20..=1 << 30).contains(&memory) {
        return false;
    }
    let operation = if plan["operation"] == "read" { Operation::Read } else { Operation::Write };
    hearing(input, |control| perf::serve(&PORT, control, operation).is_ok())
}

pub fn connect_seeds() -> Vec<Vec<u8>> {
    texts(&[&format!("\n{ADDRESS}\n\n")])
}

/// No queue pair is behind the address, so at best the run ends because the other end has left.
pub fn connect(input: &[u8]) -> bool {
    let plan = Plan { operation: Operation::Write, size: 64, depth: 2, check: true };
    hearing(input, |control| perf::measure(&PORT, control, &plan, 2).is_err_and(|error| error.is::<PeerLeft>()))
}
