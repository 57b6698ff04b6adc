//! `qpzero doctor`: reads a fabric, and names what is wrong with it.

mod checks;
pub mod finding;
mod readings;
mod report;
mod survey;

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use daemon::config::Config;
use fabric::Topology;
use mad::MadPort;
use sysfs::System;

use self::checks::{
    cabling, counters, disabled, drift, identities, ipoib, lanes, local, managers, partitions, prefixes, rates, routes,
};
use self::finding::{Findings, Severity};
pub use self::report::Report;
use self::survey::Survey;
use crate::cli::FOUND_A_PROBLEM;
use crate::reach::{Reach, seconds};

/// Check a fabric, and name each fault with its evidence and remedy
///
/// It only reads, and works under any subnet manager or none. The exit status is 1 after a warning or an error.
#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    examination: Examination,
}

#[derive(clap::Args)]
pub struct Examination {
    /// Compare the cabling with a saved topology
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    /// Compare the QoS tables with an opensm.conf [default: the one that --config names]
    #[arg(short = 'F', long, value_name = "FILE")]
    sm_config: Option<PathBuf>,
    /// Compare the local ports' types with this file [default: /etc/qpzero.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Service levels that applications use, beyond those that the subnet administrator hands out
    #[arg(long = "sl", value_name = "LIST", value_delimiter = ',', value_parser = clap::value_parser!(u8).range(..16))]
    levels: Vec<u8>,
    /// The least time between the two readings of the error counters
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    interval: Duration,
    #[command(flatten)]
    reach: Reach,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let report = args.examination.run()?;
    let mut out = BufWriter::new(std::io::stdout().lock());
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?;
    } else {
        write!(out, "{report}")?;
    }
    out.flush()?;
    let is_sound = report.findings.iter().all(|finding| finding.severity == Severity::Info);
    Ok(if is_sound { ExitCode::SUCCESS } else { FOUND_A_PROBLEM.into() })
}

impl Examination {
    pub fn run(&self) -> anyhow::Result<Report> {
        let socket = client::named_socket(self.reach.selector().socket.as_deref());
        // A named socket may lead to a simulator, which this host's settings say nothing about.
        let config = if socket.is_none() || self.config.is_some() {
            Config::load(self.config.as_deref())?
        } else {
            Config::default()
        };
        let sm_config =
            self.sm_config.as_ref().or(config.sm.config.as_ref()).map(|file| sm::Config::read(file)).transpose()?;
        let expected = self.expect.as_ref().map(fabric::load).transpose()?;
        expected.iter().flat_map(|loaded| &loaded.warnings).for_each(|warning| tracing::warn!("{warning}"));

        let mut findings = Findings::default();
        let Some(mut port) = self.open(socket.as_deref(), &config, &mut findings)? else {
            return Ok(Report::new(Topology::new(), Vec::new(), findings));
        };
        let fabric = self.reach.discover(&mut *port)?;
        let survey = Survey::take(&mut *port, fabric, self.reach.patience(), self.interval)?;
        identities::check(&survey, &mut findings);
        managers::check(&survey, &mut findings);
        lanes::check(&survey, &self.levels, &mut findings);
        match &sm_config {
            Some((config, _)) => drift::from_config(&survey, config, &mut findings),
            None => drift::among_peers(&survey, &mut findings),
        }
        routes::check(&survey, &mut findings);
        partitions::check(&survey, &mut findings);
        ipoib::check(&survey, &mut findings);
        prefixes::check(&survey, &self.reach, &mut findings);
        disabled::check(&survey, expected.is_some(), &mut findings);
        rates::check(&survey, &mut findings);
        counters::check(&survey, &mut findings);
        if let Some(expected) = expected {
            cabling::check(&expected.topology, &survey.fabric.topology, &mut findings);
        }
        let managers = managers::list(&survey);
        Ok(Report::new(survey.fabric.topology, managers, findings))
    }

    /// Checks the local host and opens the port. `None` means that a finding says why it cannot be used.
    fn open(
        &self,
        socket: Option<&Path>,
        config: &Config,
        findings: &mut Findings,
    ) -> anyhow::Result<Option<Box<dyn MadPort>>> {
        let selector = self.reach.selector();
        let host = socket.is_none().then(System::host);
        if let Some(system) = &host {
            let cards = system.cards();
            local::check_types(&cards, config, findings);
            cards.iter().for_each(|card| local::check_pci_link(system, card, findings));
        }
        let devices = client::devices(&selector).unwrap_or_default();
        if local::explain_ports(&devices, &selector, findings) {
            return Ok(None);
        }
        let error = match client::open(&selector) {
            Ok(port) => return Ok(Some(port)),
            Err(error) => error,
        };
        let was_chosen = client::choose(&devices, selector.device.as_deref(), selector.port).is_ok();
        let is_explained = local::explain_socket(socket.unwrap_or(Path::new(client::SYSTEM_SOCKET)), findings)
            || host.is_some_and(|system| was_chosen && local::explain_device_files(&system, findings));
        if is_explained { Ok(None) } else { Err(error.into()) }
    }
}
