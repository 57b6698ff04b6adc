//! A connection to the service.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use hw::config::ConfigSpace;
use mad::{Address, AgentId, DeviceStatus, MadPort, Message, Patience, PortError, PortStatus, Registration, Time};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use protocol::{
    Deferred, Descriptors, FrameError, FrameReader, FrameWriter, Hello, PortChoice, Refusal, Reply, Request, Scratch,
};

use crate::bell::Bell;

/// Longer than a firmware command may take (60 s), which is the longest that the service ever leaves a request waiting.
const REPLY_TIMEOUT: Duration = Duration::from_secs(90);
const NOTICE_AFTER: Duration = Duration::from_secs(5);
/// Sends are written from this many bytes on, without waiting for a flush. It is under half of a window of 64 MADs, so
/// the service works on one part while we work on another.
const BATCH: usize = 6 << 10;
/// Sends are refused while this many bytes wait to be written.
const UNSENT_LIMIT: usize = 2 * protocol::LONGEST_FRAME;

/// A MAD that passed through one of the service's ports.
pub struct Captured {
    pub unix_time: Duration,
    pub outbound: bool,
    pub local_lid: u16,
    pub peer: Address,
    /// How many were dropped before this one because the reader was slow.
    pub missed: u32,
    pub packet: mad::Packet,
}

/// A connection to the service. Once a port is [`open`](Self::open), it is a [`MadPort`].
pub struct Client {
    socket: UnixStream,
    unsent: FrameWriter,
    unread: FrameReader,
    scratch: Scratch,
    /// Deliveries that arrived while we waited for a reply.
    early: VecDeque<Message>,
    /// Once a waker has been asked for.
    bell: Option<Arc<Bell>>,
}

impl Client {
    /// `host` names our node if the service is a simulator.
    pub fn connect(path: &Path, host: &str) -> io::Result<Self> {
        Self::over(UnixStream::connect(path)?, host)
    }

    pub fn over(socket: UnixStream, host: &str) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let (unsent, unread, scratch, early) = Default::default();
        let mut client = Self { socket, unsent, unread, scratch, early, bell: None };
        client.unsent.push(&Hello { host });
        Ok(client)
    }

    /// The service's devices, and whether the host has others that libibumad reaches.
    pub fn devices(&mut self) -> Result<(Vec<DeviceStatus>, bool), PortError> {
        self.call(&Request::Devices, |reply| match reply {
            Reply::Devices { devices, kernel_too } => Some((devices, kernel_too)),
            _ => None,
        })
    }

    /// The devices on which the service opens verbs contexts.
    pub fn verbs_devices(&mut self) -> Result<protocol::VerbsDevices, PortError> {
        self.call(&Request::VerbsDevices, |reply| if let Reply::VerbsDevices(list) = reply { Some(list) } else { None })
    }

    /// Opens the port that the service chooses among those named.
    pub fn open(mut self, device: Option<&str>, port: Option<u8>) -> Result<Self, PortError> {
        let choice = PortChoice { device: device.map(String::from), port };
        self.call(&Request::Open(choice), |reply| matches!(reply, Reply::Port { .. }).then_some(()))?;
        Ok(self)
    }

    /// The cards under our driver.
    pub fn cards(&mut self) -> Result<Vec<protocol::ServedCard>, PortError> {
        self.call(&Request::Cards, |reply| if let Reply::Cards(cards) = reply { Some(cards) } else { None })
    }

    /// Has the service read its config again, and waits until that is applied or refused.
    pub fn reload(&mut self) -> Result<(), PortError> {
        self.call(&Request::Deferred(Deferred::Reload), done)
    }

    pub fn start_capture(&mut self) -> Result<(), PortError> {
        self.call(&Request::Capture, done)
    }

    pub fn next_captured(&mut self, deadline: Time) -> Result<Option<Captured>, PortError> {
        let captured = self.next(deadline, None, |reply| match reply {
            Reply::Captured { unix_ns, outbound, lid, peer, missed, mad } => Ok(Captured {
                unix_time: Duration::from_nanos(unix_ns),
                outbound,
                local_lid: lid,
                peer,
                missed,
                packet: mad::Layout::from_bytes(mad),
            }),
            _ => Err(garbled()),
        })?;
        Ok(captured.map(|(captured, _)| captured))
    }

    /// Sends a request with descriptors, and gives the reply to `expect`, which returns `None` for a wrong one.
    ///
    /// The outer error is the connection's failure. The inner one is the service's refusal, which has an errno.
    pub fn call_with<T>(
        &mut self,
        request: &Request,
        descriptors: Descriptors,
        expect: impl Fn(Reply) -> Option<T>,
    ) -> Result<Result<(T, Descriptors), Refusal>, PortError> {
        self.unsent.push_with(request, descriptors);
        let (deadline, mut notice) = (Time::now() + REPLY_TIMEOUT, Time::now() + NOTICE_AFTER);
        loop {
            let mut early = Message::default();
            let answer = self.next(deadline.min(notice), None, |reply| match reply {
                Reply::Refused(refusal) => Ok(Some(Err(refusal))),
                Reply::Delivery { .. } => deliver(reply, &mut early).map(|()| None),
                _ => expect(reply).map(|answer| Some(Ok(answer))).ok_or_else(garbled),
            })?;
            match answer {
                Some((Some(answer), descriptors)) => return Ok(answer.map(|answer| (answer, descriptors))),
                Some((None, _)) => self.early.push_back(early),
                None if notice == Time::NEVER => return Err(silent()),
                None => {
                    tracing::warn!("the service is busy or stopped; waiting up to {} s", REPLY_TIMEOUT.as_secs());
                    notice = Time::NEVER;
                }
            }
        }
    }

    fn call<T>(&mut self, request: &Request, expect: impl Fn(Reply) -> Option<T>) -> Result<T, PortError> {
        let answer = self.call_with(request, Descriptors::new(), expect)?;
        answer.map(|(answer, _)| answer).map_err(|refusal| PortError::Refused(refusal.reason))
    }

    /// Hands the next frame to `take`. While there is none, it writes what is unsent and waits, unless `bell` rings.
    fn next<T>(
        &mut self,
        mut deadline: Time,
        bell: Option<&Bell>,
        take: impl FnOnce(Reply) -> Result<T, PortError>,
    ) -> Result<Option<(T, Descriptors)>, PortError> {
        loop {
            if let Some(body) = self.unread.peek().map_err(unreadable)? {
                let taken = Reply::read(body).ok_or_else(garbled).and_then(take);
                let descriptors = self.unread.pop();
                return taken.map(|taken| Some((taken, descriptors)));
            }
            if !self.exchange(&mut deadline, bell)? && Time::now() >= deadline {
                return Ok(None);
            }
        }
    }

    /// Writes, waits for the socket, and reads. Returns whether anything was read. A ring ends the deadline.
    fn exchange(&mut self, deadline: &mut Time, bell: Option<&Bell>) -> Result<bool, PortError> {
        // After a failed write the service's reason for closing may still be there to read.
        let all_sent = self.unsent.write_to(&self.socket).unwrap_or(true);
        let events = if all_sent { PollFlags::POLLIN } else { PollFlags::POLLIN | PollFlags::POLLOUT };
        let timeout = (*deadline - Time::now()).as_micros().div_ceil(1000).try_into().unwrap_or(PollTimeout::MAX);
        let socket = self.socket.as_fd();
        let mut watched =
            [PollFd::new(socket, events), PollFd::new(bell.map_or(socket, Bell::as_fd), PollFlags::POLLIN)];
        match poll(&mut watched[..1 + usize::from(bell.is_some())], timeout) {
            Ok(0) | Err(nix::Error::EINTR) => Ok(false),
            // While the socket has something, the bell goes on ringing.
            Ok(_) if watched[0].any() == Some(false) => {
                bell.into_iter().for_each(Bell::reset);
                *deadline = Time::ZERO;
                Ok(false)
            }
            Ok(_) => self.unread.read_from(&self.socket, &mut self.scratch).map_err(lost),
            Err(error) => Err(lost(error.into())),
        }
    }
}

impl MadPort for Client {
    fn register(&mut self, registration: &Registration) -> Result<AgentId, PortError> {
        self.call(&Request::Register(*registration), |reply| match reply {
            Reply::Agent(agent) => Some(AgentId(agent.into())),
            _ => None,
        })
    }

    fn unregister(&mut self, agent: AgentId) -> Result<(), PortError> {
        self.call(&Request::Unregister { agent: slot(agent)? }, done)?;
        self.early.retain(|message| message.agent != agent);
        Ok(())
    }

    fn send(&mut self, agent: AgentId, to: &Address, mad: &[u8], patience: Patience) -> Result<(), PortError> {
        mad::check_length(mad, true)?;
        if self.unsent.backlog() >= UNSENT_LIMIT {
            return Err(PortError::Busy);
        }
        let (timeout_us, retries) = (patience.timeout.as_nanos().div_ceil(1000) as u64, patience.retries);
        self.unsent.push(&Request::Send { agent: slot(agent)?, to: *to, timeout_us, retries, mad });
        if self.unsent.backlog() >= BATCH {
            self.unsent.write_to(&self.socket).map_err(lost)?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), PortError> {
        let deadline = Time::now() + REPLY_TIMEOUT;
        while !self.unsent.write_to(&self.socket).map_err(lost)? {
            if Time::now() >= deadline {
                return Err(silent());
            }
            self.exchange(&mut deadline.min(Time::now() + Duration::from_millis(1)), None)?;
        }
        Ok(())
    }

    fn receive(&mut self, message: &mut Message, deadline: Time) -> Result<bool, PortError> {
        if let Some(early) = self.early.pop_front() {
            *message = early;
            return Ok(true);
        }
        let bell = self.bell.clone();
        Ok(self.next(deadline, bell.as_deref(), |reply| deliver(reply, message))?.is_some())
    }

    fn set_is_sm(&mut self, is_sm: bool) -> Result<(), PortError> {
        self.call(&Request::SetIsSm(is_sm), done)
    }

    fn status(&mut self) -> Result<PortStatus, PortError> {
        self.call(&Request::Status, |reply| if let Reply::Status(port) = reply { Some(port) } else { None })
    }

    fn waker(&mut self) -> Option<Waker> {
        self.bell = self.bell.take().or_else(|| Bell::new().ok().map(Arc::new));
        self.bell.clone().map(Waker::from)
    }
}

/// The configuration space of the service's modelled card.
impl ConfigSpace for Client {
    fn read_config(&mut self, offset: u16, data: &mut [u8]) -> hw::Result<()> {
        let bytes = |reply: Reply| match reply {
            Reply::Word(word) => word.to_le_bytes().get(usize::from(offset % 4)..)?.get(..data.len()).map(Vec::from),
            _ => None,
        };
        let bytes = self.call(&Request::ReadModel { offset: offset & !3 }, bytes).map_err(out_of_reach)?;
        data.copy_from_slice(&bytes);
        Ok(())
    }

    fn write_config(&mut self, offset: u16, data: &[u8]) -> hw::Result<()> {
        let word = u32::from_le_bytes(data.try_into().map_err(out_of_reach)?);
        self.call(&Request::WriteModel { offset, word }, done).map_err(out_of_reach)
    }
}

fn out_of_reach(cause: impl std::error::Error + Send + Sync + 'static) -> hw::Error {
    hw::Error::system("reach the modelled card", io::Error::other(cause))
}

/// It is readable when the service has sent something that has not been read yet.
impl AsFd for Client {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // Last responses should still go out; if the service is gone, they cannot.
        let _ = self.flush();
    }
}

fn deliver(reply: Reply, message: &mut Message) -> Result<(), PortError> {
    match reply {
        Reply::Delivery { agent, timed_out, peer, mad } => {
            (message.agent, message.timed_out, message.peer) = (AgentId(agent.into()), timed_out, peer);
            mad.clone_into(&mut message.bytes);
            Ok(())
        }
        Reply::Refused(refusal) => Err(PortError::Failed(refusal.reason)),
        _ => Err(garbled()),
    }
}

fn slot(agent: AgentId) -> Result<u8, PortError> {
    agent.0.try_into().map_err(|_| PortError::Refused(format!("agent {} is not registered on this port", agent.0)))
}

fn done(reply: Reply) -> Option<()> {
    (reply == Reply::Done).then_some(())
}

fn lost(error: io::Error) -> PortError {
    PortError::Failed(format!("the connection to the service ended ({error}); see its log"))
}

fn silent() -> PortError {
    PortError::Failed(format!("the service did not answer in {} s; see its log", REPLY_TIMEOUT.as_secs()))
}

fn unreadable(error: FrameError) -> PortError {
    if error == FrameError::OtherVersion { PortError::Failed(error.to_string()) } else { garbled() }
}

fn garbled() -> PortError {
    PortError::Failed("the socket's answer is not in qpzero's protocol; check which program serves it".into())
}
