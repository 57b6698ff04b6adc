//! Topology files: the output of `ibnetdiscover` and `iblinkinfo`, `.lst` files, and ibsim's hand-written dialect.

mod cursor;
mod link_info;
mod port_list;
mod rate;
mod records;
mod subnet_list;
mod wiring;
mod write;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::{NodeId, SpecError, Topology, generate, text};
pub use rate::parse_rate;
pub use write::write;

/// A topology, with what its reader has to tell the user.
#[derive(Clone, Debug, Default)]
pub struct Loaded {
    pub topology: Topology,
    /// Each begins with `file:line:` and is safe to print.
    pub warnings: Vec<String>,
    /// The simulator console commands of the file's `do` lines.
    pub commands: Vec<String>,
    /// The node of the master subnet manager, if the file says.
    pub manager: Option<NodeId>,
}

/// Why a topology could not be loaded.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read {file}: {cause}")]
    Unreadable { file: String, cause: std::io::Error },
    #[error("{file}:{line}: {cause}")]
    Invalid { file: String, line: usize, cause: String },
    #[error(transparent)]
    Spec(#[from] SpecError),
}

/// Loads a topology file, or generates a fabric if `source` is no file but a spec such as `fat-tree:8,3`.
pub fn load(source: impl AsRef<Path>) -> Result<Loaded, LoadError> {
    let path = source.as_ref();
    let name = path.to_string_lossy();
    let may_be_misspelt_spec = name.contains(':') && !name.contains(['/', '.']) && !path.exists();
    if may_be_misspelt_spec || generate::is_spec(&name) && !path.is_file() {
        return Ok(Loaded { topology: generate(&name)?, ..Loaded::default() });
    }
    let content = text::read(path, text::TOPOLOGY)
        .map_err(|cause| LoadError::Unreadable { file: text::printable(&name).into(), cause })?;
    parse(&name, &content)
}

/// Reads the text of a topology file. `file` names it in messages and anchors its `include` lines.
pub fn parse(file: &str, content: &str) -> Result<Loaded, LoadError> {
    let file: Arc<str> = file.into();
    let mut reader = records::Reader::default();
    reader.read(&file, content, 0)?;
    let mut draft = reader.finish();
    for read in [port_list::read, link_info::read, subnet_list::read] {
        if draft.topology.is_empty() {
            draft = read(&file, content)?;
        }
    }
    if draft.topology.is_empty() {
        return Err(Location { file, line: 1 }.error(
            "no nodes found; expected the output of ibnetdiscover or iblinkinfo, a .lst file, \
             or records such as: Switch 8 \"name\"",
        ));
    }
    draft.wire()
}

/// A line of a file.
#[derive(Clone, Debug)]
struct Location {
    file: Arc<str>,
    line: usize,
}

impl Location {
    fn error(&self, cause: impl AsRef<str>) -> LoadError {
        LoadError::Invalid {
            file: text::printable(&self.file).into(),
            line: self.line,
            cause: text::printable(cause.as_ref()).into(),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", text::printable(&self.file), self.line)
    }
}
