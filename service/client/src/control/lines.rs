//! Sending and receiving a line of JSON, within a limit on size and on time.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub const LONGEST_REQUEST: u64 = 4 << 10;
pub const LONGEST_REPLY: u64 = 64 << 20;
/// How long either side may take to send a message that it has ready.
pub const SEND_TIMEOUT: Duration = Duration::from_secs(5);

pub fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.set_write_timeout(Some(SEND_TIMEOUT))?;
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

/// Reads until a deadline. The socket's own timeout will not do, since it starts again with each byte.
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
