//! `qpzero doctor`: reads a fabric, and names what is wrong with it.

mod inventory;
mod report;

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use daemon::config::Config;
use diags::progress::Progress;
use fabric::Topology;
use fabric::names::NodeNames;
use health::doctor::{Examination, Findings, Report, local};
use mad::{DeviceStatus, MadPort};
use sysfs::{Card, System};

pub use self::report::Text;
use crate::exit::FOUND_A_PROBLEM;
use crate::names::{NameArgs, load_topology};
use crate::port_args::{PortArgs, seconds};

/// Check a fabric, and name each fault with its evidence and remedy
///
/// It only reads, and works under any subnet manager or none. The exit status is 1 after a warning or an error.
#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// List every device with its firmware and sensors, and every cable
    #[arg(long, conflicts_with = "no_hardware")]
    inventory: bool,
    #[command(flatten)]
    examination: ExaminationArgs,
}

#[derive(clap::Args)]
pub struct ExaminationArgs {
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
    /// Do not read cables, sensors and firmware versions
    #[arg(long)]
    no_hardware: bool,
    #[command(flatten)]
    pub names: NameArgs,
    #[command(flatten)]
    pub port_args: PortArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let names = args.examination.names.load()?;
    let report = args.examination.run(&names, args.examination.expected(&names)?.as_ref(), false)?;
    let mut out = BufWriter::new(std::io::stdout().lock());
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?;
    } else {
        write!(out, "{}", Text { report: &report, has_inventory: args.inventory })?;
    }
    out.flush()?;
    Ok(if report.is_sound() { ExitCode::SUCCESS } else { FOUND_A_PROBLEM.into() })
}

impl ExaminationArgs {
    pub fn expected(&self, names: &NodeNames) -> anyhow::Result<Option<Topology>> {
        self.expect.as_ref().map(|file| Ok(load_topology(file, names)?.topology)).transpose()
    }

    pub fn run(
        &self,
        names: &NodeNames,
        expected: Option<&Topology>,
        measures_traffic: bool,
    ) -> anyhow::Result<Report> {
        let socket = client::named_socket(self.port_args.selector().socket.as_deref());
        // A named socket may lead to a simulator, which this host's settings say nothing about.
        let config = if socket.is_none() || self.config.is_some() {
            Config::load(self.config.as_deref())?
        } else {
            Config::default()
        };
        let sm_config =
            self.sm_config.as_ref().or(config.sm.config.as_ref()).map(|file| sm::Config::read(file)).transpose()?;

        let mut findings = Findings::default();
        let selector = self.port_args.selector();
        let devices = client::devices(&selector).unwrap_or_default();
        let Some(mut port) = self.open(socket.as_deref(), &config, &devices, &mut findings)? else {
            return Ok(Report::new(Topology::new(), Vec::new(), findings));
        };
        let examination = Examination {
            patience: self.port_args.patience(),
            m_key: self.port_args.m_key(),
            port_flags: &self.port_args.as_flags(),
            reads_hardware: !self.no_hardware,
            measures_traffic,
            interval: self.interval,
            service_levels: &self.levels,
            sm_config: sm_config.as_ref().map(|(config, _)| config),
            expected,
            devices: &devices,
            open: &|device, port| {
                client::open(&client::Selector {
                    device: Some(device.into()),
                    port: Some(port),
                    ..self.port_args.selector()
                })
                .ok()
            },
            progress: |work, total, unit| {
                let progress = Progress::towards(work, total, unit);
                Box::new(move |done| progress.set(done))
            },
        };
        let mut fabric = self.port_args.discover(&mut *port)?;
        names.rename(&mut fabric.topology);
        Ok(examination.run(&mut *port, fabric, findings)?)
    }

    /// Checks the local host and opens the port. `None` means that a finding says why it cannot be used.
    fn open(
        &self,
        socket: Option<&Path>,
        config: &Config,
        devices: &[DeviceStatus],
        findings: &mut Findings,
    ) -> anyhow::Result<Option<Box<dyn MadPort>>> {
        let selector = self.port_args.selector();
        let host = socket.is_none().then(System::host);
        if let Some(system) = &host {
            let cards = system.cards();
            check_types(&cards, config, findings);
            cards.iter().for_each(|card| local::check_pci_link(system, card, findings));
        }
        if local::explain_ports(devices, selector.device.as_deref(), selector.port, findings) {
            return Ok(None);
        }
        let error = match client::open(&selector) {
            Ok(port) => return Ok(Some(port)),
            Err(error) => error,
        };
        let was_chosen = client::choose(devices, selector.device.as_deref(), selector.port).is_ok();
        let is_explained = local::explain_socket(socket.unwrap_or(Path::new(client::SYSTEM_SOCKET)), findings)
            || host.is_some_and(|system| was_chosen && local::explain_device_files(&system, findings));
        if is_explained { Ok(None) } else { Err(error.into()) }
    }
}

/// Compares the types of the kernel's ports with the configuration.
fn check_types(cards: &[Card], config: &Config, findings: &mut Findings) {
    for (card, entry) in cards.iter().filter_map(|card| Some((card, config.card(card)?))) {
        let wanted = entry.types_for(card);
        let mismatch = daemon::port_types::mismatch(card, wanted, || None);
        let remedy = mismatch.map_or("Run `qpzero port apply`.".into(), |mismatch| mismatch.cure + ".");
        local::check_types(card, wanted, &config.path, &remedy, findings);
    }
}

#[cfg(test)]
mod tests {
    use sysfs::{PortMode, PortType};

    use super::*;

    #[test]
    fn a_port_in_another_mode_than_configured_is_named() {
        let cards = [Card {
            address: "0000:0b:00.0".parse().unwrap(),
            device_id: 0x1003,
            driver: Some("mlx4_core".into()),
            ports: vec![PortMode::fixed(PortType::Eth), PortMode { chosen: PortType::Auto, current: PortType::Ib }],
            ..Card::default()
        }];
        let found = |ports: &str| {
            let text = format!("[[card]]\nmatch = \"*\"\nports = {ports}\n");
            let config = Config::parse(Path::new("q.toml"), text.as_bytes()).unwrap();
            let mut findings = Findings::default();
            check_types(&cards, &config, &mut findings);
            Vec::from_iter(findings.sorted().into_iter().flat_map(|finding| finding.evidence))
        };
        assert_eq!(found(r#"["ib", "ib"]"#), ["0000:0b:00.0 port 1 is eth, and q.toml asks for ib"]);
        assert!(found(r#"["eth", "auto"]"#).is_empty());
    }
}
