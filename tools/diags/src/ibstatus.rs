//! `ibstatus`: the local ports, in the words of Linux's sysfs (drivers/infiniband/core/sysfs.c).

use std::process::ExitCode;

use mad::{DeviceStatus, PortStatus, Show};

use super::dump;
use super::ibstat::{device_json, devices, shown_link_layer};
use super::options::Basic;
use super::output::{self, FAILED, Outcome, Output, ToolError};

/// Show the address, state and rate of the local ports
#[derive(clap::Args)]
pub struct Args {
    /// Only these adapters or ports
    #[arg(value_name = "DEVICE[:PORT]")]
    ports: Vec<String>,
    #[command(flatten)]
    basic: Basic,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    output::run("ibstatus", args.basic.json, |out| report(&args, out))
}

fn report(args: &Args, out: &mut Output) -> Outcome {
    let (devices, why_none) = match devices(&args.basic) {
        Ok(devices) => (devices, "no such device was found".into()),
        Err(cause) => (Vec::new(), cause),
    };
    let fatal = |out: &mut Output, message: &str| {
        writeln!(out, "Fatal error:  {message}");
        Err(ToolError::exit(FAILED, &why_none))
    };
    out.list("devices");
    if args.ports.is_empty() {
        if devices.is_empty() {
            return fatal(out, "No devices");
        }
        devices.iter().for_each(|device| print_device(device, out));
    }
    for wanted in &args.ports {
        let (name, number) = wanted.split_once(':').unwrap_or((wanted, ""));
        let Some(mut device) = devices.iter().find(|device| device.name == name).cloned() else {
            return fatal(out, &format!("device '{name}': sys files not found (/sys/class/infiniband/{name}/ports)"));
        };
        device.ports.retain(|port| number.is_empty() || port.number.to_string() == number);
        if device.ports.is_empty() {
            let mut values = ["unknown"; 7].map(String::from);
            values[6] = "IB".into();
            print_port(name, number, values, out);
        }
        print_device(&device, out);
    }
    Ok(())
}

fn print_device(device: &DeviceStatus, out: &mut Output) {
    for port in &device.ports {
        print_port(&device.name, &port.number.to_string(), values(port), out);
    }
    out.push("devices", || device_json(device));
}

fn print_port(device: &str, number: &str, values: [String; 7], out: &mut Output) {
    let labels = ["default gid:", "base lid:", "sm lid:\t", "state:\t", "phys state:", "rate:\t", "link_layer:"];
    writeln!(out, "Infiniband device '{device}' port {number} status:");
    labels.iter().zip(values).for_each(|(label, value)| writeln!(out, "\t{label}\t {value}"));
    writeln!(out);
}

fn values(port: &PortStatus) -> [String; 7] {
    let gid = std::net::Ipv6Addr::from(u128::from(port.gid_prefix) << 64 | u128::from(port.guid));
    let state = ["DOWN", "INIT", "ARMED", "ACTIVE"][port.state as usize - 1];
    let physical = match port.physical_state {
        code @ 1..=6 => dump::words(Show::PhysicalState, code),
        7 => "Phy Test".into(),
        _ => "<unknown>".into(),
    };
    let rate = port.rate.map_or("unknown".into(), |rate| {
        let gigabits = f64::from(rate.mbps()) / 1000.0;
        format!("{gigabits} Gb/sec ({}X {})", rate.width.lanes(), rate.speed.name())
    });
    [
        gid.segments().map(|group| format!("{group:04x}")).join(":"),
        format!("{:#x}", port.lid),
        format!("{:#x}", port.sm_lid),
        format!("{}: {state}", port.state as u8),
        format!("{}: {physical}", port.physical_state),
        rate,
        shown_link_layer(port).into(),
    ]
}
