//! What the two ends tell each other outside RDMA: lines of JSON.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::Context;
use drivers::verbs::{Endpoint, PortAddress, RemoteAddress};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Operation;

/// The longest wait for a connection, a completion, or the other end's next line.
pub const PATIENCE: Duration = Duration::from_secs(120);
const LONGEST_LINE: u64 = 4096;

/// The other end closed the connection.
#[derive(Debug, thiserror::Error)]
#[error("the other end has left; see its output")]
pub struct Left;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Plan {
    pub operation: Operation,
    pub size: usize,
    /// How many messages are in flight, each in a slot of its own.
    pub depth: u32,
    pub check: bool,
}

impl Plan {
    /// For a message, and for all the slots.
    pub const LARGEST: usize = 1 << 30;

    pub fn slot_of(&self, message: u64) -> usize {
        (message % u64::from(self.depth)) as usize * self.size
    }
}

/// How to reach one end.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    lid: u16,
    gid: u128,
    number: u32,
    psn: u32,
    mtu: u32,
    address: u64,
    key: u32,
}

impl Greeting {
    pub fn new(endpoint: Endpoint, RemoteAddress { address, key }: RemoteAddress) -> Self {
        let Endpoint { address: PortAddress { lid, gid }, number, psn, mtu } = endpoint;
        Self { lid, gid, number, psn, mtu, address, key }
    }

    pub fn into_parts(self) -> (Endpoint, RemoteAddress) {
        let Self { lid, gid, number, psn, mtu, address, key } = self;
        (
            Endpoint { address: PortAddress { lid, gid }, number, psn, mtu },
            RemoteAddress { address, key },
        )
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

pub struct Control(BufReader<Box<dyn Stream>>);

impl Control {
    pub fn over_tcp(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(Box::new(stream))))
    }

    pub fn over_pair(stream: UnixStream) -> io::Result<Self> {
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(Box::new(stream))))
    }

    pub fn say(&mut self, value: &impl Serialize) -> anyhow::Result<()> {
        Ok(self
            .0
            .get_mut()
            .write_all((serde_json::to_string(value)? + "\n").as_bytes())
            .map_err(|_| Left)?)
    }

    /// Empty lines only say that the other end is still at work.
    pub fn hear<T: DeserializeOwned>(&mut self) -> anyhow::Result<T> {
        let mut line = String::new();
        while line.trim().is_empty() {
            line.clear();
            match self.0.by_ref().take(LONGEST_LINE).read_line(&mut line) {
                Ok(1..) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    anyhow::bail!("the other end has fallen silent")
                }
                _ => return Err(Left.into()),
            }
        }
        serde_json::from_str(&line).context("the other end is not `qpzero perf`")
    }

    pub fn keep_alive(&mut self) -> anyhow::Result<()> {
        Ok(self.0.get_mut().write_all(b"\n").map_err(|_| Left)?)
    }
}
