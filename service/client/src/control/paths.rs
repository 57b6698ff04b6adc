//! Where the control socket is. Both sides work it out from their environment, by the same rules.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};

use crate::folders::{private_folder, user_folder};

const EXTENSION: &str = "ctl";

pub struct ControlPaths {
    /// From `QPZERO_CONTROL`. No other path counts then.
    pub named: Option<PathBuf>,
    /// The defaults, best first. There is always one.
    pub defaults: Vec<PathBuf>,
    /// Nothing in the environment points to a particular manager, so a simulation's will do.
    pub may_search: bool,
    pub user_folder: PathBuf,
}

impl ControlPaths {
    /// `socket` is the service's or simulator's, if one is named.
    pub fn new(socket: Option<&Path>) -> Self {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        Self::of(variable("QPZERO_CONTROL"), variable("OSM_CACHE_DIR").as_deref(), socket)
    }

    /// Whoever names a cache or a socket of their own never reaches the system's manager.
    fn of(named: Option<PathBuf>, cache: Option<&Path>, socket: Option<&Path>) -> Self {
        let system = Path::new(crate::SYSTEM_SOCKET);
        let beside_state = cache.map(|cache| cache.join("qpzero").with_extension(EXTENSION));
        let beside_socket = socket.filter(|it| *it != system).map(|socket| socket.with_added_extension(EXTENSION));
        let own = beside_state.into_iter().chain(beside_socket);
        let mut defaults: Vec<_> = own.map(|path| std::path::absolute(&path).unwrap_or(path)).collect();
        let may_search = defaults.is_empty();
        defaults.extend(may_search.then(|| system.with_file_name("control")));
        Self { named, defaults, may_search, user_folder: user_folder() }
    }

    /// What replaces a default path that is too long for a socket, or that this user may not write.
    pub fn fallback(&self, path: &Path) -> io::Result<PathBuf> {
        let mut hasher = DefaultHasher::new();
        path.hash(&mut hasher);
        Ok(private_folder(&self.user_folder)?.join(format!("{:016x}.{EXTENSION}", hasher.finish())))
    }

    /// The control sockets beside those of this user's simulations that chose their own socket.
    pub fn of_simulations(&self) -> Vec<PathBuf> {
        let entries = private_folder(&self.user_folder).and_then(std::fs::read_dir).into_iter().flatten().flatten();
        let suffix = format!(".sock.{EXTENSION}");
        entries.map(|entry| entry.path()).filter(|path| path.to_string_lossy().ends_with(&suffix)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_environment_without_paths_of_its_own_leads_to_the_run_folder() {
        let defaults = |cache: Option<&str>, socket: Option<&str>| {
            let paths = ControlPaths::of(None, cache.map(Path::new), socket.map(Path::new));
            paths.defaults.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(" ")
        };
        assert!(defaults(None, None).ends_with("/run/qpzero/control"));
        assert_eq!(defaults(None, Some(crate::SYSTEM_SOCKET)), defaults(None, None));
        assert_eq!(defaults(Some("/state"), None), "/state/qpzero.ctl");
        assert_eq!(defaults(None, Some("/lab/sim.sock")), "/lab/sim.sock.ctl");
        assert_eq!(defaults(Some("/state"), Some("/lab/s")), "/state/qpzero.ctl /lab/s.ctl");
    }
}
