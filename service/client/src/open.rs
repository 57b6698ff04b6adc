//! Finding a port: on a named socket, else on the system's service, else through libibumad.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use mad::{DeviceStatus, MadPort, PortError};

use crate::choice::choose;
use crate::client::Client;
use crate::umad::{self, UmadPort};

/// Where the system's service listens.
pub const SYSTEM_SOCKET: &str =
    if cfg!(target_os = "freebsd") { "/var/run/qpzero/socket" } else { "/run/qpzero/socket" };

/// Which port is meant. What is left out is chosen.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    /// From `--socket`. Without it, `QPZERO_SOCKET` counts.
    pub socket: Option<PathBuf>,
    /// From `-C`.
    pub device: Option<String>,
    /// From `-P`.
    pub port: Option<u8>,
}

/// The socket that the flag or else the environment names.
pub fn named_socket(flag: Option<&Path>) -> Option<PathBuf> {
    flag.map(PathBuf::from)
        .or_else(|| std::env::var_os("QPZERO_SOCKET").filter(|path| !path.is_empty()).map(PathBuf::from))
}

/// Connects to the named socket, which must answer, or else to the system's service if it runs.
pub fn service(socket: Option<&Path>) -> Result<Option<Client>, PortError> {
    service_for(socket, None)
}

/// The same, where `host` stands in for `SIM_HOST`.
pub(crate) fn service_for(socket: Option<&Path>, host: Option<&str>) -> Result<Option<Client>, PortError> {
    let named = named_socket(socket);
    let path = named.as_deref().unwrap_or(Path::new(SYSTEM_SOCKET));
    let host = host.map_or_else(|| std::env::var("SIM_HOST").unwrap_or_default(), String::from);
    match Client::connect(path, &host) {
        Ok(client) => Ok(Some(client)),
        Err(_) if named.is_none() => Ok(None),
        Err(error) => {
            let remedy = match error.kind() {
                ErrorKind::PermissionDenied => {
                    "run as its owner, or join the group that the config's socket_group names"
                }
                _ => "start `qpzero up` or `qpzero sim` on it, or correct --socket or QPZERO_SOCKET",
            };
            Err(PortError::Failed(format!("the socket {} does not answer: {error}; {remedy}", path.display())))
        }
    }
}

/// Every local device, whatever the selector's device and port.
pub fn devices(selector: &Selector) -> Result<Vec<DeviceStatus>, PortError> {
    Ok(AllDevices::list(selector)?.devices)
}

/// Opens the port that the selector means.
pub fn open(selector: &Selector) -> Result<Box<dyn MadPort>, PortError> {
    let all = AllDevices::list(selector)?;
    let (device, port) = choose(&all.devices, selector.device.as_deref(), selector.port).map_err(|error| {
        PortError::Refused(all.skipped.iter().fold(error.to_string(), |text, line| text + "\n  " + line))
    })?;
    let is_served = all.devices[..all.served].iter().any(|served| std::ptr::eq(served, device));
    match all.client.filter(|_| is_served) {
        Some(client) => Ok(Box::new(client.open(Some(&device.name), Some(port.number))?)),
        None => Ok(Box::new(UmadPort::open(&device.name, port.number)?)),
    }
}

struct AllDevices {
    client: Option<Client>,
    /// The service's first, then the kernel's.
    devices: Vec<DeviceStatus>,
    served: usize,
    /// The devices and sockets that were passed over, each with the reason.
    skipped: Vec<String>,
}

impl AllDevices {
    fn list(selector: &Selector) -> Result<Self, PortError> {
        let mut client = service(selector.socket.as_deref())?;
        let (mut devices, kernel_too) = client.as_mut().map(Client::devices).transpose()?.unwrap_or((Vec::new(), true));
        let (served, mut skipped) = (devices.len(), Vec::new());
        if kernel_too {
            let listing = umad::list(&sysfs::System::host());
            devices.extend(listing.devices);
            skipped = listing.skipped;
        }
        let is_denied =
            || std::fs::metadata(SYSTEM_SOCKET).map_or_else(|e| e.kind() == ErrorKind::PermissionDenied, |_| true);
        if client.is_none() && is_denied() {
            skipped.push(format!(
                "{SYSTEM_SOCKET}: it does not answer this user; check that the service runs, and its socket_group"
            ));
        }
        Ok(Self { client, devices, served, skipped })
    }
}
