//! Printing `qpzero ctl status`.

use std::io::{self, Write};
use std::process::ExitCode;

use protocol::control::{KeptOut, LastSweep, OtherManager, Routes, SubnetStatus};

use crate::exit::FOUND_A_PROBLEM;

pub fn print(subnets: &[SubnetStatus], as_json: bool) -> io::Result<ExitCode> {
    let mut out = io::stdout().lock();
    if as_json {
        writeln!(out, "{:#}", serde_json::json!({ "subnets": subnets }))?;
    } else if subnets.is_empty() {
        writeln!(out, "no subnet is managed: no port has link and can run a manager; see the log")?;
    } else {
        subnets.iter().try_for_each(|subnet| print_subnet(&mut out, subnet))?;
    }
    // What a standby has seen may be ten minutes old.
    let is_fine = |subnet: &SubnetStatus| {
        subnet.role == sm::Role::Standby.name() || subnet.inactive.is_empty() && subnet.problems.is_empty()
    };
    Ok(if !subnets.is_empty() && subnets.iter().all(is_fine) { ExitCode::SUCCESS } else { FOUND_A_PROBLEM.into() })
}

fn print_subnet(out: &mut impl Write, subnet: &SubnetStatus) -> io::Result<()> {
    let SubnetStatus { port_guid, role, priority, verdict, .. } = subnet;
    let yielded = if subnet.yielded { "; it has handed over, and stays back while that master lives" } else { "" };
    writeln!(out, "subnet of port {port_guid}: {role}, priority {priority}{yielded}")?;
    if let Some(LastSweep { seconds_ago, seconds, smps }) = subnet.last_sweep {
        writeln!(out, "  {verdict}\n  last sweep: {seconds_ago:.0} s ago, {smps} SMPs in {:.1} ms", seconds * 1e3)?;
    }
    if let Some(Routes { engine, sound, notes }) = &subnet.routes {
        writeln!(out, "  routes: {engine}, {}", if *sound { "proven sound" } else { "NOT sound" })?;
        notes.iter().try_for_each(|note| writeln!(out, "    {note}"))?;
    }
    for OtherManager { name, role, priority, qpzero, same_sm_key, .. } in &subnet.managers {
        let (kind, key) = (if *qpzero { ", qpzero" } else { "" }, if *same_sm_key { "" } else { ", another SM_Key" });
        writeln!(out, "  other manager: {name}: {role}, priority {priority}{kind}{key}")?;
    }
    for (label, all) in [("drained", &subnet.drained), ("damped", &subnet.damped)] {
        all.iter().try_for_each(|KeptOut { name, reason, .. }| writeln!(out, "  {label}: {name}: {reason}"))?;
    }
    subnet.problems.iter().try_for_each(|problem| writeln!(out, "  {problem}"))?;
    subnet.inactive.iter().try_for_each(|link| writeln!(out, "  not Active: {link}"))
}
