//! Printing what a command has done, or what a dry run says that it would.

use std::io::{self, Write};
use std::process::ExitCode;

use protocol::control::{Forecast, Results, SubnetResult};
use serde_json::json;

use crate::exit::{COULD_NOT_RUN, FOUND_A_PROBLEM, complain};

pub fn print(results: &Results, is_reload: bool, as_json: bool) -> io::Result<ExitCode> {
    let (Results { changes, problems, subnets }, mut out) = (results, io::stdout().lock());
    if as_json {
        let mut all =
            json!({ "moved": subnets.iter().filter_map(|subnet| subnet.moved).sum::<usize>(), "subnets": subnets });
        for (key, lines) in [("changes", changes), ("problems", problems)] {
            if is_reload || !lines.is_empty() {
                all[key] = json!(lines);
            }
        }
        writeln!(out, "{all:#}")?;
    } else {
        let mark = if subnets.iter().any(|subnet| subnet.forecast.is_some()) { "(dry run) " } else { "" };
        changes.iter().try_for_each(|line| writeln!(out, "{mark}{line}"))?;
        if is_reload && changes.is_empty() && problems.is_empty() {
            writeln!(out, "the configuration has not changed")?;
        }
        subnets.iter().try_for_each(|subnet| print_subnet(&mut out, subnet))?;
    }
    problems.iter().for_each(complain);
    for SubnetResult { port_guid, problems, .. } in subnets {
        problems.iter().for_each(|problem| complain(format!("subnet of port {port_guid}: {problem}")));
    }
    let has_tried = |subnet: &SubnetResult| {
        subnet.moved.is_some() || subnet.forecast.is_some() || subnet.role == sm::Role::Master.name()
    };
    Ok(ExitCode::from(match is_reload || subnets.iter().any(has_tried) {
        false => COULD_NOT_RUN,
        true if problems.is_empty() && subnets.iter().all(|subnet| subnet.problems.is_empty()) => 0,
        true => FOUND_A_PROBLEM,
    }))
}

fn print_subnet(out: &mut impl Write, subnet: &SubnetResult) -> io::Result<()> {
    let place = format!("subnet of port {}", subnet.port_guid);
    match (&subnet.successor, subnet.moved, &subnet.forecast) {
        (Some(successor), _, None) => writeln!(out, "the manager on {successor} has taken over the {place}"),
        (Some(successor), _, Some(_)) => {
            writeln!(out, "the manager on {successor} would be asked to take over the {place}")
        }
        (None, Some(moved), None) => writeln!(out, "{moved} entries moved in the {place}"),
        (None, None, None) => Ok(()),
        (None, moved, Some(Forecast { restarted_links, p_key_changes, lid_changes })) => {
            let moved = moved.map_or("an unknown number of".into(), |moved| moved.to_string());
            let (links, ports) = (restarted_links.len(), p_key_changes.len());
            writeln!(
                out,
                "in the {place}, {links} links would restart, {ports} ports would get other P_Keys, and {moved} entries would move"
            )?;
            for (label, lines) in [("restart", restarted_links), ("P_Keys", p_key_changes), ("new LID", lid_changes)] {
                lines.iter().try_for_each(|line| writeln!(out, "  {label}: {line}"))?;
            }
            Ok(())
        }
    }
}
