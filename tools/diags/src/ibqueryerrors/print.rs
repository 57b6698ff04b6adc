//! The report of `ibqueryerrors`.

use fabric::counters::errors::{Checked, Count, CountedNode, FailedQuery, Reading};
use fabric::query::{QueryError, Target};
use mad::Attribute;
use mad::attr::ClassPortInfo;
use mad::perf::groups::{RECEIVE_ERROR_DETAILS, TRANSMIT_DISCARD_DETAILS};
use mad::perf::{ALL_PORTS, PortCounters, PortCountersExtended};
use serde_json::{Value, json};

use super::Args;
use super::limits::Limits;
use crate::names::Names;
use crate::output::Output;
use crate::scan::NodeRef;
use crate::scan::link::NO_FAR_END;
use crate::{dump, stock_errors};

#[derive(Default, serde::Serialize)]
struct Summary {
    nodes_checked: usize,
    bad_nodes: usize,
    ports_checked: usize,
    bad_ports: usize,
    failed_queries: usize,
}

pub struct Printer<'a> {
    args: &'a Args,
    limits: &'a Limits,
    names: Names,
    out: &'a mut Output,
    summary: Summary,
}

impl<'a> Printer<'a> {
    pub fn new(args: &'a Args, limits: &'a Limits, names: Names, out: &'a mut Output) -> Self {
        out.list("ports");
        Self { args, limits, names, out, summary: Summary::default() }
    }

    pub fn node(&mut self, checked: &Checked<NodeRef>) {
        let (node, name) = (checked.node, checked.node.name(&self.names));
        self.summary.nodes_checked += 1;
        self.summary.ports_checked += checked.ports_checked;
        checked.failed.iter().for_each(|failed| self.failure(&name, &Target::at(node.lid(failed.port)), failed));

        let shown = checked.readings.iter().filter(|reading| self.args.counters || !reading.errors.is_empty());
        for (index, reading) in shown.enumerate() {
            match (index, self.args.counters, node.is_switch()) {
                (0, true, _) => {
                    writeln!(self.out, "Data Counters for {:#x} \"{name}\"", node.guid())
                }
                (0, false, true) => {
                    writeln!(self.out, "Errors for {:#x} \"{name}\"", node.info.port_guid())
                }
                (0, false, false) => writeln!(self.out, "Errors for \"{name}\""),
                _ => {}
            }
            self.summary.bad_nodes += usize::from(index == 0 && !self.args.counters);
            if reading.port != ALL_PORTS || node.is_switch() {
                self.reading(node, reading);
            }
        }
    }

    /// The lines are those of infiniband-diags/ibqueryerrors.c.
    fn failure(&mut self, name: &str, to: &Target, failed: &FailedQuery) {
        let FailedQuery { attribute, port, is_clear, ref cause } = *failed;
        self.summary.failed_queries += usize::from(!is_clear);
        if failed.is_serious() {
            self.out.found_a_problem();
        }
        self.out.flush();
        stock_errors::query_failed(to, cause);
        let reader = if self.args.counters { "print_data_cnts" } else { "print_errors" };
        let warn = |function, what| {
            stock_errors::ibwarn(function, format_args!("{what} query failed on {name}, {to} port {port}"))
        };
        match (attribute, is_clear) {
            (PortCounters::ID, true) => stock_errors::line(format_args!("Failed to reset errors {name} port {port}")),
            (PortCountersExtended::ID, true) => {
                stock_errors::line(format_args!("Failed to reset extended data counters {name}, {to} port {port}"))
            }
            (_, true) => {}
            (ClassPortInfo::ID, _) => warn("query_cap_mask", "classportinfo"),
            (PortCounters::ID, _) => warn(reader, "IB_GSI_PORT_COUNTERS"),
            (PortCountersExtended::ID, _) => warn(reader, "IB_GSI_PORT_COUNTERS_EXT"),
            _ if attribute == RECEIVE_ERROR_DETAILS.id => warn("query_and_dump", RECEIVE_ERROR_DETAILS.name),
            _ => warn("query_and_dump", TRANSMIT_DISCARD_DETAILS.name),
        }
        let action = if is_clear { "clearing" } else { "reading" };
        let message = format!("\"{name}\", {action} attribute {attribute:#x} of port {port}: {cause}");
        // Stock's lines give a cause only for a timeout.
        if *cause == QueryError::TimedOut { self.out.note(message) } else { self.out.warn(message) }
    }

    fn reading(&mut self, node: NodeRef, reading: &Reading) {
        let port = node.port(reading.port);
        let guid = if self.args.counters { node.guid() } else { port.map_or(node.info.port_guid(), |port| port.guid) };
        let number = port.map_or("ALL".into(), |port| port.number.to_string());
        write!(self.out, "   GUID {guid:#x} port {number}:");
        for error in &reading.errors {
            self.count(&error.count, error.count.field.width == 64);
            error.causes.iter().for_each(|cause| self.count(cause, false));
        }
        let traffic = reading.traffic.iter().filter(|count| self.args.counters || count.value != 0);
        traffic.for_each(|count| self.count(count, true));
        writeln!(self.out);

        let Some(port) = port else { return };
        self.summary.bad_ports += usize::from(!self.args.counters);
        if self.args.report_port {
            let far_end = port.far_end(true, &self.names);
            let (lid, far_end) = (port.shown_lid(), far_end.as_deref().unwrap_or(NO_FAR_END));
            writeln!(self.out, "       Link info: {lid:6}{} =={}==>  {far_end}", port.numbers(), port.condition());
        }
        self.out.push("ports", || {
            let object = |counts: &mut dyn Iterator<Item = &Count>| {
                counts.map(|count| (count.field.name, count.value)).collect::<Value>()
            };
            json!({
                "guid": dump::guid(node.guid()),
                "name": node.name(&self.names),
                "port": port.json(&self.names),
                "errors": object(&mut reading.errors.iter().map(|error| &error.count)),
                "causes": object(&mut reading.errors.iter().flat_map(|error| &error.causes)),
                "traffic": object(&mut reading.traffic.iter()),
            })
        });
    }

    fn count(&mut self, Count { field, value }: &Count, with_unit: bool) {
        write!(self.out, " [{} == {value}", field.label);
        if with_unit {
            write!(self.out, " ({})", with_prefix(*value, field.name.ends_with("_data")));
        }
        write!(self.out, "]");
    }

    pub fn summary(self) {
        let Self { summary, out, limits, .. } = self;
        let Summary { nodes_checked, bad_nodes, ports_checked, bad_ports, failed_queries } = summary;
        writeln!(out, "\n## Summary: {nodes_checked} nodes checked, {bad_nodes} bad nodes found");
        writeln!(out, "##          {ports_checked} ports checked, {bad_ports} ports have errors beyond threshold");
        match &limits.thresholds {
            Some(thresholds) => {
                let each: String = thresholds.iter().map(|(name, value)| format!("[{name} = {value}]")).collect();
                writeln!(out, "## Thresholds: {each}");
            }
            None => writeln!(out, "## (null)"),
        }
        if failed_queries > 0 {
            writeln!(out, "##          {failed_queries} PMA query failures");
        }
        writeln!(out, "## Suppressed:{}", limits.suppressed.iter().map(|name| format!(" {name}")).collect::<String>());
        out.set("summary", json!(summary));
        if bad_ports > 0 {
            out.found_a_problem();
        }
    }
}

/// Such as `1.500K`, or for a counter of four-byte words `6.000KB`. Single precision gives stock's digits
/// (infiniband-diags/ibdiag_common.c `conv_cnt_human_readable`).
fn with_prefix(count: u64, words: bool) -> String {
    let mut power = count.max(1).ilog2() / 10;
    let mut scaled = count as f32 / (1u64 << (10 * power)) as f32;
    if words {
        scaled *= 4.0;
        if scaled > 1024.0 {
            (scaled, power) = (scaled / 1024.0, power + 1);
        }
    }
    let prefix = ["", "K", "M", "G", "T", "P", "E"][power as usize];
    format!("{scaled:5.3}{prefix}{}", if words { "B" } else { "" })
}
