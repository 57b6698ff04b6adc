//! `qpzero sim --vfio-user`: a modelled card for a virtual machine.

use std::path::PathBuf;

use anyhow::bail;
use cards::{Cable, Family, Profile};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use daemon::simulator::GuestCard;

#[derive(clap::Args)]
#[command(next_help_heading = "A card for a virtual machine")]
pub struct CardArgs {
    /// Serve a modelled ConnectX card on this socket, for QEMU's vfio-user-pci device; repeat it for more cards
    #[arg(long, value_name = "SOCKET")]
    vfio_user: Vec<PathBuf>,
    /// The host whose place each card takes [default for the first card: the one that the file was captured from, else the first]
    #[arg(long, value_name = "NODE", requires = "vfio_user")]
    at: Vec<String>,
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

fn profiles() -> impl TypedValueParser<Value = &'static Profile> {
    PossibleValuesParser::new(Profile::ALL.map(|profile| profile.name))
        .try_map(|name| Profile::named(&name).ok_or("no such profile"))
}

/// The port's index, from zero, and its cable.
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

impl CardArgs {
    pub fn cards(&self, family: Option<Family>) -> anyhow::Result<Vec<GuestCard>> {
        let Some(unplaced @ (0 | 1)) = self.vfio_user.len().checked_sub(self.at.len()) else {
            bail!("give one --at for each --vfio-user; only the first card can do without");
        };
        let places = std::iter::repeat_n(None, unplaced).chain(self.at.iter().cloned().map(Some));
        if self.profile.len() > self.vfio_user.len() {
            bail!("there are more of --profile than of --vfio-user; give at most one for each card");
        }
        if let (Some(family), Some(first)) = (family, self.profile.first())
            && first.family != family
        {
            bail!("{} is an {} card, not an {family} one; leave out --card or --profile", first.name, first.family);
        }
        let rest = self.profile.last().copied().unwrap_or(Profile::default_of(family.unwrap_or(Family::Mlx4)));
        let profiles = self.profile.iter().copied().chain(std::iter::repeat(rest));
        let mut cards = profiles.clone().take(self.vfio_user.len());
        if self.cable.iter().any(|(place, _)| *place > 0) && cards.all(|profile| profile.ports() == 1) {
            bail!("an mlx5 function has one port, so --cable takes only port 1");
        }
        let mut cables = [Cable::default(); 2];
        self.cable.iter().for_each(|(place, cable)| cables[*place] = *cable);
        let mut trace = self.trace.clone();
        let card = |((socket, at), profile): ((&PathBuf, _), _)| GuestCard {
            socket: socket.clone(),
            at,
            profile,
            cables,
            trace: trace.take(),
        };
        Ok(self.vfio_user.iter().zip(places).zip(profiles).map(card).collect())
    }
}
