//! `qpzero port show`.

use std::io::{self, Write};
use std::process::ExitCode;

use connectx::flash::FirmwareError;
use daemon::config::{CardMatch, Config};
use fabric::text::printable;
use serde::Serialize;
use sysfs::{Card, PortType};

use super::{Host, competing, host};
use crate::cli::complain;

#[derive(Serialize)]
struct Report {
    cards: Vec<CardReport>,
}

#[derive(Serialize)]
struct CardReport {
    address: String,
    name: Option<String>,
    guid: Option<String>,
    driver: Option<String>,
    mixes_types: Option<bool>,
    ports: Vec<PortReport>,
    competing: Vec<String>,
    /// Why the supported types are unknown.
    #[serde(skip)]
    doubt: Option<String>,
    /// What would make a card with its type in flash what it is to be.
    #[serde(skip)]
    advice: Option<String>,
}

#[derive(Serialize, Default)]
struct PortReport {
    number: usize,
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
    config.unmatched(&host.cards).iter().for_each(complain);
    Ok(ExitCode::SUCCESS)
}

fn report(host: &Host, config: &Config, card: &Card) -> CardReport {
    let configured = config.card(card).map_or(&[][..], |entry| daemon::types::wanted(entry, card));
    let port = |index: usize| PortReport {
        number: index + 1,
        current: card.ports.get(index).map(|mode| mode.current.as_str()),
        sensing: card.ports.get(index).is_some_and(|mode| mode.chosen == PortType::Auto),
        configured: configured.get(index).map(|port_type| port_type.as_str()),
        ..PortReport::default()
    };
    let mut report = CardReport {
        address: card.address.to_string(),
        name: card.name.clone().or(card.unit.clone()),
        guid: card.guid.map(|guid| format!("{guid:#018x}")),
        driver: card.driver.clone(),
        mixes_types: None,
        ports: (0..card.ports.len().max(configured.len()).max(card.is_one_port_function().into())).map(port).collect(),
        competing: Vec::new(),
        doubt: None,
        advice: None,
    };
    let served = host.served(card);
    if let Some(served) = served.filter(|_| !card.has_type_in_flash()) {
        report.mixes_types = Some(served.can_mix_types);
        for (port, types) in report.ports.iter_mut().zip(&served.ports) {
            port.supported = Some(host::supported(types).into_iter().map(PortType::as_str).collect());
        }
        return report;
    }
    report.competing = competing::settings(host, card);
    // A card with some other driver may be a virtual machine's, and is none of our business.
    let is_free = card.driver.is_none() || daemon::vfio::was_taken(&host.system, card);
    if card.has_kernel_driver() || (card.has_type_in_flash() && (served.is_some() || is_free)) {
        report.doubt = ask_firmware(host, card, &mut report).err().map(|error| error.to_string());
    }
    report.advice = match (host.mismatch(card, configured), report.ports.first()) {
        (Some(mismatch), _) => Some(mismatch.cure),
        (None, Some(&PortReport { current: Some(now), flash: Some(next), .. }))
            if card.has_type_in_flash() && now != next =>
        {
            Some(format!("The next boot makes it {next}"))
        }
        _ => None,
    };
    report
}

/// The kernel's driver says neither what a card supports nor what its flash holds.
fn ask_firmware(host: &Host, card: &Card, report: &mut CardReport) -> Result<(), FirmwareError> {
    let mut firmware = host.firmware(card)?;
    let abilities = firmware.abilities()?;
    report.mixes_types = abilities.mixes;
    for (number, (port, switchable)) in (1..).zip(report.ports.iter_mut().zip(abilities.switchable)) {
        match port.current {
            _ if switchable => {}
            // Every firmware of these cards has the setting if the card has the choice.
            Some(only) if card.has_type_in_flash() => {
                port.supported = Some(vec![only]);
                continue;
            }
            _ => return Err(FirmwareError::NoSetting(number)),
        }
        if port.current.is_none() {
            port.current = firmware.running_type()?.map(PortType::as_str);
        }
        port.supported =
            Some(["ib", "eth"].into_iter().chain((abilities.senses == Some(true)).then_some("auto")).collect());
        port.flash = firmware.link_type(number)?.map(PortType::as_str);
    }
    Ok(())
}

fn print(out: &mut impl Write, card: &CardReport) -> io::Result<()> {
    let driver = card.driver.as_ref().map_or("no driver".into(), |driver| format!("driver {driver}"));
    let title = [Some(&card.address), card.name.as_ref(), card.guid.as_ref(), Some(&driver)];
    writeln!(out, "{}", printable(&title.into_iter().flatten().cloned().collect::<Vec<_>>().join("  ")))?;
    if !card.ports.is_empty() {
        writeln!(out, "  port  current     configured  supported    next boot")?;
    }
    for port in &card.ports {
        let current = port.current.unwrap_or("-");
        writeln!(
            out,
            "  {:<5} {:<11} {:<11} {:<12} {}",
            port.number,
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
        writeln!(out, "  The supported and next-boot types are unknown: {doubt}.")?;
    }
    if let Some(advice) = &card.advice {
        writeln!(out, "  {advice}.")?;
    }
    card.competing.iter().try_for_each(|setting| writeln!(out, "  Also set by {setting}"))
}
