//! A blocking connection to the service.

use std::ffi::{c_char, c_int};
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use libc::{EIO, EPROTO};
use mad::DeviceStatus;
use protocol::{Descriptors, FrameWriter, Hello, PortChoice, Refusal, Reply, Request, read_one_frame};

use super::os::{fail, optional_text, without_cancellation};

/// Longer than a firmware command may take, which is the longest that the service ever leaves a request waiting.
const TIMEOUT: Duration = Duration::from_secs(90);

/// Its own failures are given as refusals too, with `EIO`.
pub struct ServiceConnection {
    pub socket: UnixStream,
    unsent: FrameWriter,
}

impl ServiceConnection {
    pub fn open() -> Result<Self, Refusal> {
        let connect = || {
            let socket = UnixStream::connect(std::env::var_os("QPZERO_SOCKET").ok_or(io::ErrorKind::NotFound)?)?;
            socket.set_read_timeout(Some(TIMEOUT))?;
            socket.set_write_timeout(Some(TIMEOUT))?;
            Ok(socket)
        };
        let mut unsent = FrameWriter::default();
        unsent.push(&Hello { host: &std::env::var("SIM_HOST").unwrap_or_default() });
        Ok(Self { socket: connect().map_err(broken)?, unsent })
    }

    pub fn send(&mut self, request: &Request) -> Result<(), Refusal> {
        self.send_with(request, Descriptors::new())
    }

    fn send_with(&mut self, request: &Request, descriptors: Descriptors) -> Result<(), Refusal> {
        self.unsent.push_with(request, descriptors);
        let sent = self.unsent.write_to(&self.socket);
        let sent = sent.and_then(|all| if all { Ok(()) } else { Err(io::ErrorKind::TimedOut.into()) });
        sent.map_err(|error| {
            // Nothing can follow half a frame.
            let _ = self.socket.shutdown(std::net::Shutdown::Both);
            self.unsent = FrameWriter::default();
            broken(error)
        })
    }

    /// The next frame's body.
    pub fn receive(&mut self) -> Result<Vec<u8>, Refusal> {
        read_one_frame(&self.socket).map(|(body, _)| body).map_err(broken)
    }

    pub fn call<T>(&mut self, request: &Request, expect: impl FnOnce(Reply) -> Option<T>) -> Result<T, Refusal> {
        self.call_with(request, Descriptors::new(), expect).map(|(answer, _)| answer)
    }

    pub fn call_with<T>(
        &mut self,
        request: &Request,
        descriptors: Descriptors,
        expect: impl FnOnce(Reply) -> Option<T>,
    ) -> Result<(T, Descriptors), Refusal> {
        // If the service has closed the connection, its reason may still be there to read.
        let sent = self.send_with(request, descriptors);
        let (body, descriptors) = read_one_frame(&self.socket).map_err(broken)?;
        match Reply::read(&body) {
            Some(Reply::Refused(refusal)) => Err(refusal),
            reply => sent.and(
                reply
                    .and_then(expect)
                    .map(|answer| (answer, descriptors))
                    .ok_or_else(|| Refusal::new(EPROTO, "the socket's answer is not in qpzero's protocol")),
            ),
        }
    }

    pub fn command(&mut self, request: &Request) -> Result<(), Refusal> {
        self.call(request, |reply| (reply == Reply::Done).then_some(()))
    }

    /// Sends [`Request::Find`] or [`Request::Open`]; returns the device, the port's number and the session.
    pub fn port(&mut self, request: &Request) -> Result<(DeviceStatus, u8, u64), Refusal> {
        self.call(request, |reply| match reply {
            Reply::Port { device, port, session } => Some((device, port, session)),
            _ => None,
        })
    }
}

fn broken(error: io::Error) -> Refusal {
    Refusal::new(EIO, format!("the connection to the service failed: {error}"))
}

/// Runs `action` on a new connection.
pub fn with_connection<T>(action: impl FnOnce(ServiceConnection) -> Result<T, Refusal>) -> Result<T, Refusal> {
    without_cancellation(|| action(ServiceConnection::open()?))
}

/// The C interface has only `errno`, so reasons go to standard error.
pub fn explain(reason: &str) {
    // Writing is a cancellation point, and takes a lock.
    without_cancellation(|| drop(writeln!(io::stderr(), "qpzero: {reason}")));
}

/// Explains a refusal, sets `errno` to its value, and returns the negative of that.
pub fn report(refusal: Refusal) -> c_int {
    explain(&refusal.reason);
    fail(refusal.errno())
}

/// A device's name that may be null, and a port's number that may be zero.
pub unsafe fn choice(name: *const c_char, port: c_int) -> PortChoice {
    // SAFETY: the caller passes null or a C string.
    let device = unsafe { optional_text(name) };
    PortChoice { device, port: (port != 0).then(|| port.try_into().unwrap_or(u8::MAX)) }
}
