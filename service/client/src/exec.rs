//! The environment in which an unmodified program reaches the service, through the preload library.

use std::ffi::OsString;
use std::fs::Permissions;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use mad::PortError;
use nix::unistd::{AccessFlags, access};

use crate::folders::private_folder;
use crate::open::{SYSTEM_SOCKET, named_socket, service_for};

/// Why a program cannot be given the service's cards.
#[derive(Debug, thiserror::Error)]
pub enum ExecError {
    #[error("this program was built without the preload library; install it with `cargo install` or from a package")]
    NoLibrary,
    /// With a line for each folder that was tried.
    #[error("cannot unpack the library to preload; set TMPDIR to a folder that allows execution{0}")]
    Unpack(String),
    #[error(transparent)]
    Service(#[from] PortError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The variables to set. `library` is the content of the preload library's file. `host` stands in for `SIM_HOST`.
///
/// There are none if the kernel has every card, since the real libraries are then the way to them.
pub fn environment(
    socket: Option<&Path>,
    host: Option<&str>,
    library: &[u8],
) -> Result<Vec<(&'static str, OsString)>, ExecError> {
    let Some(mut client) = service_for(socket, host)? else { return Ok(Vec::new()) };
    let served = client.verbs_devices()?;
    if served.devices.is_empty() && served.kernel_too {
        return Ok(Vec::new());
    }
    let socket = std::path::absolute(named_socket(socket).unwrap_or_else(|| SYSTEM_SOCKET.into()))?;
    let mut preload = OsString::from(unpack(library)?);
    if let Some(others) = std::env::var_os("LD_PRELOAD") {
        preload.extend([":".into(), others]);
    }
    let mut variables = vec![("QPZERO_SOCKET", socket.into()), ("LD_PRELOAD", preload)];
    if let Some(address) = served.address {
        variables.push(("QPZERO_ADDRESS", address.to_string().into()));
        variables.extend(host.map(|host| ("SIM_HOST", host.into())));
    }
    Ok(variables)
}

/// The loader needs a file, which the program's children must also find, on a file system that allows execution.
fn unpack(library: &[u8]) -> Result<PathBuf, ExecError> {
    if library.is_empty() {
        return Err(ExecError::NoLibrary);
    }
    let cache = std::env::home_dir().map(|home| home.join(".cache"));
    let parents = [std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from), Some(std::env::temp_dir()), cache];
    let mut failures = String::new();
    for parent in parents.into_iter().flatten() {
        match unpack_under(&parent, library) {
            Ok(path) => return Ok(path),
            Err(error) => failures += &format!("\n  {}: {error}", parent.display()),
        }
    }
    Err(ExecError::Unpack(failures))
}

fn unpack_under(parent: &Path, library: &[u8]) -> io::Result<PathBuf> {
    let folder = std::path::absolute(private_folder(parent)?)?;
    if folder.to_string_lossy().contains([' ', ':']) {
        return Err(io::Error::other("LD_PRELOAD cannot hold a space or a colon"));
    }
    let mut hasher = DefaultHasher::new();
    library.hash(&mut hasher);
    let path = folder.join(format!("preload-{:016x}.so", hasher.finish()));
    if !std::fs::read(&path).is_ok_and(|found| found == library) {
        let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempfile_in(&folder)?;
        file.write_all(library)?;
        file.persist(&path)?;
    }
    access(&path, AccessFlags::X_OK)
        .map_err(|error| io::Error::other(format!("it does not allow execution: {error}")))?;
    Ok(path)
}
