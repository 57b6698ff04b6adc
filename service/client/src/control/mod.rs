//! Talking to a running subnet manager through its control socket.

pub mod lines;
mod paths;

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use protocol::control::{Reply, Request};

use self::lines::{LONGEST_REPLY, SEND_TIMEOUT};
pub use self::paths::ControlPaths;

/// Why no manager replied.
#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error("no manager answers at {}: {cause}; {}", path.display(), remedy(cause))]
    Unreachable { path: PathBuf, cause: io::Error },
    #[error("several simulations have a manager; set QPZERO_CONTROL to one of {}", .0.join(", "))]
    Ambiguous(Vec<String>),
    #[error("the manager at {} did not answer in {seconds} s", path.display())]
    TimedOut { path: PathBuf, seconds: u64 },
    #[error("{} is not the control socket of this qpzero; correct QPZERO_CONTROL, or restart the manager", .0.display())]
    Garbled(PathBuf),
    #[error("the manager at {} ended before it answered; see its log", .0.display())]
    Ended(PathBuf),
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        ErrorKind::PermissionDenied => "run as the manager's user",
        _ => "start `qpzero sm` or `qpzero up`, or set QPZERO_CONTROL as it was set for that",
    }
}

/// Sends a request to the manager that these paths lead to, and waits for its reply.
pub fn ask(paths: &ControlPaths, request: &Request) -> Result<Reply, ControlError> {
    let (path, stream) = connect(paths)?;
    // A manager that refuses at once may close before this is written, and its reply is still there to read.
    let _ = lines::send(&stream, request);
    let wait = Duration::from_secs(request.timeout).saturating_add(SEND_TIMEOUT);
    lines::receive(&stream, LONGEST_REPLY, wait).map_err(|error| match error.kind() {
        ErrorKind::TimedOut => ControlError::TimedOut { path, seconds: request.timeout },
        ErrorKind::InvalidData => ControlError::Garbled(path),
        _ => ControlError::Ended(path),
    })
}

fn connect(paths: &ControlPaths) -> Result<(PathBuf, UnixStream), ControlError> {
    let reach = |path: &Path| UnixStream::connect(path).map(|stream| (path.to_owned(), stream));
    let failure = |path: &Path, cause| ControlError::Unreachable { path: path.into(), cause };
    if let Some(named) = &paths.named {
        return reach(named).map_err(|error| failure(named, error));
    }
    let mut failures = Vec::new();
    for path in &paths.defaults {
        match reach(path).or_else(|error| paths.fallback(path).and_then(|it| reach(&it)).map_err(|_| error)) {
            Ok(reached) => return Ok(reached),
            // A manager is probably there, so asking another would reach the wrong fabric.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(failure(path, error)),
            Err(error) => failures.push(failure(path, error)),
        }
    }
    let simulations = if paths.may_search { paths.of_simulations() } else { Vec::new() };
    let mut live: Vec<_> = simulations.iter().filter_map(|path| reach(path).ok()).collect();
    if live.len() > 1 {
        return Err(ControlError::Ambiguous(live.iter().map(|(path, _)| path.display().to_string()).collect()));
    }
    let only = live.pop().inspect(|(path, _)| tracing::info!("asking the simulation's manager at {}", path.display()));
    only.ok_or_else(|| failures.remove(0))
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn a_simulation_is_asked_only_if_it_is_the_one_manager_and_none_was_meant() {
        let folder = tempfile::tempdir().unwrap();
        let (system, private) = (folder.path().join("control"), crate::folders::private_folder(folder.path()).unwrap());
        let reached = |may_search| {
            let paths = ControlPaths {
                named: None,
                defaults: vec![system.clone()],
                may_search,
                user_folder: folder.path().into(),
            };
            connect(&paths).map_or_else(|error| error.to_string(), |(path, _)| path.display().to_string())
        };
        let simulation = |name| UnixListener::bind(private.join(name)).unwrap();
        drop(simulation("sim-1.sock.ctl"));
        assert!(reached(true).starts_with("no manager answers"));
        let _only = simulation("sim-2.sock.ctl");
        assert!(reached(true).ends_with("sim-2.sock.ctl") && reached(false).starts_with("no manager answers"));
        let _another = simulation("sim-3.sock.ctl");
        assert!(reached(true).starts_with("several simulations"));
        let _real = UnixListener::bind(&system).unwrap();
        assert!(reached(true).ends_with("/control"));
    }
}
