//! The framing of a command and of its response (Linux core/uverbs_main.c `ib_uverbs_write`, `verify_hdr`).

use nix::errno::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::abi::*;
use crate::error::{Result, refuse, require};

/// The headers count a command's two parts in 16 bits each, in words of eight bytes at most.
pub const LONGEST_COMMAND: usize = 24 + 2 * 8 * u16::MAX as usize;

/// The least sizes of the common parts of a request and its response. The provider's parts follow those.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub request: usize,
    pub response: usize,
}

pub(crate) struct Command<'a> {
    common: &'a [u8],
    provider: &'a [u8],
    pub response_address: u64,
    /// Zeroed, and as long as the program's.
    pub response: Vec<u8>,
    common_response: usize,
}

/// Programs that were built with older or newer headers have shorter or longer structures.
pub(crate) fn fitted<T: FromBytes + IntoBytes>(bytes: &[u8]) -> T {
    let mut value = T::new_zeroed();
    copy_prefix(value.as_mut_bytes(), bytes);
    value
}

pub(crate) fn copy_prefix(to: &mut [u8], from: &[u8]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = *from);
}

/// The number of a command, with its flag.
pub(crate) fn number(bytes: &[u8]) -> Result<u32> {
    require(bytes.len() >= size_of::<ib_uverbs_cmd_hdr>(), "a command starts with a header")?;
    let number = fitted::<ib_uverbs_cmd_hdr>(bytes).command;
    require(number & !IB_USER_VERBS_CMD_FLAG_EXTENDED <= 0xff, "a command has unknown flags")?;
    Ok(number)
}

impl<'a> Command<'a> {
    pub fn parse(bytes: &'a [u8], least: Sizes) -> Result<Self> {
        const WRONG_LENGTH: &str = "a command is not as long as its header says";
        let (header, body) = (fitted::<ib_uverbs_cmd_hdr>(bytes), &bytes[size_of::<ib_uverbs_cmd_hdr>()..]);
        let [in_words, out_words] = [header.in_words, header.out_words].map(usize::from);
        let too_short = || refuse(Errno::ENOSPC, "a command or the room for its response is too short");
        if header.command & IB_USER_VERBS_CMD_FLAG_EXTENDED == 0 {
            require(4 * in_words == bytes.len(), WRONG_LENGTH)?;
            let Some((common, provider)) =
                body.split_at_checked(least.request).filter(|_| 4 * out_words >= least.response)
            else {
                return too_short();
            };
            let response = vec![0; if least.response == 0 { 0 } else { 4 * out_words }];
            return Ok(Self {
                common,
                provider,
                response_address: fitted(common),
                response,
                common_response: least.response,
            });
        }
        let Ok((more, body)) = ib_uverbs_ex_cmd_hdr::read_from_prefix(body) else {
            return refuse(Errno::EINVAL, WRONG_LENGTH);
        };
        require(8 * (in_words + usize::from(more.provider_in_words)) == body.len(), WRONG_LENGTH)?;
        if 8 * in_words < least.request {
            return too_short();
        }
        let room = 8 * (out_words + usize::from(more.provider_out_words));
        require(more.cmd_hdr_reserved == 0 && (more.response == 0) == (room == 0), "a command's header is malformed")?;
        if 8 * out_words < least.response {
            return too_short();
        }
        let (common, provider) = body.split_at(8 * in_words);
        Ok(Self {
            common,
            provider,
            response_address: more.response,
            response: vec![0; room],
            common_response: 8 * out_words,
        })
    }

    pub fn skip_response_address(&mut self) {
        self.common = self.common.get(size_of::<u64>()..).unwrap_or_default();
    }

    pub fn request<T: FromBytes + IntoBytes>(&self) -> T {
        fitted(self.common)
    }

    /// Fails if a newer program has set a field that we do not know.
    pub fn extensible_request<T: FromBytes + IntoBytes>(&self) -> Result<T> {
        let is_known = self.common.iter().skip(size_of::<T>()).all(|byte| *byte == 0);
        crate::error::supported(is_known, "a command has fields that are unknown here").map(|()| self.request())
    }

    pub fn providers<T: FromBytes + IntoBytes>(&self) -> T {
        fitted(self.provider)
    }

    /// What an extended response of this type says of its own length.
    pub fn response_length<T>(&self) -> u32 {
        self.common_response.min(size_of::<T>()) as u32
    }

    pub fn respond(&mut self, common: impl IntoBytes + Immutable) {
        copy_prefix(&mut self.response[..self.common_response], common.as_bytes());
    }

    pub fn respond_to_provider(&mut self, part: impl IntoBytes + Immutable) {
        copy_prefix(&mut self.response[self.common_response..], part.as_bytes());
    }
}
