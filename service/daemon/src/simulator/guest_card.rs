//! A modelled card for a virtual machine, served by vfio-user.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::Context;
use cards::{Cable, Family, Model, Profile, Setup, StoredType};
use fabric::Topology;
use sim::Simulator;

use super::replaced_host;

/// A card to serve to a virtual machine.
pub struct GuestCard {
    /// Where QEMU's vfio-user-pci device connects.
    pub socket: PathBuf,
    /// The host that the card replaces.
    pub at: Option<String>,
    pub profile: &'static Profile,
    pub cables: [Cable; 2],
    /// A file for its firmware commands.
    pub trace: Option<PathBuf>,
}

/// Removes the card's socket when dropped.
pub(super) struct CardSocket(PathBuf);

impl Drop for CardSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl GuestCard {
    pub(super) fn serve(&self, simulator: &Simulator, topology: &Topology) -> anyhow::Result<CardSocket> {
        let (path, profile) = (&self.socket, self.profile);
        let node = replaced_host(topology, self.at.as_deref())?;
        let mut setup = Setup { profile, cables: self.cables, ..Setup::default() };
        // An mlx5 card does not sense, so it starts with the type that its cable needs.
        if profile.family == Family::Mlx5 && setup.cables[0] == Cable::Ethernet {
            setup.stored_types[0] = StoredType::Eth;
        }
        let listener = listen(path).with_context(|| format!("cannot listen on {}", path.display()))?;
        let socket = CardSocket(path.clone());
        if let Some(file) = &self.trace {
            setup.trace =
                Some(fabric::store::create_private(file).with_context(|| format!("cannot write {}", file.display()))?);
        }
        let name = profile.name;
        Model::new(simulator, node, setup)?.serve_vfio_user(listener)?;
        tracing::info!("a {name} card takes the place of {}, on {}", topology.node_name(node), path.display());
        Ok(socket)
    }
}

/// Replaces a socket that a killed simulator left, but no other file.
fn listen(path: &Path) -> std::io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    if is_socket && UnixStream::connect(path).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}
