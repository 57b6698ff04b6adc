//! Reading a fabric once, and naming what is wrong with it.

mod checks;
mod commands;
mod counters;
mod finding;
mod survey;

use std::time::Duration;

use fabric::Topology;
use fabric::discovery::Discovered;
use mad::{DeviceStatus, MadPort, Patience, PortError};
use serde::Serialize;

pub use self::checks::local;
pub use self::checks::managers::Manager;
use self::checks::{
    cabling, disabled, drift, errors, hardware, identities, ipoib, managers, partitions, prefixes, rates, routes, vls,
};
use self::commands::Commands;
pub use self::finding::{Check, Finding, Findings, NamedPort, Severity, count};
use self::survey::Survey;
use crate::hardware::{Hardware, LONGEST_READING};
use crate::traffic::{Loads, Meter};

/// Starts to show some work with its total and unit. The result is told how much is done, and is dropped at the end.
pub type StartProgress = fn(&str, usize, &str) -> Box<dyn Fn(usize)>;

/// Opens a port of this host, given its device's name and its number.
pub type OpenLocalPort<'a> = &'a dyn Fn(&str, u8) -> Option<Box<dyn MadPort>>;

/// How to read a fabric, and what to compare it with.
pub struct Examination<'a> {
    pub patience: Patience,
    pub m_key: u64,
    /// The flags that choose the same local port in another command, each after a space.
    pub port_flags: &'a str,
    /// Whether to read cables, sensors and firmware versions.
    pub reads_hardware: bool,
    pub measures_traffic: bool,
    /// The least time between the two readings of the counters.
    pub interval: Duration,
    /// The SLs that applications use, beyond those that the SA hands out.
    pub service_levels: &'a [u8],
    pub sm_config: Option<&'a sm::Config>,
    /// The cabling that the fabric should have.
    pub expected: Option<&'a Topology>,
    /// This host's adapters, which may be on other subnets too.
    pub devices: &'a [DeviceStatus],
    pub open: OpenLocalPort<'a>,
    pub progress: StartProgress,
}

impl Examination<'_> {
    /// Examines the `fabric` that was discovered through `port`. `findings` are those of the [`local`] checks.
    pub fn run(&self, port: &mut dyn MadPort, fabric: Discovered, mut findings: Findings) -> Result<Report, PortError> {
        let meter = self.measures_traffic.then(|| Meter::start(port, &fabric, self.patience)).transpose()?;
        let survey = Survey::take(port, fabric, self.patience, self.interval, self.progress)?;
        let loads = meter.map(|mut meter| meter.read(port, &survey.fabric)).transpose()?;
        let hardware = self.read_hardware(port, &survey.fabric)?;
        let commands = Commands::new(&survey, self);
        identities::check(&survey, &mut findings);
        managers::check(&survey, &mut findings);
        vls::check(&survey, self.service_levels, &mut findings);
        match self.sm_config {
            Some(config) => drift::from_config(&survey, config, &mut findings),
            None => drift::among_peers(&survey, &mut findings),
        }
        routes::check(&survey, &mut findings);
        partitions::check(&survey, &mut findings);
        ipoib::check(&survey, &mut findings);
        prefixes::check(&survey, self, &mut findings);
        disabled::check(&survey, self.expected.is_some(), &commands, &mut findings);
        rates::check(&survey, &hardware, &commands, &mut findings);
        errors::check(&survey, &hardware, &commands, &mut findings);
        hardware::check(&survey.fabric.topology, &hardware, &mut findings);
        if let Some(expected) = self.expected {
            cabling::check(expected, &survey.fabric.topology, &mut findings);
        }
        let managers = managers::list(&survey);
        Ok(Report { hardware, loads, ..Report::new(survey.fabric.topology, managers, findings) })
    }

    fn read_hardware(&self, port: &mut dyn MadPort, fabric: &Discovered) -> Result<Hardware, PortError> {
        if !self.reads_hardware {
            return Ok(Hardware::default());
        }
        let progress = (self.progress)("reading cables and sensors", Hardware::STEPS, "steps");
        Hardware::read(port, fabric, (self.patience, LONGEST_READING), &progress)
    }
}

/// The findings of the `cabling` check alone, which needs no fabric.
pub fn compare_cabling(expected: &Topology, found: &Topology) -> Vec<Finding> {
    let mut findings = Findings::default();
    cabling::check(expected, found, &mut findings);
    findings.sorted()
}

/// The field names are the JSON keys.
#[derive(Serialize)]
pub struct Report {
    /// Empty if the local port could not be used.
    #[serde(skip)]
    pub topology: Topology,
    pub nodes: usize,
    pub switches: usize,
    pub links: usize,
    pub managers: Vec<Manager>,
    pub findings: Vec<Finding>,
    pub hardware: Hardware,
    /// If traffic was measured.
    #[serde(skip)]
    pub loads: Option<Loads>,
}

impl Report {
    pub fn new(topology: Topology, managers: Vec<Manager>, findings: Findings) -> Self {
        let (nodes, switches, links) = (topology.len(), topology.switches().count(), topology.links().count());
        Self {
            topology,
            nodes,
            switches,
            links,
            managers,
            findings: findings.sorted(),
            hardware: Hardware::default(),
            loads: None,
        }
    }

    pub fn is_sound(&self) -> bool {
        self.findings.iter().all(|finding| finding.severity == Severity::Info)
    }
}
