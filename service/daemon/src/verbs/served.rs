//! A context on one of the service's cards.

use context::{RemoteContext, own_memory};
use mad::PortState;
use protocol::{Reply, Request, VerbsDevice};
use sysfs::Card;
use verbs::Result;

use super::{Opened, refused};
use crate::config::CardMatch;

/// `None` if no service runs, or if the card may be one that it leaves to the kernel.
pub(super) fn open(wanted: Option<&str>) -> Result<Option<Opened>> {
    let Some(mut client) = client::service(None).map_err(refused)? else { return Ok(None) };
    let list = client.verbs_devices().map_err(refused)?;
    let meant = || list.devices.iter().filter(|device| wanted.is_none_or(|name| is_called(device, name)));
    let is_active = |device: &&VerbsDevice| device.status.ports.iter().any(|port| port.state == PortState::Active);
    let Some(listed) = meant().find(is_active).or(meant().next()) else {
        let names: Vec<_> = list.devices.iter().map(|device| device.status.name.as_str()).collect();
        return match wanted {
            _ if list.kernel_too => Ok(None),
            Some(name) if !names.is_empty() => {
                Err(refused(format!("there is no device {name:?}; the service has {}", names.join(", "))))
            }
            _ => Err(refused("the service has no card for this program; on the simulator, name a host with SIM_HOST")),
        };
    };
    let memory = own_memory(list.are_modelled).map_err(|error| refused(format!("/proc/self/mem: {error}")))?;
    let request = Request::OpenVerbs(listed.status.name.clone());
    let reply = client.call_with(&request, memory, |reply| (reply == Reply::Done).then_some(()));
    let ((), sockets) = reply.map_err(refused)?.map_err(refused)?;
    let device = verbs::open_context(|sink| Ok(Box::new(RemoteContext::new(sockets, sink)?)), ())?;
    let device = device.with_ids(super::connections::source(client, list.address.is_some()));
    Ok(Some(Opened { device, owner: None, board_id: Some(listed.board_id.clone()) }))
}

fn is_called(device: &VerbsDevice, name: &str) -> bool {
    let address = device.pci_address.as_deref().and_then(|address| address.parse().ok());
    let (named, guid) = (Some(device.status.name.clone()), Some(device.status.node_guid));
    let card = Card { name: named, guid, address: address.unwrap_or_default(), ..Card::default() };
    name == device.status.name || name.parse().is_ok_and(|name: CardMatch| name.matches(&card))
}
