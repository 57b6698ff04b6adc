//! Carrying frames between an Ethernet port under our driver and a network interface of the host.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use hw::tap::Tap;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use verbs::{
    self, Buffer, CompletionQueue, Device, ErrorKind, Kind, QueuePair, QueuePairOptions, Status, Transport, Work,
};

/// Frames in each direction.
const DEPTH: u32 = 256;
/// More than the longest frame that the port takes.
const FRAME_ROOM: usize = 2048;
const LINK_INTERVAL: Duration = Duration::from_secs(1);

/// Why a port has no interface, or stopped carrying its frames.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot create the interface {name}: {cause}; that needs root and the kernel's tun module")]
    Create { name: String, cause: io::Error },
    #[error("{0}")]
    Completion(Status),
    #[error(transparent)]
    Verbs(#[from] verbs::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The interfaces of one card, named like `mlx4_0p2`. They outlast a reload of the card, and so do their addresses.
#[derive(Default)]
pub struct Interfaces {
    bridges: Vec<Bridge>,
    taps: Vec<(u8, Arc<Tap>)>,
}

impl Interfaces {
    /// Gives each Ethernet port of a loaded card its interface, and removes those of other ports.
    pub fn attach(&mut self, device: &Device) -> Result<(), Error> {
        self.detach();
        let former = std::mem::take(&mut self.taps);
        for number in 1..=device.port_count() {
            let Some(mac) = device.port(number)?.mac else { continue };
            let name = format!("{}p{number}", device.name());
            let tap = match former.iter().find(|(port, _)| *port == number) {
                Some((_, tap)) => tap.clone(),
                None => Tap::create(&name, mac).map_err(|cause| Error::Create { name, cause })?.into(),
            };
            self.taps.push((number, tap.clone()));
            self.bridges.push(Bridge::start(device.clone(), number, tap)?);
        }
        Ok(())
    }

    /// Lets go of the card, as must be done before it is unloaded. The interfaces stay, without link.
    pub fn detach(&mut self) {
        self.bridges.clear();
    }
}

/// The thread of one port. Dropping this ends it.
struct Bridge(Option<(UnixStream, JoinHandle<()>)>);

impl Bridge {
    fn start(device: Device, port: u8, tap: Arc<Tap>) -> Result<Self, Error> {
        let (ours, stop) = UnixStream::pair()?;
        let mut queues = Queues::new(&device, port)?;
        let thread = std::thread::Builder::new().name(tap.name().into()).spawn(move || {
            // A failed queue pair is replaced. A failed card is its owner's to reload.
            while let Err(error) = queues.carry(&device, port, &tap, &stop) {
                tracing::warn!("{}: {error}", tap.name());
                drop(queues);
                let goes_on = matches!(error, Error::Completion(_)) && wait(&stop, []).is_ok_and(|stopped| !stopped);
                match goes_on.then(|| Queues::new(&device, port)) {
                    Some(Ok(fresh)) => queues = fresh,
                    _ => break,
                }
            }
            let _ = tap.set_carrier(false);
        })?;
        Ok(Self(Some((ours, thread))))
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Sleeps until a descriptor is readable or the link is due to be looked at. Returns whether to stop.
fn wait<'a>(stop: &'a UnixStream, others: impl IntoIterator<Item = std::os::fd::BorrowedFd<'a>>) -> io::Result<bool> {
    let descriptors = std::iter::once(stop.as_fd()).chain(others);
    let mut waiting: Vec<_> = descriptors.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN)).collect();
    match poll(&mut waiting, LINK_INTERVAL.as_millis() as u16) {
        Ok(_) | Err(Errno::EINTR) => Ok(waiting[0].any().unwrap_or(true)),
        Err(error) => Err(error.into()),
    }
}

struct Queues {
    pair: QueuePair,
    completions: CompletionQueue,
    /// For sending.
    free: Vec<Buffer>,
}

impl Queues {
    fn new(device: &Device, port: u8) -> verbs::Result<Self> {
        let (domain, completions) = (device.protection_domain()?, device.completion_queue(2 * DEPTH)?);
        let mut options = QueuePairOptions::new(Transport::RawEthernet, port);
        (options.send_depth, options.receive_depth) = (DEPTH, DEPTH);
        let mut pair = domain.queue_pair(&options, &completions, &completions)?;
        let mut memory = domain.buffer(2 * DEPTH as usize * FRAME_ROOM)?;
        let mut frames = (0..2 * DEPTH as usize).rev().map(|index| memory.split_off(index * FRAME_ROOM));
        pair.receives().post_all(frames.by_ref().take(DEPTH as usize).map(|frame| (frame, 0)))?;
        Ok(Self { pair, completions, free: frames.collect() })
    }

    /// Returns when told to stop.
    fn carry(&mut self, device: &Device, port: u8, tap: &Tap, stop: &UnixStream) -> Result<(), Error> {
        let mut link_due = Instant::now();
        loop {
            if Instant::now() >= link_due {
                tap.set_carrier(device.port(port)?.is_active)?;
                link_due = Instant::now() + LINK_INTERVAL;
            }
            // Whatever completes after this makes the descriptor readable, so that the wait returns at once.
            self.completions.arm()?;
            self.deliver(tap)?;
            self.transmit(tap)?;
            let room = (!self.free.is_empty()).then(|| tap.as_fd());
            if wait(stop, room.into_iter().chain([self.completions.as_fd()]))? {
                return Ok(());
            }
        }
    }

    /// Takes everything that was outstanding when the queue was armed, and no more, so that a flood cannot starve
    /// the other direction.
    fn deliver(&mut self, tap: &Tap) -> Result<(), Error> {
        for _ in 0..2 * DEPTH {
            let Some(mut completion) = self.completions.poll()? else { break };
            if completion.status != Status::Success {
                return Err(Error::Completion(completion.status));
            }
            let Some(frame) = completion.buffers.pop() else { continue };
            if completion.kind == Kind::Receive {
                tap.write(&frame[..completion.length]);
                self.pair.receives().post(frame, 0).map_err(verbs::Error::from)?;
            } else {
                self.free.push(frame);
            }
        }
        Ok(())
    }

    fn transmit(&mut self, tap: &Tap) -> Result<(), Error> {
        for _ in 0..DEPTH {
            let Some(mut frame) = self.free.pop() else { break };
            frame.set_len(FRAME_ROOM);
            let Some(length) = tap.read(&mut frame)? else {
                self.free.push(frame);
                break;
            };
            frame.set_len(length);
            match self.pair.sends().post(Work::send(frame)) {
                Ok(()) => {}
                // Too long for the port: the interface's MTU has been raised.
                Err(mut rejected) if rejected.error.kind() == ErrorKind::Refused => {
                    self.free.extend(rejected.buffers.pop())
                }
                Err(rejected) => return Err(rejected.error.into()),
            }
        }
        Ok(())
    }
}
