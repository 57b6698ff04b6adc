//! Reading a file or a pipe, within a limit that suits its kind.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use super::{decode, lines};

const MIB: u64 = 1 << 20;

/// A kind of text file.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    name: &'static str,
    pub most_bytes: u64,
    /// Whether it may be a terminal's log, which can hold zero bytes.
    may_be_a_log: bool,
    /// A word that must occur in the first MiB, so that a wrong file is refused before gigabytes of it are read.
    heading: Option<&'static str>,
}

/// Keys and values. NVIDIA's `opensm.conf`, with all its comments, has some 50 KiB.
pub const SETTINGS: Kind = Kind { name: "a file of settings", most_bytes: MIB, may_be_a_log: false, heading: None };
/// Policies, GUID lists, name maps and scripts: some 340 bytes for each LID of a subnet.
pub const LIST: Kind = Kind { name: "a policy, list or script", most_bytes: 16 * MIB, ..SETTINGS };
/// Some 130 bytes for each of the most ports that a fabric may have.
pub const TOPOLOGY: Kind = Kind { name: "a topology", most_bytes: 256 * MIB, may_be_a_log: true, heading: None };
/// Forwarding tables, which take a line for each LID on each switch.
pub const TABLES: Kind =
    Kind { name: "a dump of tables", most_bytes: 4096 * MIB, may_be_a_log: true, heading: Some("lid") };

/// Reads and [`decode`]s a file. The no-break spaces of text that was copied from a web page become plain ones.
pub fn read(path: impl AsRef<Path>, kind: Kind) -> io::Result<String> {
    Ok(decode(&read_bytes(path.as_ref(), kind)?).replace('\u{a0}', " "))
}

/// Reads a file as it is, unless it is too large or plainly no text.
pub fn read_bytes(path: &Path, kind: Kind) -> io::Result<Vec<u8>> {
    let too_large = || {
        let cause = format!("it is larger than {} MiB, the limit for {}", kind.most_bytes / MIB, kind.name);
        io::Error::new(ErrorKind::FileTooLarge, cause)
    };
    let invalid = |cause: String| io::Error::new(ErrorKind::InvalidData, cause);
    let mut file = File::open(path)?;
    if file.metadata()?.len() > kind.most_bytes {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    file.by_ref().take(MIB).read_to_end(&mut bytes)?;
    check_start(&bytes, kind).map_err(invalid)?;
    if bytes.len() as u64 == MIB {
        file.by_ref().take(kind.most_bytes - MIB).read_to_end(&mut bytes)?;
        if file.read(&mut [0])? != 0 {
            return Err(too_large());
        }
    }
    // A loss of power can leave zeros in place of lines. After a `#` they would pass for part of the comment.
    if !kind.may_be_a_log
        && let Some((before, _)) = decode(&bytes).split_once('\0')
    {
        return Err(invalid(format!("line {} has zero bytes; the file is damaged", lines(before).count())));
    }
    Ok(bytes)
}

fn check_start(bytes: &[u8], kind: Kind) -> Result<(), String> {
    let start = decode(bytes);
    if bytes.starts_with(b"\x1f\x8b") {
        return Err("it is compressed; unpack it with gunzip".into());
    }
    if start.chars().take(16).any(|c| c == '\0') {
        return Err("it is not a text file, or is UTF-16 without a byte-order mark; save it as UTF-8".into());
    }
    match kind.heading {
        Some(word) if bytes.len() as u64 == MIB && !start.to_ascii_lowercase().contains(word) => {
            Err(format!("no heading comes within the first MiB, the limit for {}", kind.name))
        }
        _ => Ok(()),
    }
}
