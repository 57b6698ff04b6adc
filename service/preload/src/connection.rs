//! A blocking connection to the service.

use std::ffi::{c_char, c_int};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use protocol::{Choice, Device, Reply, Request};

use crate::os::{optional_text, without_cancellation};

/// Longer than a firmware command may take, which is the longest that the service is ever away.
const TIMEOUT: Duration = Duration::from_secs(90);

pub struct Link(pub UnixStream);

impl Link {
    pub fn connect() -> io::Result<Self> {
        let socket = UnixStream::connect(std::env::var_os("QPZERO_SOCKET").ok_or(io::ErrorKind::NotFound)?)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        let (mut link, host) = (Self(socket), std::env::var("SIM_HOST").unwrap_or_default());
        link.send(&Request::Hello { version: protocol::VERSION, host })?;
        Ok(link)
    }

    pub fn send(&mut self, request: &Request) -> io::Result<()> {
        let mut frame = Vec::with_capacity(384);
        request.write(&mut frame);
        self.0.write_all(&frame)
    }

    /// Reads one frame and no more, so that the descriptor stays readable while others wait.
    pub fn read_frame(&mut self) -> io::Result<Vec<u8>> {
        let mut length = [0; 4];
        self.0.read_exact(&mut length)?;
        protocol::first_frame(&length).map_err(|_| io::ErrorKind::InvalidData)?;
        let mut body = vec![0; u32::from_le_bytes(length) as usize];
        self.0.read_exact(&mut body)?;
        Ok(body)
    }

    pub fn call<T>(&mut self, request: &Request, expect: impl FnOnce(Reply) -> Option<T>) -> io::Result<T> {
        self.send(request)?;
        match Reply::read(&self.read_frame()?) {
            Some(Reply::Refused { reason }) => Err(io::Error::other(reason)),
            reply => reply.and_then(expect).ok_or_else(|| io::ErrorKind::InvalidData.into()),
        }
    }

    pub fn command(&mut self, request: &Request) -> io::Result<()> {
        self.call(request, |reply| (reply == Reply::Done).then_some(()))
    }

    /// Sends [`Request::Find`] or [`Request::Open`]; returns the device, the port's number and the session.
    pub fn port(&mut self, request: &Request) -> io::Result<(Device, u8, u64)> {
        self.call(request, |reply| match reply {
            Reply::Port { device, port, session } => Some((device, port, session)),
            _ => None,
        })
    }
}

/// Runs `action` on a new connection.
pub fn with_link<T>(action: impl FnOnce(Link) -> io::Result<T>) -> io::Result<T> {
    without_cancellation(|| action(Link::connect()?))
}

/// The C interface has only `errno`, so the service's reason goes to standard error.
pub fn explain(error: &io::Error) {
    let _ = writeln!(io::stderr(), "qpzero: {error}");
}

/// A device's name that may be null, and a port's number that may be zero.
pub unsafe fn choice(name: *const c_char, port: c_int) -> Choice {
    // SAFETY: the caller passes null or a C string.
    let device = unsafe { optional_text(name) };
    Choice { device, port: (port != 0).then(|| port.try_into().unwrap_or(u8::MAX)) }
}
