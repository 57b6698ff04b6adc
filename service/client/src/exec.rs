//! `qpzero exec`: an unmodified libibumad program on the service or the simulator.

use std::ffi::OsString;
use std::fs::Permissions;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::OnceLock;

use anyhow::{Context, anyhow, ensure};
use nix::unistd::{AccessFlags, access};

/// The preload library's file. The binary's package builds it, and hands it over at the start.
pub(crate) static PRELOAD: OnceLock<&[u8]> = OnceLock::new();

/// Run an unmodified libibumad program on the service or the simulator
#[derive(clap::Args)]
pub struct Args {
    /// The service's socket [default: $QPZERO_SOCKET, else the system's]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut command = Command::new(&args.program[0]);
    command.args(&args.program[1..]);
    let service = client::service(args.socket.as_deref())?.map(|mut client| client.devices()).transpose()?;
    // Where the kernel has every card, the real libibumad is the way to them.
    if service.is_some_and(|(devices, kernel_too)| !devices.is_empty() || !kernel_too) {
        let socket = client::named_socket(args.socket.as_deref()).unwrap_or_else(|| client::SYSTEM_SOCKET.into());
        let mut preload = OsString::from(unpack_preload()?);
        if let Some(others) = std::env::var_os("LD_PRELOAD") {
            preload.extend([":".into(), others]);
        }
        command.env("QPZERO_SOCKET", std::path::absolute(socket)?).env("LD_PRELOAD", preload);
    }
    Err(command.exec()).with_context(|| format!("cannot run {}", args.program[0].display()))
}

/// The loader needs a file, which the program's children must also find, on a file system that allows execution.
fn unpack_preload() -> anyhow::Result<PathBuf> {
    let cache = std::env::home_dir().map(|home| home.join(".cache"));
    let parents = [std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from), Some(std::env::temp_dir()), cache];
    let mut failures = String::new();
    for parent in parents.into_iter().flatten() {
        match unpack_under(&parent) {
            Ok(path) => return Ok(path),
            Err(error) => failures += &format!("\n  {}: {error:#}", parent.display()),
        }
    }
    Err(anyhow!("cannot unpack the library to preload; set TMPDIR to a folder that allows execution{failures}"))
}

fn unpack_under(parent: &Path) -> anyhow::Result<PathBuf> {
    let folder = std::path::absolute(daemon::service::private_folder(parent)?)?;
    ensure!(!folder.to_string_lossy().contains([' ', ':']), "LD_PRELOAD cannot hold a space or a colon");
    let library = *PRELOAD.get().context("this program was built without it")?;
    let mut hasher = DefaultHasher::new();
    library.hash(&mut hasher);
    let path = folder.join(format!("preload-{:016x}.so", hasher.finish()));
    if !std::fs::read(&path).is_ok_and(|found| found == library) {
        let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempfile_in(&folder)?;
        file.write_all(library)?;
        file.persist(&path)?;
    }
    access(&path, AccessFlags::X_OK).context("it does not allow execution")?;
    Ok(path)
}
