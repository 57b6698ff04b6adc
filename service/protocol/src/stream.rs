//! Frames and their descriptors, to and from a socket.
//!
//! Descriptors are sent with the first byte of their frame, so they have arrived by the time that the frame is whole.
//! Every descriptor is owned from the moment that it arrives, and is closed on exec.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use arrayvec::ArrayVec;
use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};

use crate::frame::{
    Descriptors, FrameError, MOST_DESCRIPTORS, PREFIX, ToFrame, body_length, descriptor_count, first_frame,
};

const CHUNK: usize = 64 << 10;
/// A queue that one long message has stretched beyond this gives its memory back.
const KEPT_CAPACITY: usize = 1 << 20;
const CONTROL_SIZE: usize = rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS));
/// Those of an unfinished frame, and those of the next, whose first byte may come in the read that finishes it.
const MOST_WAITING: usize = 2 * MOST_DESCRIPTORS;

/// Bytes that are added at the back and used up from the front.
#[derive(Default)]
struct ByteQueue {
    bytes: Vec<u8>,
    start: usize,
}

impl ByteQueue {
    #[inline]
    fn pending(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    /// The rest is moved to the front only once it is shorter than what was used, so moving costs little per byte.
    #[inline]
    fn consume(&mut self, length: usize) {
        self.start += length;
        if self.start >= self.bytes.len() - self.start && (self.start == self.bytes.len() || self.start >= CHUNK) {
            self.bytes.drain(..self.start);
            self.start = 0;
            self.bytes.shrink_to(KEPT_CAPACITY.max(2 * self.bytes.len()));
        }
    }
}

/// Room for one read. The readers of one thread can share it.
pub struct Scratch(Box<[u8]>);

impl Default for Scratch {
    fn default() -> Self {
        Self(vec![0; CHUNK].into())
    }
}

/// What has been read from a non-blocking socket, and not yet used.
#[derive(Default)]
pub struct FrameReader {
    queue: ByteQueue,
    descriptors: Vec<OwnedFd>,
}

impl FrameReader {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.pending().is_empty()
    }

    pub fn descriptors_held(&self) -> usize {
        self.descriptors.len()
    }

    /// Reads once. Returns whether there may be more. The end of the stream is an error, and a [`FrameError`] has the
    /// kind `InvalidData`.
    pub fn read_from(&mut self, socket: impl AsFd, scratch: &mut Scratch) -> io::Result<bool> {
        match receive(socket.as_fd(), &mut scratch.0, &mut self.descriptors) {
            Ok(length) => {
                self.queue.bytes.extend_from_slice(&scratch.0[..length]);
                Ok(true)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// The body of the first frame, if it is whole.
    #[inline]
    pub fn peek(&self) -> Result<Option<&[u8]>, FrameError> {
        let Some(body) = first_frame(self.queue.pending())? else { return Ok(None) };
        descriptor_count(body, self.descriptors.len()).map(|_| Some(body))
    }

    /// Removes the frame that [`peek`](Self::peek) gave, and returns its descriptors.
    #[inline]
    pub fn pop(&mut self) -> Descriptors {
        let Ok(Some(body)) = first_frame(self.queue.pending()) else { return Descriptors::new() };
        let (length, count) = (PREFIX + body.len(), descriptor_count(body, self.descriptors.len()));
        self.queue.consume(length);
        if self.descriptors.is_empty() {
            return Descriptors::new();
        }
        let taken = self.descriptors.drain(..count.unwrap_or(0)).collect();
        if self.is_empty() {
            // No frame is left that these could belong to.
            self.descriptors.clear();
        }
        taken
    }
}

/// Reads one frame from a blocking socket and no byte more, so that the socket stays readable while others wait.
/// Returns its body and its descriptors.
pub fn read_one_frame(socket: impl AsFd) -> io::Result<(Vec<u8>, Descriptors)> {
    let mut descriptors = Vec::new();
    let mut fill = |mut room: &mut [u8]| {
        while !room.is_empty() {
            let length = receive(socket.as_fd(), room, &mut descriptors)?;
            room = &mut room[length..];
        }
        io::Result::Ok(())
    };
    let mut prefix = [0; PREFIX];
    fill(&mut prefix)?;
    let mut body = vec![0; body_length(prefix)?];
    fill(&mut body)?;
    let count = descriptor_count(&body, descriptors.len())?;
    Ok((body, descriptors.into_iter().take(count).collect()))
}

/// Reads at least one byte, and adds the descriptors that come with it.
fn receive(socket: BorrowedFd, room: &mut [u8], descriptors: &mut Vec<OwnedFd>) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); CONTROL_SIZE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let read = || net::recvmsg(socket, &mut [IoSliceMut::new(room)], &mut control, RecvFlags::CMSG_CLOEXEC);
    let received = rustix::io::retry_on_intr(read)?;
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(arrived) = message {
            descriptors.extend(arrived);
        }
    }
    if received.flags.contains(ReturnFlags::CTRUNC) || descriptors.len() > MOST_WAITING {
        descriptors.clear();
        return Err(FrameError::Descriptors.into());
    }
    if received.bytes == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(received.bytes) }
}

/// Frames that wait to be written.
#[derive(Default)]
pub struct FrameWriter {
    queue: ByteQueue,
    /// Each with its frame's offset in the stream.
    descriptors: VecDeque<(u64, Descriptors)>,
    written: u64,
}

impl FrameWriter {
    /// How many bytes wait.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.queue.pending().len()
    }

    #[inline]
    pub fn descriptors_held(&self) -> usize {
        self.descriptors.iter().map(|(_, descriptors)| descriptors.len()).sum()
    }

    pub fn push(&mut self, message: &impl ToFrame) {
        message.write(&mut self.queue.bytes);
    }

    /// Our copies of the descriptors are closed once they are sent.
    pub fn push_with(&mut self, message: &impl ToFrame, descriptors: Descriptors) {
        let (index, offset) = (self.queue.bytes.len(), self.written + self.backlog() as u64);
        self.push(message);
        if !descriptors.is_empty() {
            self.queue.bytes[index + PREFIX] = descriptors.len() as u8;
            self.descriptors.push_back((offset, descriptors));
        }
    }

    /// Writes what the socket takes. Returns whether that was all.
    pub fn write_to(&mut self, socket: impl AsFd) -> io::Result<bool> {
        while self.backlog() > 0 {
            let due = self.descriptors.front().filter(|(offset, _)| *offset == self.written).map(|(_, due)| due);
            // A write stops before the next frame that has descriptors, since they must go with its first byte.
            let next = self.descriptors.get(due.is_some().into());
            let bytes = &self.queue.pending()[..next.map_or(self.backlog(), |(at, _)| (at - self.written) as usize)];
            match send(socket.as_fd(), bytes, due) {
                Ok(length) => {
                    self.descriptors.pop_front_if(|(offset, _)| *offset == self.written);
                    self.written += length as u64;
                    self.queue.consume(length);
                }
                Err(Errno::AGAIN) => return Ok(false),
                Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(true)
    }
}

fn send(socket: BorrowedFd, bytes: &[u8], descriptors: Option<&Descriptors>) -> rustix::io::Result<usize> {
    let Some(descriptors) = descriptors else { return net::send(socket, bytes, SendFlags::NOSIGNAL) };
    let borrowed: ArrayVec<_, MOST_DESCRIPTORS> = descriptors.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); CONTROL_SIZE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    // The space is for as many as a frame can have.
    control.push(SendAncillaryMessage::ScmRights(&borrowed));
    net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)
}
