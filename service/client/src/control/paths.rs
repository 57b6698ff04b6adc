//! Where the control socket is. Both sides work it out from their environment, by the same rules.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};

use daemon::service::{private_folder, user_folder};

const EXTENSION: &str = "ctl";

pub struct Places {
    /// From `QPZERO_CONTROL`. No other place counts then.
    pub named: Option<PathBuf>,
    /// The defaults, best first. There is always one.
    pub usual: Vec<PathBuf>,
    /// Nothing in the environment points to a particular manager.
    pub is_open: bool,
    pub user_folder: PathBuf,
}

impl Places {
    /// `socket` is the service's or simulator's, if one is named.
    pub fn new(socket: Option<&Path>) -> Self {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        Self::of(variable("QPZERO_CONTROL"), variable("OSM_CACHE_DIR").as_deref(), socket)
    }

    /// Whoever names a cache or a socket of their own never reaches the system's manager.
    fn of(named: Option<PathBuf>, cache: Option<&Path>, socket: Option<&Path>) -> Self {
        let system = Path::new(client::SYSTEM_SOCKET);
        let beside_state = cache.map(|cache| cache.join("qpzero").with_extension(EXTENSION));
        let beside_socket = socket.filter(|it| *it != system).map(|socket| socket.with_added_extension(EXTENSION));
        let own = beside_state.into_iter().chain(beside_socket);
        let mut usual: Vec<_> = own.map(|path| std::path::absolute(&path).unwrap_or(path)).collect();
        let is_open = usual.is_empty();
        usual.extend(is_open.then(|| system.with_file_name("control")));
        Self { named, usual, is_open, user_folder: user_folder() }
    }

    /// For a default place that is too long for a socket, or that this user may not write.
    pub fn stand_in(&self, place: &Path) -> io::Result<PathBuf> {
        let mut hasher = DefaultHasher::new();
        place.hash(&mut hasher);
        Ok(private_folder(&self.user_folder)?.join(format!("{:016x}.{EXTENSION}", hasher.finish())))
    }

    /// The control sockets beside those of this user's simulations that were given no socket's name.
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
    fn only_an_environment_without_places_of_its_own_leads_to_the_run_folder() {
        let usual = |cache: Option<&str>, socket: Option<&str>| {
            let places = Places::of(None, cache.map(Path::new), socket.map(Path::new));
            places.usual.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(" ")
        };
        assert!(usual(None, None).ends_with("/run/qpzero/control"));
        assert_eq!(usual(None, Some(client::SYSTEM_SOCKET)), usual(None, None));
        assert_eq!(usual(Some("/state"), None), "/state/qpzero.ctl");
        assert_eq!(usual(None, Some("/lab/sim.sock")), "/lab/sim.sock.ctl");
        assert_eq!(usual(Some("/state"), Some("/lab/s")), "/state/qpzero.ctl /lab/s.ctl");
    }
}
