//! The control socket's messages: one request and one reply on each connection, each a line of JSON.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const LONGEST_REQUEST: u64 = 4 << 10;
pub const LONGEST_REPLY: u64 = 16 << 20;
/// How long either side may take to send a message that it has ready.
pub const SENDING: Duration = Duration::from_secs(5);
/// The longest `--timeout`, in seconds.
pub const LONGEST_WAIT: u64 = 86_400;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub command: Command,
    /// The seconds after which the manager replies with what it has.
    pub timeout: u64,
}

#[derive(clap::Subcommand, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Route every subnet afresh, and say how many table entries moved
    ///
    /// Otherwise a manager keeps the routes in service, and changes only those that it must. The command returns once
    /// the new tables are in the switches.
    Reroute,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Refused(String),
    Rerouted(Vec<Rerouted>),
}

/// What became of one subnet.
#[derive(Serialize, Deserialize)]
pub struct Rerouted {
    /// The port of its manager.
    pub port_guid: String,
    pub role: String,
    /// The entries that moved, once all are written.
    pub moved: Option<usize>,
    pub problems: Vec<String>,
}

pub fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.set_write_timeout(Some(SENDING))?;
    stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

/// Fails with `TimedOut`, with `UnexpectedEof`, or with `InvalidData` for what is no such message.
pub fn receive<T: DeserializeOwned>(stream: &UnixStream, longest: u64, wait: Duration) -> io::Result<T> {
    let mut line = Vec::new();
    BufReader::new(Until(stream, Instant::now() + wait).take(longest)).read_until(b'\n', &mut line)?;
    if line.is_empty() {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    serde_json::from_slice(&line).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
}

/// A socket's own timeout starts again with each byte.
struct Until<'a>(&'a UnixStream, Instant);

impl Read for Until<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.1.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        self.0.set_read_timeout(Some(left.ok_or(ErrorKind::TimedOut)?))?;
        match self.0.read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err(ErrorKind::TimedOut.into()),
            read => read,
        }
    }
}
