//! `qpzero sim --vfio-user`: a modelled card for a virtual machine.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use fabric::Topology;
use sim::Simulator;
use sim::mlx4::{Cable, Model, Profile, Setup};

#[derive(clap::Args)]
#[command(next_help_heading = "A card for a virtual machine")]
pub struct CardArgs {
    /// Serve a modelled ConnectX card on this socket, for QEMU's vfio-user-pci device
    #[arg(long, value_name = "SOCKET")]
    vfio_user: Option<PathBuf>,
    /// The host whose place the card takes [default: the one that the file was captured from, else the first]
    #[arg(long, value_name = "NODE", requires = "vfio_user")]
    at: Option<String>,
    /// Which card it is [default: connectx3]
    #[arg(long, value_name = "NAME", requires = "vfio_user", value_parser = profiles())]
    profile: Option<&'static Profile>,
    /// What is plugged into a port: fabric (the default), ethernet or none
    #[arg(long, value_name = "PORT=WHAT", requires = "vfio_user", value_parser = cable)]
    cable: Vec<(usize, Cable)>,
    /// Write each firmware command, with its mailboxes, to a file
    #[arg(long, value_name = "FILE", requires = "vfio_user")]
    trace: Option<PathBuf>,
}

fn profiles() -> impl TypedValueParser<Value = &'static Profile> {
    PossibleValuesParser::new(Profile::ALL.map(|profile| profile.name))
        .try_map(|name| Profile::named(&name).ok_or("no such profile"))
}

/// The port's place, from zero, and its cable.
fn cable(word: &str) -> Result<(usize, Cable), &'static str> {
    let (port, what) = word.split_once('=').ok_or("expected PORT=WHAT, such as 2=ethernet")?;
    let place =
        ["1", "2"].iter().position(|number| *number == port).ok_or("the ports are 1 and 2")?;
    match what.to_ascii_lowercase().as_str() {
        "fabric" => Ok((place, Cable::Fabric)),
        "ethernet" => Ok((place, Cable::Ethernet)),
        "none" => Ok((place, Cable::Unplugged)),
        _ => Err("expected fabric, ethernet or none"),
    }
}

/// Removes the card's socket when dropped.
pub struct CardSocket(PathBuf);

impl Drop for CardSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl CardArgs {
    /// Starts to serve the card, if one was asked for.
    pub fn serve(
        &self,
        simulator: &Simulator,
        topology: &Topology,
    ) -> anyhow::Result<Option<CardSocket>> {
        let Some(path) = &self.vfio_user else { return Ok(None) };
        let node = super::host::host(topology, self.at.as_deref())?;
        let mut setup = Setup::default();
        setup.profile = self.profile.unwrap_or(setup.profile);
        self.cable.iter().for_each(|(place, cable)| setup.cables[*place] = *cable);
        let listener =
            listen(path).with_context(|| format!("cannot listen on {}", path.display()))?;
        let socket = CardSocket(path.clone());
        if let Some(file) = &self.trace {
            setup.trace = Some(
                File::create(file).with_context(|| format!("cannot write {}", file.display()))?,
            );
        }
        let name = setup.profile.name;
        Model::new(simulator, node, setup)?.serve_vfio_user(listener)?;
        tracing::info!(
            "a {name} card takes the place of {}, on {}",
            topology.node_name(node),
            path.display()
        );
        Ok(Some(socket))
    }
}

/// Takes the place of a socket that a killed simulator left, and of nothing else.
fn listen(path: &Path) -> std::io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    if is_socket
        && UnixStream::connect(path)
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}
