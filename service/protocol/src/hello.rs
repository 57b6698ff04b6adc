//! The first frame of a connection, and its refusal. Every version must recognise these two, so their bytes never change.

use crate::frame::{OTHER_VERSION_MARK, OTHER_VERSION_TEXT, ToFrame, write_frame};

/// Raise it with every change to a message's coding.
pub const VERSION: u32 = 4;

/// No descriptors, and our name. Version 1 accepts any hello that starts with the byte 1, so this one must not.
const MAGIC: &[u8] = b"\0qpzero";

/// A client's first frame. It gets no reply, unless [`OtherVersion`].
#[derive(Debug, PartialEq, Eq)]
pub struct Hello<'a> {
    /// The client's node in a simulator; empty means the first.
    pub host: &'a str,
}

impl<'a> Hello<'a> {
    /// `None` unless the body is a hello of this version.
    pub fn read(body: &'a [u8]) -> Option<Self> {
        let host = body.strip_prefix(MAGIC)?.strip_prefix(&VERSION.to_le_bytes())?;
        Some(Self { host: str::from_utf8(host).ok()? })
    }
}

impl ToFrame for Hello<'_> {
    fn write(&self, out: &mut Vec<u8>) {
        write_frame(out, |out| out.extend([MAGIC, &VERSION.to_le_bytes(), self.host.as_bytes()].into_iter().flatten()));
    }
}

/// The service's answer to any other first frame. It has the form of version 1's refusal: a mark, a length and a text.
pub struct OtherVersion;

impl ToFrame for OtherVersion {
    fn write(&self, out: &mut Vec<u8>) {
        write_frame(out, |out| {
            out.push(OTHER_VERSION_MARK);
            out.extend_from_slice(&(OTHER_VERSION_TEXT.len() as u32).to_le_bytes());
            out.extend_from_slice(OTHER_VERSION_TEXT.as_bytes());
        });
    }
}
