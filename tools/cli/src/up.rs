//! `qpzero up`: load the cards, set their ports, manage their subnets and serve the socket.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use daemon::up::{self, CardReport, Options, PortReport, Report, SubnetReport};
use diags::progress::Progress;

use crate::exit::FOUND_A_PROBLEM;
use crate::simulation;

/// Load the cards, set their port types, bring their subnets up, and serve the tools
#[derive(clap::Args)]
pub struct Args {
    /// Our config file, or rdma-core's mlx4.conf [default: the system's; none with --sim]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Report and exit: 0 if the fabric is wholly up, 1 if not
    #[arg(long)]
    once: bool,
    /// Run no subnet manager
    #[arg(long)]
    no_sm: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Where to listen [default: $QPZERO_SOCKET, else the system's socket; with --sim, a path that is printed]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Serve the managers' Prometheus metrics here, such as 127.0.0.1:9316 [default: the config's [sm] metrics]
    #[arg(long, value_name = "ADDRESS:PORT", conflicts_with = "once")]
    metrics: Option<std::net::SocketAddr>,
    /// Take a card from the kernel even though it is in use
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    simulation: simulation::Args,
    /// Take the simulator's commands on standard input, FailCard for a catastrophic firmware error, and ResetCard to
    /// have firmware read its flash again
    #[arg(long, requires = "sim", help_heading = "Simulation")]
    console: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { config, once, no_sm, json, socket, metrics, force, simulation, console } = args;
    let options = Options { config, once, no_sm, socket, metrics, force, simulation: simulation.simulation(console)? };
    up::run(&options, |service| {
        if !once {
            if json && let Some(report) = service.first_sweep()? {
                print(&report, true)?;
            }
            service.serve()?;
            return Ok(ExitCode::SUCCESS);
        }
        let progress = Progress::timing("bringing the fabric up");
        let report = service.bring_up()?;
        drop(progress);
        print(&report, json)?;
        Ok(if report.is_up() { ExitCode::SUCCESS } else { ExitCode::from(FOUND_A_PROBLEM) })
    })
}

fn print(report: &Report, as_json: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if as_json {
        serde_json::to_writer_pretty(&mut out, report)?;
        return writeln!(out);
    }
    for CardReport { name, driver, modelled, model, firmware_version, guid, ports } in &report.cards {
        let kind = if *modelled { "modelled " } else { "" };
        let line = format!("{name}: {kind}{model}, firmware {firmware_version}, GUID {guid}, driver {driver}");
        writeln!(out, "{}", fabric::text::printable(&line))?;
        for PortReport { number, r#type, state, lid, rate, without_qp0 } in ports {
            let rate = rate.as_ref().map(|rate| format!(", {rate}")).unwrap_or_default();
            let lid = lid.map(|lid| format!(", LID {lid}")).unwrap_or_default();
            writeln!(out, "  port {number}: {type}, {state}{rate}{lid}")?;
            without_qp0.iter().try_for_each(|reason| writeln!(out, "    QP1 only: {reason}"))?;
        }
    }
    for SubnetReport { port_guid, role, switches, links, active_links, inactive, problems } in &report.subnets {
        writeln!(
            out,
            "subnet of port {port_guid} ({role}): {switches} switches, {active_links} of {links} links Active"
        )?;
        inactive.iter().try_for_each(|link| writeln!(out, "  not Active: {link}"))?;
        problems.iter().try_for_each(|problem| writeln!(out, "  {problem}"))?;
    }
    report.problems.iter().try_for_each(|problem| writeln!(out, "{problem}"))
}
