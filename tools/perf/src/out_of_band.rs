//! What the two ends tell each other outside RDMA: lines of JSON.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use verbs::{Endpoint, PortAddress, RemoteAddress};

use crate::plan::Plan;
use crate::port::{Interrupt, TestPort};

/// The longest wait for a completion, or for the other end's next line.
pub const TIMEOUT: Duration = Duration::from_secs(120);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How soon a signal is noticed.
const SIGNAL_POLL: Duration = Duration::from_millis(200);
const LONGEST_LINE: u64 = 4096;
/// Connections whose first line has not arrived. One more displaces the oldest.
const MOST_CALLERS: usize = 64;
const ACCEPT_POLL: Duration = Duration::from_millis(20);

/// The other end closed the connection.
#[derive(Debug, thiserror::Error)]
#[error("the other end has left; see its output")]
pub struct PeerLeft;

/// How to reach one end.
#[derive(Serialize, Deserialize)]
pub struct EndAddress {
    lid: u16,
    gid: u128,
    number: u32,
    psn: u32,
    mtu: u32,
    address: u64,
    key: u32,
    /// Its fabric exists only in its own process.
    #[serde(default)]
    is_simulated: bool,
}

impl EndAddress {
    pub fn new(port: &TestPort, endpoint: Endpoint, RemoteAddress { address, key }: RemoteAddress) -> Self {
        let Endpoint { address: PortAddress { lid, gid, .. }, number, psn, mtu, .. } = endpoint;
        Self { lid, gid, number, psn, mtu, address, key, is_simulated: port.is_simulated }
    }

    pub fn into_parts(self) -> (Endpoint, RemoteAddress) {
        let mut endpoint = Endpoint::default();
        (endpoint.address.lid, endpoint.address.gid) = (self.lid, self.gid);
        (endpoint.number, endpoint.psn, endpoint.mtu) = (self.number, self.psn, self.mtu);
        (endpoint, RemoteAddress { address: self.address, key: self.key })
    }
}

/// Messages that the initiator is about to move. The target answers when it is ready for them, and again with the
/// count of wrong bytes once the initiator says that they are done.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Round {
    pub first: u64,
    pub count: u64,
}

impl Round {
    pub fn messages(self) -> std::ops::Range<u64> {
        self.first..self.first.saturating_add(self.count)
    }
}

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub struct OutOfBand {
    stream: BufReader<Box<dyn Stream>>,
    interrupt: Interrupt,
    /// The other end is another process.
    is_remote: bool,
}

impl OutOfBand {
    /// Waits for the other end for as long as the user does. Other connections are closed.
    pub fn accept(address: &str, port: &TestPort) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!("waiting for `qpzero perf --connect` on {}", listener.local_addr()?);
        listener.set_nonblocking(true)?;
        let mut callers = VecDeque::new();
        loop {
            port.interrupt.check()?;
            callers.extend(listener.incoming().take(MOST_CALLERS).map_while(Result::ok));
            for caller in std::mem::take(&mut callers) {
                match opens_a_run(&caller) {
                    None => callers.push_back(caller),
                    Some(true) => return Ok(Self::over_tcp(caller, port)?),
                    Some(false) => tracing::info!("closed a connection that is not from `qpzero perf`"),
                }
            }
            callers.drain(..callers.len().saturating_sub(MOST_CALLERS));
            std::thread::sleep(ACCEPT_POLL);
        }
    }

    pub fn connect(address: &str, port: &TestPort) -> anyhow::Result<Self> {
        let connect = || {
            let resolved = address.to_socket_addrs()?.next().ok_or(io::ErrorKind::NotFound)?;
            Self::over_tcp(TcpStream::connect_timeout(&resolved, CONNECT_TIMEOUT)?, port)
        };
        connect().with_context(|| format!("cannot reach {address}; start `qpzero perf --listen` there"))
    }

    /// Both ends, in this process.
    pub fn pair(port: &TestPort) -> io::Result<(Self, Self)> {
        let over = |stream: UnixStream| stream.set_read_timeout(Some(SIGNAL_POLL)).map(|()| Self::over(stream, port));
        let (near, far) = UnixStream::pair()?;
        Ok((over(near)?, over(far)?))
    }

    fn over_tcp(stream: TcpStream, port: &TestPort) -> io::Result<Self> {
        stream.set_nonblocking(false)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(SIGNAL_POLL))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        Ok(Self { is_remote: true, ..Self::over(stream, port) })
    }

    pub fn over(stream: impl Read + Write + Send + 'static, port: &TestPort) -> Self {
        Self { stream: BufReader::new(Box::new(stream)), interrupt: port.interrupt.clone(), is_remote: false }
    }

    /// Ends on separate fabrics may well have the same LID and queue pair number. Each would then measure against itself.
    pub fn check_fabric(&self, ours: &EndAddress, theirs: &EndAddress) -> anyhow::Result<()> {
        ensure!(
            !self.is_remote || !(ours.is_simulated || theirs.is_simulated),
            "the two ends share no fabric, since --sim makes one for its own process; use --loopback with it"
        );
        // Ethernet ports have no LID, and two programs may share a port.
        let is_ambiguous = ours.lid != 0 && (ours.gid != theirs.gid || ours.number == theirs.number);
        ensure!(
            !self.is_remote || ours.lid != theirs.lid || !is_ambiguous,
            "the two ends share no fabric: both have LID {}; choose ports of one subnet with -C and -P",
            ours.lid
        );
        Ok(())
    }

    pub fn send(&mut self, value: &impl Serialize) -> anyhow::Result<()> {
        self.write(&(serde_json::to_string(value)? + "\n"))
    }

    /// An empty line only says that this end is still at work.
    pub fn keep_alive(&mut self) -> anyhow::Result<()> {
        self.write("\n")
    }

    fn write(&mut self, line: &str) -> anyhow::Result<()> {
        Ok(self.stream.get_mut().write_all(line.as_bytes()).map_err(|_| PeerLeft)?)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> anyhow::Result<T> {
        let (mut line, mut last_heard) = (Vec::new(), Instant::now());
        while !line.ends_with(b"\n") && line.len() < LONGEST_LINE as usize {
            self.interrupt.check()?;
            match self.stream.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line) {
                Ok(1..) if line == b"\n" => (line, last_heard) = (Vec::new(), Instant::now()),
                Ok(1..) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    ensure!(last_heard.elapsed() < TIMEOUT, "the other end has fallen silent");
                }
                _ => return Err(PeerLeft.into()),
            }
        }
        serde_json::from_slice(&line).context("the other end is not `qpzero perf`")
    }
}

/// Whether the first line is that of `perf --connect`, or `None` until it is whole. It stays unread.
fn opens_a_run(caller: &TcpStream) -> Option<bool> {
    let mut start = [0; LONGEST_LINE as usize];
    match caller.set_nonblocking(true).and_then(|()| caller.peek(&mut start)) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
        Ok(0) | Err(_) => Some(false),
        Ok(length) => match start[..length].iter().position(|&byte| byte == b'\n') {
            Some(end) => Some(serde_json::from_slice::<(Plan, EndAddress)>(&start[..end]).is_ok()),
            None => (length == start.len()).then_some(false),
        },
    }
}
