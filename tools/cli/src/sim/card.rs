//! `qpzero sim --vfio-user`: a modelled card for a virtual machine.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use cards::{Cable, Family, Model, Profile, Setup, StoredType};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use fabric::Topology;
use sim::Simulator;

#[derive(clap::Args)]
#[command(next_help_heading = "A card for a virtual machine")]
pub struct CardArgs {
    /// Serve a modelled ConnectX card on this socket, for QEMU's vfio-user-pci device; repeat it for more cards
    #[arg(long, value_name = "SOCKET")]
    vfio_user: Vec<PathBuf>,
    /// The host whose place each card takes [default for the first card: the one that the file was captured from, else the first]
    #[arg(long, value_name = "NODE", requires = "vfio_user")]
    at: Vec<String>,
    /// The family of the first card, which chooses its default profile
    #[arg(long, value_name = "FAMILY", requires = "vfio_user", value_parser = families())]
    card: Option<Family>,
    /// Which card each is; the last one given stands for the rest [default: connectx3, or connectx4 for mlx5]
    #[arg(long, value_name = "NAME", requires = "vfio_user", value_parser = profiles())]
    profile: Vec<&'static Profile>,
    /// What is plugged into a port: fabric (the default), ethernet or none
    #[arg(long, value_name = "PORT=WHAT", requires = "vfio_user", value_parser = cable)]
    cable: Vec<(usize, Cable)>,
    /// Write each firmware command of the first card, with its mailboxes, to a file
    #[arg(long, value_name = "FILE", requires = "vfio_user")]
    trace: Option<PathBuf>,
}

fn families() -> impl TypedValueParser<Value = Family> {
    PossibleValuesParser::new(Family::ALL.map(Family::name))
        .try_map(|name| Family::named(&name).ok_or("no such family"))
}

fn profiles() -> impl TypedValueParser<Value = &'static Profile> {
    PossibleValuesParser::new(Profile::ALL.map(|profile| profile.name))
        .try_map(|name| Profile::named(&name).ok_or("no such profile"))
}

/// The port's place, from zero, and its cable.
fn cable(word: &str) -> Result<(usize, Cable), &'static str> {
    let (port, what) = word.split_once('=').ok_or("expected PORT=WHAT, such as 2=ethernet")?;
    let place = ["1", "2"].iter().position(|number| *number == port).ok_or("the ports are 1 and 2")?;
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
    /// Starts to serve the cards that were asked for.
    pub fn serve(&self, simulator: &Simulator, topology: &Topology) -> anyhow::Result<Vec<CardSocket>> {
        let Some(unplaced @ (0 | 1)) = self.vfio_user.len().checked_sub(self.at.len()) else {
            bail!("give one --at for each --vfio-user; only the first card can do without");
        };
        let places = std::iter::repeat_n(None, unplaced).chain(self.at.iter().map(|name| Some(name.as_str())));
        if self.profile.len() > self.vfio_user.len() {
            bail!("there are more of --profile than of --vfio-user; give at most one for each card");
        }
        if let (Some(family), Some(first)) = (self.card, self.profile.first())
            && first.family != family
        {
            bail!("{} is an {} card, not an {family} one; leave out --card or --profile", first.name, first.family);
        }
        let rest = self.profile.last().copied().unwrap_or(Profile::default_of(self.card.unwrap_or(Family::Mlx4)));
        let profiles = self.profile.iter().copied().chain(std::iter::repeat(rest));
        let mut cards = profiles.clone().take(self.vfio_user.len());
        if self.cable.iter().any(|(place, _)| *place > 0) && cards.all(|profile| profile.ports() == 1) {
            bail!("an mlx5 function has one port, so --cable takes only port 1");
        }
        let mut trace = self.trace.as_deref();
        let serve = |((path, place), profile): ((&PathBuf, _), _)| {
            self.serve_one(simulator, topology, path, place, profile, trace.take())
        };
        self.vfio_user.iter().zip(places).zip(profiles).map(serve).collect()
    }

    fn serve_one(
        &self,
        simulator: &Simulator,
        topology: &Topology,
        path: &Path,
        place: Option<&str>,
        profile: &'static Profile,
        trace: Option<&Path>,
    ) -> anyhow::Result<CardSocket> {
        let node = crate::up::simulated::host(topology, place)?;
        let mut setup = Setup { profile, ..Setup::default() };
        self.cable.iter().for_each(|(place, cable)| setup.cables[*place] = *cable);
        // An mlx5 card does not sense, so it starts with the type that its cable needs.
        if profile.family == Family::Mlx5 && setup.cables[0] == Cable::Ethernet {
            setup.stored_types[0] = StoredType::Eth;
        }
        let listener = listen(path).with_context(|| format!("cannot listen on {}", path.display()))?;
        let socket = CardSocket(path.to_owned());
        if let Some(file) = trace {
            setup.trace =
                Some(fabric::store::create_private(file).with_context(|| format!("cannot write {}", file.display()))?);
        }
        let name = profile.name;
        Model::new(simulator, node, setup)?.serve_vfio_user(listener)?;
        tracing::info!("a {name} card takes the place of {}, on {}", topology.node_name(node), path.display());
        Ok(socket)
    }
}

/// Takes the place of a socket that a killed simulator left, and of nothing else.
fn listen(path: &Path) -> std::io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    if is_socket && UnixStream::connect(path).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}
