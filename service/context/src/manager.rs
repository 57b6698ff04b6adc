//! The client's side of the service's connection manager.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use cm::{Address, Answer, Call, Event, Notice};
use nix::libc::ENODEV;
use protocol::{Coded, Descriptors, FrameWriter, decode, read_one_frame};

use crate::nearby::nearby;
use crate::remote::spawn_without_signals;

/// Longer than a firmware command may take, which is 60 s.
const TIMEOUT: Duration = Duration::from_secs(90);

/// Dropping it destroys its ids.
pub struct RemoteCm {
    socket: Arc<UnixStream>,
    /// Held for the whole of a call.
    answers: Mutex<mpsc::Receiver<Result<Answer, i32>>>,
    is_simulated: bool,
    /// A child that is forked shares the socket, and must leave it alone.
    process: u32,
}

impl RemoteCm {
    /// `sockets` came with the reply to [`Request::OpenCm`](protocol::Request). `sink` gets the events on a thread of its
    /// own, and `None` when the service has gone.
    pub fn new(
        mut sockets: Descriptors,
        is_simulated: bool,
        sink: impl Fn(Option<Event>) + Send + 'static,
    ) -> io::Result<Self> {
        let socket = Arc::new(UnixStream::from(sockets.pop().ok_or(io::ErrorKind::InvalidData)?));
        socket.set_write_timeout(Some(TIMEOUT))?;
        let (watched, (answered, answers)) = (socket.clone(), mpsc::sync_channel(1));
        spawn_without_signals("qpzero-cm", move || {
            while let Some(notice) = read_one_frame(&*watched).ok().and_then(|(body, _)| decode(&body)) {
                match notice {
                    Notice::Event(event) => sink(Some(event)),
                    Notice::Answer(answer) => drop(answered.try_send(answer)),
                }
            }
            sink(None);
        })?;
        Ok(Self { socket, answers: answers.into(), is_simulated, process: std::process::id() })
    }

    /// The error is an errno value: ENODEV once the service has gone. It fills in a call's [`Nearby`](cm::Nearby).
    pub fn call(&self, id: u32, mut call: Call) -> Result<Answer, i32> {
        let ip = |address: Option<&Address>| -> Option<SocketAddr> {
            if let Some(Address::Ip(address)) = address { Some(*address) } else { None }
        };
        match &mut call {
            _ if self.is_simulated => {}
            Call::Bind(address, found) => *found = nearby(ip(Some(address)), None),
            Call::ResolveAddr { source, destination, nearby: found, .. } => {
                *found = nearby(ip(source.as_ref()), ip(Some(destination)));
            }
            _ => {}
        }
        let (answers, mut unsent) =
            (self.answers.lock().unwrap_or_else(PoisonError::into_inner), FrameWriter::default());
        unsent.push(&Coded((id, call)));
        let is_sent = self.is_own() && unsent.write_to(&*self.socket).unwrap_or(false);
        is_sent.then(|| answers.recv_timeout(TIMEOUT).ok()).flatten().unwrap_or_else(|| {
            // A late answer would be taken for that of the next call.
            self.hang_up();
            Err(ENODEV)
        })
    }

    fn is_own(&self) -> bool {
        self.process == std::process::id()
    }

    fn hang_up(&self) {
        let _ = self.is_own().then(|| self.socket.shutdown(Shutdown::Both));
    }
}

impl Drop for RemoteCm {
    fn drop(&mut self) {
        self.hang_up();
    }
}
