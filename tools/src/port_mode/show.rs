//! `qpzero port show`.

use std::io::{self, Write};
use std::process::ExitCode;

use fabric::text::printable;
use port::config::{CardMatch, Config};
use port::firmware::{Firmware, FirmwareError};
use serde::Serialize;
use sysfs::{Card, PortType};

use super::{Host, competing, host};

#[derive(Serialize)]
struct Report {
    cards: Vec<CardReport>,
}

#[derive(Serialize)]
struct CardReport {
    address: String,
    name: Option<String>,
    node_guid: Option<String>,
    driver: Option<String>,
    mixes_types: Option<bool>,
    ports: Vec<PortReport>,
    competing: Vec<String>,
    /// Why the supported types are unknown.
    #[serde(skip)]
    doubt: Option<String>,
}

#[derive(Serialize, Default)]
struct PortReport {
    port: usize,
    #[serde(rename = "type")]
    current: Option<&'static str>,
    sensing: bool,
    configured: Option<&'static str>,
    supported: Option<Vec<&'static str>>,
    flash: Option<&'static str>,
}

pub fn run(host: &Host, name: &CardMatch, json: bool) -> anyhow::Result<ExitCode> {
    let config = host.config()?;
    let report = Report { cards: host.matching(name)?.iter().map(|card| report(host, &config, card)).collect() };
    let out = &mut io::stdout().lock();
    if json {
        writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?;
    } else if report.cards.is_empty() {
        writeln!(out, "This host has no ConnectX card.")?;
    } else {
        report.cards.iter().try_for_each(|card| print(out, card))?;
    }
    config.unmatched(&host.cards).iter().for_each(|absent| eprintln!("qpzero: {absent}"));
    Ok(ExitCode::SUCCESS)
}

fn report(host: &Host, config: &Config, card: &Card) -> CardReport {
    let configured = config.card(card).map_or(&[][..], |entry| port::types::wanted(entry, card.ports.len()));
    let port = |index: usize| PortReport {
        port: index + 1,
        current: card.ports.get(index).map(|mode| mode.current.as_str()),
        sensing: card.ports.get(index).is_some_and(|mode| mode.chosen == PortType::Auto),
        configured: configured.get(index).map(|port_type| port_type.as_str()),
        ..PortReport::default()
    };
    let mut report = CardReport {
        address: card.address.to_string(),
        name: card.name.clone().or(card.unit.clone()),
        node_guid: card.guid.map(|guid| format!("{guid:#018x}")),
        driver: card.driver.clone(),
        mixes_types: None,
        ports: (0..card.ports.len().max(configured.len())).map(port).collect(),
        competing: Vec::new(),
        doubt: None,
    };
    if let Some(served) = host.served(card) {
        report.mixes_types = Some(served.can_mix_types);
        for (port, types) in report.ports.iter_mut().zip(&served.ports) {
            port.supported = Some(host::supported(types).into_iter().map(PortType::as_str).collect());
        }
        return report;
    }
    report.competing = competing::settings(host, card);
    if card.has_kernel_driver() {
        report.doubt = ask_firmware(host, card, &mut report).err().map(|error| match error {
            FirmwareError::OtherCard => "only a ConnectX-3's firmware is asked".into(),
            other => other.to_string(),
        });
    }
    report
}

/// The kernel's driver does not say what a card supports.
fn ask_firmware(host: &Host, card: &Card, report: &mut CardReport) -> Result<(), FirmwareError> {
    let mut firmware = Firmware::open(&host.system, card)?;
    let abilities = firmware.abilities()?;
    report.mixes_types = abilities.mixes;
    for (number, (port, switchable)) in (1..).zip(report.ports.iter_mut().zip(abilities.switchable)) {
        if !switchable {
            return Err(FirmwareError::NoSetting(number));
        }
        port.supported =
            Some(["ib", "eth"].into_iter().chain((abilities.senses == Some(true)).then_some("auto")).collect());
        port.flash = firmware.link_type(number)?.map(PortType::as_str);
    }
    Ok(())
}

fn print(out: &mut impl Write, card: &CardReport) -> io::Result<()> {
    let driver = card.driver.as_ref().map_or("no driver".into(), |driver| format!("driver {driver}"));
    let title = [Some(&card.address), card.name.as_ref(), card.node_guid.as_ref(), Some(&driver)];
    writeln!(out, "{}", printable(&title.into_iter().flatten().cloned().collect::<Vec<_>>().join("  ")))?;
    if !card.ports.is_empty() {
        writeln!(out, "  port  current     configured  supported    flash")?;
    }
    for port in &card.ports {
        let current = port.current.unwrap_or("-");
        writeln!(
            out,
            "  {:<5} {:<11} {:<11} {:<12} {}",
            port.port,
            if port.sensing { format!("auto ({current})") } else { current.into() },
            port.configured.unwrap_or("-"),
            port.supported.as_ref().map_or("unknown".into(), |types| types.join(" ")),
            port.flash.unwrap_or("-"),
        )?;
    }
    if card.mixes_types == Some(false) && card.ports.len() > 1 {
        writeln!(out, "  Both ports must have the same type.")?;
    }
    if let Some(doubt) = &card.doubt {
        writeln!(out, "  The supported types are unknown: {doubt}.")?;
    }
    card.competing.iter().try_for_each(|setting| writeln!(out, "  Also set by {setting}"))
}
