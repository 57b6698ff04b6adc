//! The port that an argument names.

use fabric::query::{Session, Target};
use mad::number::stock;

use crate::output::{OrFail, Outcome};

/// How an address is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Lid,
    Path,
    /// A port GUID, to be looked up at this LID or else at the port's SM.
    Guid {
        sa_lid: Option<u16>,
    },
}

pub fn unicast_lid(text: &str) -> Result<u16, String> {
    let lid = u16::try_from(stock::leading(text)).ok().filter(|lid| mad::lid::is_unicast(*lid));
    lid.ok_or_else(|| format!("{text:?} is not a LID from 1 to 49151"))
}

impl Form {
    /// [`find`](Self::find), failing in stock's words.
    pub fn resolve(self, session: &mut Session, text: &str) -> Outcome<Target> {
        self.find(session, text).or_fail(format_args!("can't resolve destination port {text}"))
    }

    /// The port that `text` names.
    pub fn find(self, session: &mut Session, text: &str) -> Result<Target, String> {
        match (self, stock::leading(text)) {
            (Self::Lid, _) => unicast_lid(text).map(Target::at),
            (Self::Path, _) => Target::directed(text),
            (Self::Guid { .. }, 0) => Err(format!("{text:?} is not a GUID such as 0x0002c903007b78b0")),
            (Self::Guid { sa_lid }, guid) => session.find_guid(sa_lid, guid),
        }
    }
}
