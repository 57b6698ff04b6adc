//! `ibstat`: the local adapters and their ports.

use std::process::ExitCode;
use std::sync::LazyLock;

use mad::number::stock;
use mad::{DeviceStatus, LinkLayer, NodeKind, PortStatus, Show, Speed};
use serde_json::{Value, json};

use super::dump;
use super::options::Basic;
use super::output::{self, FAILED, Outcome, Output, ToolError};

/// Show the local adapters and their ports
#[derive(clap::Args)]
pub struct Args {
    /// Only this adapter
    ca_name: Option<String>,
    /// Only this port
    port: Option<String>,
    /// List the adapters' names
    #[arg(short, long = "list_of_cas")]
    list: bool,
    /// Leave out the ports
    #[arg(short, long)]
    short: bool,
    /// List the ports' GUIDs
    #[arg(short, long = "port_list")]
    port_list: bool,
    #[command(flatten)]
    basic: Basic,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    output::run("ibstat", args.basic.json, |out| report(&args, out))
}

/// The local devices, by name.
pub fn devices(basic: &Basic) -> Result<Vec<DeviceStatus>, String> {
    let mut devices = client::devices(&basic.selector()).map_err(|error| error.to_string())?;
    devices.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(devices)
}

fn report(args: &Args, out: &mut Output) -> Outcome {
    let mut devices = devices(&args.basic).map_err(|cause| ToolError::exit(FAILED, cause))?;
    if let Some(name) = &args.ca_name {
        devices.retain(|device| device.name == *name);
        if devices.is_empty() {
            return Err(ToolError::exit(FAILED, format_args!("no device is called {name:?}; `ibstat -l` lists them")));
        }
    }
    out.list("devices");
    for mut device in devices {
        let kind = match device.kind {
            NodeKind::Adapter => "CA",
            NodeKind::Switch => "Switch",
            NodeKind::Router => "Router",
        };
        if args.port_list {
            let known = device.ports.iter().filter(|port| port.guid != 0);
            known.for_each(|port| writeln!(out, "{:#018x}", port.guid));
        } else if args.list {
            writeln!(out, "{}", device.name);
        } else if let Some(text) = args.port.as_ref().filter(|_| !args.short) {
            device.ports.retain(|port| u64::from(port.number) == stock::leading(text));
            let missing = || ToolError::exit(FAILED, format_args!("{} has no port {text}", device.name));
            let port = device.ports.first().ok_or_else(missing)?;
            writeln!(out, "{kind}: '{}'", device.name);
            print_port(port, "", out);
        } else {
            writeln!(out, "{kind} '{}'\n\t{kind} type: {}", device.name, device.model);
            let highest = device.ports.iter().map(|port| port.number).max();
            writeln!(out, "\tNumber of ports: {}", highest.unwrap_or(0));
            writeln!(out, "\tFirmware version: {}", device.firmware_version);
            writeln!(out, "\tHardware version: {}", device.hardware_version);
            writeln!(out, "\tNode GUID: {:#018x}", device.node_guid);
            writeln!(out, "\tSystem image GUID: {:#018x}", device.system_guid);
            device.ports.iter().filter(|_| !args.short).for_each(|port| print_port(port, "\t", out));
        }
        out.push("devices", || device_json(&device));
    }
    Ok(())
}

/// Where the kernel does not name a port's link layer, as under `ibsim-run`, stock calls it `IB`.
pub fn shown_link_layer(port: &PortStatus) -> &'static str {
    static UNNAMED: LazyLock<Vec<u64>> = LazyLock::new(|| {
        let ports = sysfs::System::host().devices().into_iter().flat_map(|device| device.ports);
        let unnamed = ports.filter(|port| matches!(port.link_layer.as_deref(), None | Some("IB")));
        unnamed.filter_map(|port| Some(port.gid? as u64)).collect()
    });
    if UNNAMED.contains(&port.guid) { "IB" } else { link_layer(port) }
}

fn link_layer(port: &PortStatus) -> &'static str {
    match port.link_layer {
        LinkLayer::InfiniBand => "InfiniBand",
        LinkLayer::Ethernet => "Ethernet",
    }
}

fn physical_state(port: &PortStatus) -> String {
    match port.physical_state {
        0 => "No state change".into(),
        code @ ..=7 => dump::words(Show::PhysicalState, code),
        _ => "???".into(),
    }
}

fn print_port(port: &PortStatus, indent: &str, out: &mut Output) {
    let rate = match port.rate.map_or((0, Speed::Sdr), |rate| (rate.mbps() / 1000, rate.speed)) {
        (gigabits, Speed::Fdr10) => format!("{gigabits} (FDR10)"),
        (2, _) => "2.5".into(),
        (gigabits, _) => gigabits.to_string(),
    };
    writeln!(out, "{indent}Port {}:", port.number);
    for (label, value) in [
        ("State", port.state.name().into()),
        ("Physical state", physical_state(port)),
        ("Rate", rate),
        ("Base lid", port.lid.to_string()),
        ("LMC", port.lmc.to_string()),
        ("SM lid", port.sm_lid.to_string()),
        ("Capability mask", format!("{:#010x}", port.capability_mask)),
        ("Port GUID", dump::guid(port.guid)),
        ("Link layer", shown_link_layer(port).into()),
    ] {
        writeln!(out, "{indent}{indent}{label}: {value}");
    }
}

pub fn device_json(device: &DeviceStatus) -> Value {
    let port = |port: &PortStatus| {
        json!({
            "number": port.number,
            "state": port.state.name(),
            "physical_state": physical_state(port),
            "rate": port.rate.map(|rate| rate.to_string()),
            "lid": port.lid,
            "lmc": port.lmc,
            "sm_lid": port.sm_lid,
            "capability_mask": port.capability_mask,
            "port_guid": dump::guid(port.guid),
            "gid": dump::gid(port.gid_prefix, port.guid),
            "link_layer": link_layer(port),
        })
    };
    json!({
        "name": device.name,
        "kind": super::scan::KINDS[device.kind as usize - 1],
        "model": device.model,
        "firmware_version": device.firmware_version,
        "hardware_version": device.hardware_version,
        "guid": dump::guid(device.node_guid),
        "system_guid": dump::guid(device.system_guid),
        "ports": device.ports.iter().map(port).collect::<Value>(),
    })
}
