//! Both ends of the control protocol of `perf`.

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;

use clap::{Args, FromArgMatches};
use cli::perf::control::{Control, Left, Plan};
use cli::perf::{Operation, card, initiator, target};

use crate::input::texts;

const GREETING: &str = r#"{"lid":1,"gid":0,"number":64,"psn":1,"mtu":2048,"address":0,"key":0}"#;

static CARD: LazyLock<card::Card> = LazyLock::new(|| {
    let matches = card::Args::augment_args(clap::Command::new("perf")).get_matches_from(["perf", "--sim"]);
    card::open(&card::Args::from_arg_matches(&matches).unwrap()).unwrap()
});

/// Calls `end` with a connection whose other end says `input`, and no more.
fn hearing<T>(input: &[u8], end: impl FnOnce(Control) -> T) -> T {
    let (mut near, far) = UnixStream::pair().unwrap();
    near.write_all(input).and_then(|()| near.shutdown(Shutdown::Write)).unwrap();
    // Replies that nobody reads fail once the socket is full.
    far.set_nonblocking(true).unwrap();
    end(Control::over(far, &CARD))
}

pub fn listen_seeds() -> Vec<Vec<u8>> {
    let plan = r#"{"operation":"write","size":64,"depth":2,"check":true}"#;
    let write = format!("[{plan},{GREETING}]\n{{\"first\":0,\"count\":2}}\n\nnull\nnull\n");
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
    hearing(input, |control| target::serve(&CARD, control, operation).is_ok())
}

pub fn connect_seeds() -> Vec<Vec<u8>> {
    texts(&[&format!("\n{GREETING}\n\n")])
}

/// No queue pair is behind the greeting, so the best end is that the other has left.
pub fn connect(input: &[u8]) -> bool {
    let plan = Plan { operation: Operation::Write, size: 64, depth: 2, check: true };
    hearing(input, |control| initiator::measure(&CARD, control, &plan, 2).is_err_and(|error| error.is::<Left>()))
}
