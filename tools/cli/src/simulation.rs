//! The flags that put a modelled card in the place of a real one.

use std::path::PathBuf;

use anyhow::bail;
use cards::Profile;
use clap::builder::PossibleValuesParser;
use daemon::machine::Simulation;

#[derive(clap::Args)]
#[group(id = "simulation")]
#[command(next_help_heading = "Simulation")]
pub struct Args {
    /// Use a modelled card, cabled into this topology file or generated fabric [default: demo]
    #[arg(long, value_name = "TOPOLOGY", num_args = 0..=1, default_missing_value = "demo")]
    sim: Option<PathBuf>,
    #[command(flatten)]
    model: ModelArgs,
    /// The host whose place the card takes [default: the one that the file was captured from, else the first]
    #[arg(long, requires = "sim", value_name = "NODE")]
    at: Option<String>,
}

/// Which card to model. The command must have an argument called `sim`.
#[derive(Clone, clap::Args)]
pub struct ModelArgs {
    /// The kind of modelled card [default: that of --profile, else mlx4]
    #[arg(long = "card", value_name = "CARD", requires = "sim")]
    #[arg(value_parser = PossibleValuesParser::new(cards::Family::ALL.map(cards::Family::name)))]
    family: Option<String>,
    /// Whose capabilities the modelled card has [default: connectx3, or connectx4 for mlx5]
    #[arg(long, requires = "sim", value_parser = PossibleValuesParser::new(Profile::ALL.map(|profile| profile.name)))]
    profile: Option<String>,
}

impl ModelArgs {
    fn profile(&self) -> anyhow::Result<&'static Profile> {
        match (self.profile.as_deref().and_then(Profile::named), self.family.as_deref().and_then(cards::Family::named))
        {
            (Some(profile), Some(family)) if profile.family != family => {
                let names: Vec<_> = Profile::of(family).map(|profile| profile.name).collect();
                bail!(
                    "{} is an {} card; --card {family} takes --profile {}",
                    profile.name,
                    profile.family,
                    names.join(", ")
                )
            }
            (Some(profile), _) => Ok(profile),
            (None, family) => Ok(Profile::default_of(family.unwrap_or(cards::Family::Mlx4))),
        }
    }

    /// The card in the built-in fabric.
    pub fn in_demo(&self) -> anyhow::Result<Simulation> {
        Ok(Simulation { topology: "demo".into(), profile: self.profile()?, at: None, console: false })
    }
}

impl Args {
    /// `None` without `--sim`.
    pub fn simulation(&self, console: bool) -> anyhow::Result<Option<Simulation>> {
        let Some(topology) = self.sim.clone() else { return Ok(None) };
        Ok(Some(Simulation { topology, profile: self.model.profile()?, at: self.at.clone(), console }))
    }
}
