//! Frames, and the coding of the messages in them.

use std::os::fd::OwnedFd;
use std::{fmt, io};

use arrayvec::ArrayVec;
use serde::{Deserialize, Serialize};

/// The longest RMPP message.
pub const LONGEST_MESSAGE: usize = 64 << 20;
/// The longest frame's body: such a message and its envelope.
pub const LONGEST_FRAME: usize = LONGEST_MESSAGE + 1024;
/// Passed with one frame.
pub const MOST_DESCRIPTORS: usize = 8;
/// The size of the length that starts a frame.
pub(crate) const PREFIX: usize = 4;
/// The first byte of the body of [`OtherVersion`](crate::OtherVersion), in place of a count of descriptors.
pub(crate) const OTHER_VERSION_MARK: u8 = 129;
pub(crate) const OTHER_VERSION_TEXT: &str = "this program and the service are different versions of qpzero; \
     restart the service, and any program that was started before the upgrade";

/// The descriptors of one frame.
pub type Descriptors = ArrayVec<OwnedFd, MOST_DESCRIPTORS>;

/// Something that can be sent.
pub trait ToFrame {
    /// Appends it as a frame without descriptors.
    fn write(&self, out: &mut Vec<u8>);
}

/// Any message, for [`decode`] to read.
pub struct Coded<T>(pub T);

impl<T: Serialize> ToFrame for Coded<T> {
    fn write(&self, out: &mut Vec<u8>) {
        encode(&self.0, out);
    }
}

/// Why a stream cannot be read any further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameError {
    TooLong,
    /// More came than frames may have or than this process may open; or fewer than a frame says.
    Descriptors,
    /// The service has refused our [`Hello`](crate::Hello).
    OtherVersion,
}

impl fmt::Display for FrameError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::TooLong => write!(f, "a frame may have {LONGEST_FRAME} bytes at most"),
            Self::Descriptors => write!(
                f,
                "a frame must come with the descriptors that it counts, {MOST_DESCRIPTORS} at most, \
                 and the limit on open files must leave room for them"
            ),
            Self::OtherVersion => f.write_str(OTHER_VERSION_TEXT),
        }
    }
}

impl std::error::Error for FrameError {}

impl From<FrameError> for io::Error {
    fn from(error: FrameError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

/// The body of the first frame in `stream`, if it is all there. The frame is four bytes longer.
pub fn first_frame(stream: &[u8]) -> Result<Option<&[u8]>, FrameError> {
    let Some((prefix, rest)) = stream.split_first_chunk() else { return Ok(None) };
    Ok(rest.get(..body_length(*prefix)?))
}

pub(crate) fn body_length(prefix: [u8; PREFIX]) -> Result<usize, FrameError> {
    Some(u32::from_le_bytes(prefix) as usize).filter(|length| *length <= LONGEST_FRAME).ok_or(FrameError::TooLong)
}

/// How many descriptors belong to a frame, of the `arrived` that no earlier frame has taken.
pub(crate) fn descriptor_count(body: &[u8], arrived: usize) -> Result<usize, FrameError> {
    match body.first().copied().unwrap_or(0) {
        OTHER_VERSION_MARK => Err(FrameError::OtherVersion),
        count if usize::from(count) <= arrived.min(MOST_DESCRIPTORS) => Ok(count.into()),
        _ => Err(FrameError::Descriptors),
    }
}

/// Appends a frame with the body that `body` appends.
pub(crate) fn write_frame(out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; PREFIX]);
    body(out);
    let length = (out.len() - start - PREFIX) as u32;
    out[start..start + PREFIX].copy_from_slice(&length.to_le_bytes());
}

pub(crate) fn encode(message: &impl Serialize, out: &mut Vec<u8>) {
    write_frame(out, |out| {
        out.push(0);
        let coded = postcard::serialize_with_flavor(message, Append(out));
        coded.expect("appending cannot fail, and every list in a message has a known length");
    });
}

/// `None` unless the body is exactly one such message.
pub fn decode<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Option<T> {
    let (message, rest) = postcard::take_from_bytes(body.get(1..)?).ok()?;
    rest.is_empty().then_some(message)
}

/// Has postcard write straight into the queue of a connection.
struct Append<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}
