//! Which counters count as errors, and from what value.

use std::collections::HashMap;
use std::path::Path;

use clap::{Arg, ArgAction, ArgMatches, Command};
use fabric::counters::{is_counter, traffic_fields};
use fabric::names::default_file;
use mad::number::stock;
use mad::perf::PortCounters;
use mad::{Field, Layout};

use crate::options::read_assignments;
use crate::output::Output;

/// The names from `-s` and `-c`. The summary lists them in the order given, which a derived parser would lose.
pub struct Suppressed(Vec<String>);

impl clap::Args for Suppressed {
    fn augment_args(command: Command) -> Command {
        let flag = |name, letter| Arg::new(name).short(letter).long(name).action(ArgAction::Append);
        let named = flag("suppress", 's').value_name("COUNTERS").value_delimiter(',');
        let common = flag("suppress-common", 'c').num_args(0).default_missing_value("PortRcvSwitchRelayErrors");
        command.arg(named.help("Ignore these counters")).arg(common.help("Ignore PortRcvSwitchRelayErrors"))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Suppressed {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |id| Some(matches.indices_of(id)?.zip(matches.get_many::<String>(id)?));
        let mut names: Vec<_> = ["suppress", "suppress-common"].into_iter().filter_map(given).flatten().collect();
        names.sort();
        Ok(Self(names.into_iter().map(|(_, name)| name.clone()).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}

pub struct Limits {
    /// The counters to check, with the highest value that is no error.
    pub checked: Vec<(&'static Field, u64)>,
    /// The labels and values in the file, if there is one.
    pub thresholds: Option<Vec<(&'static str, u64)>>,
    pub suppressed: Vec<&'static str>,
}

fn error_fields() -> impl Iterator<Item = &'static Field> {
    let is_traffic = |field: &Field| traffic_fields::<PortCounters>().any(|other| other.name == field.name);
    PortCounters::FIELDS
        .iter()
        .filter(move |field| is_counter(field) && !is_traffic(field) && field.name != "qp1_dropped")
}

fn label_among(mut fields: impl Iterator<Item = &'static Field>, name: &str) -> Result<&'static str, String> {
    let found = fields.find(|field| field.label.eq_ignore_ascii_case(name));
    found.map(|field| field.label).ok_or_else(|| format!("{name:?} is not an error counter that perfquery shows"))
}

impl Limits {
    pub fn load(file: Option<&Path>, suppressed: &Suppressed, out: &mut Output) -> Self {
        let path = file.map(Path::to_owned).or_else(|| default_file("infiniband-diags/error_thresholds"));
        let mut thresholds = Vec::new();
        if let Some(path) = &path {
            read_assignments(path, out, |name, value| {
                thresholds.push((label_among(error_fields(), name)?, stock::whole(value)?));
                Ok(())
            });
        }
        let known =
            |name: &String| label_among(PortCounters::FIELDS.iter(), name).map_err(|cause| out.warn(cause)).ok();
        let suppressed: Vec<_> = suppressed.0.iter().filter_map(known).collect();

        let highest: HashMap<_, _> = thresholds.iter().copied().collect();
        let checked = error_fields().filter(|field| !suppressed.contains(&field.label));
        let checked = checked.map(|field| (field, highest.get(field.label).copied().unwrap_or(0))).collect();
        Self { checked, thresholds: path.is_some_and(|path| path.exists()).then_some(thresholds), suppressed }
    }
}
