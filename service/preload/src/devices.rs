//! Listing devices and ports.

use std::ffi::{CString, c_char, c_int, c_uint};
use std::ptr::null_mut;

use libc::{EINVAL, EIO, ENODEV, ENOMEM};
use mad::{DeviceStatus, LinkLayer, Rate};
use protocol::{PortChoice, Reply, Request};

use super::connection::{choice, report, with_connection};
use super::os::{fail, fixed_text, optional_text};

type Name = [u8; 20];

/// `umad_port_t`. The mask, prefix and GUID are big-endian.
#[repr(C)]
pub struct UmadPort {
    device: Name,
    number: c_int,
    lid: c_uint,
    lmc: c_uint,
    sm_lid: c_uint,
    sm_sl: c_uint,
    state: c_uint,
    physical_state: c_uint,
    gbps: c_uint,
    capability_mask: u32,
    gid_prefix: u64,
    guid: u64,
    pkey_count: c_uint,
    pkeys: *mut u16,
    link_layer: Name,
}

/// `umad_ca_t`. The GUIDs are big-endian.
#[repr(C)]
pub struct UmadCa {
    name: Name,
    node_type: c_uint,
    last_port: c_int,
    firmware_version: [u8; 20],
    model: [u8; 40],
    hardware_version: [u8; 20],
    node_guid: u64,
    system_guid: u64,
    ports: [*mut UmadPort; PORTS],
}

/// `UMAD_CA_MAX_PORTS`.
const PORTS: usize = 10;

/// `struct umad_ca_pair`.
#[repr(C)]
pub struct UmadCaPair {
    smi_name: Name,
    smi_port: u32,
    gsi_name: Name,
    gsi_port: u32,
}

/// `struct umad_device_node`.
#[repr(C)]
pub struct UmadDeviceNode {
    next: *mut UmadDeviceNode,
    name: *mut c_char,
}

/// The error is an errno value, here and below.
fn devices() -> Result<Vec<DeviceStatus>, c_int> {
    let listed = |reply: Reply| if let Reply::Devices { devices, .. } = reply { Some(devices) } else { None };
    let devices = with_connection(|mut service| service.call(&Request::Devices, listed));
    devices.map_err(|refusal| -report(refusal))
}

pub fn find(choice: PortChoice) -> Result<(DeviceStatus, u8), c_int> {
    match with_connection(|mut service| service.port(&Request::Find(choice))) {
        Ok((device, port, _)) => Ok((device, port)),
        // Programs probe for ports, so a missing one is not explained.
        Err(refusal) if refusal.errno() == ENODEV => Err(ENODEV),
        Err(refusal) => Err(-report(refusal)),
    }
}

/// Ethernet ports count here, though none can be opened.
fn device(name: Option<String>) -> Result<DeviceStatus, c_int> {
    match name {
        Some(name) => devices()?.into_iter().find(|device| device.name == name).ok_or(ENODEV),
        None => match find(PortChoice::default()) {
            Err(ENODEV) => devices()?.into_iter().next().ok_or(ENODEV),
            found => found.map(|(device, _)| device),
        },
    }
}

fn port(device: &DeviceStatus, number: u8) -> Option<UmadPort> {
    let port = device.ports.iter().find(|port| port.number == number)?;
    let pkeys: Box<[u16]> = if port.pkeys.is_empty() { [0xffff].into() } else { port.pkeys[..].into() };
    Some(UmadPort {
        device: fixed_text(&device.name),
        number: number.into(),
        lid: port.lid.into(),
        lmc: port.lmc.into(),
        sm_lid: port.sm_lid.into(),
        sm_sl: port.sm_sl.into(),
        state: port.state as c_uint,
        physical_state: port.physical_state.into(),
        gbps: port.rate.map_or(0, Rate::mbps) / 1000,
        capability_mask: port.capability_mask.to_be(),
        gid_prefix: port.gid_prefix.to_be(),
        guid: port.guid.to_be(),
        pkey_count: pkeys.len() as c_uint,
        pkeys: Box::into_raw(pkeys).cast(),
        link_layer: fixed_text(if port.link_layer == LinkLayer::Ethernet { "Ethernet" } else { "InfiniBand" }),
    })
}

fn last_port(device: &DeviceStatus) -> u8 {
    device.ports.iter().map(|port| port.number).max().unwrap_or(0).min(PORTS as u8 - 1)
}

fn pair(device: &DeviceStatus, port: u8) -> UmadCaPair {
    let name = fixed_text(&device.name);
    UmadCaPair { smi_name: name, smi_port: port.into(), gsi_name: name, gsi_port: port.into() }
}

/// Writes as many items as there is room for, and returns how many.
unsafe fn fill<T>(array: *mut T, room: usize, items: impl Iterator<Item = T>) -> c_int {
    // SAFETY: the caller's array holds `room` items.
    items.take(room).enumerate().map(|(index, item)| unsafe { array.add(index).write(item) }).count() as c_int
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_get_cas_names(names: *mut Name, room: c_int) -> c_int {
    // SAFETY: the caller's array holds `room` names.
    unsafe {
        fill(names, room.max(0) as usize, devices().unwrap_or_default().iter().map(|device| fixed_text(&device.name)))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_get_ca_portguids(name: *const c_char, guids: *mut u64, room: c_int) -> c_int {
    // SAFETY: the caller passes null or a C string.
    let Ok(device) = device(unsafe { optional_text(name) }).map_err(fail) else { return -1 };
    let guid = |number| device.ports.iter().find(|port| port.number == number).map_or(0, |port| port.guid.to_be());
    match last_port(&device) {
        _ if guids.is_null() => 0,
        last if c_int::from(last) >= room => -ENOMEM,
        // SAFETY: the caller's array holds `room` GUIDs.
        last => unsafe { fill(guids, room as usize, (0..=last).map(guid)) },
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_get_ca(name: *const c_char, out: *mut UmadCa) -> c_int {
    // SAFETY: the caller passes null or a C string.
    let device = match device(unsafe { optional_text(name) }) {
        Ok(device) => device,
        Err(errno) => return fail(errno),
    };
    let boxed_port = |number| port(&device, number as u8).map_or(null_mut(), |port| Box::into_raw(Box::new(port)));
    let ca = UmadCa {
        name: fixed_text(&device.name),
        node_type: device.kind as c_uint,
        last_port: last_port(&device).into(),
        firmware_version: fixed_text(&device.firmware_version),
        model: fixed_text(&device.model),
        hardware_version: fixed_text(&device.hardware_version),
        node_guid: device.node_guid.to_be(),
        system_guid: device.system_guid.to_be(),
        ports: std::array::from_fn(boxed_port),
    };
    // SAFETY: the caller passes room for the structure.
    unsafe { out.write(ca) };
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_release_ca(ca: Option<&mut UmadCa>) -> c_int {
    let Some(ca) = ca else { return -ENODEV };
    for port in ca.ports.iter_mut().map(std::mem::take).filter(|port| !port.is_null()) {
        // SAFETY: `umad_get_ca` boxed it, and its pointer is now gone.
        unsafe { umad_release_port(Some(&mut Box::from_raw(port))) };
    }
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_get_port(name: *const c_char, number: c_int, out: *mut UmadPort) -> c_int {
    // SAFETY: the caller passes null or a C string.
    let found = match unsafe { choice(name, number) } {
        PortChoice { device: name @ Some(_), port: Some(number) } => device(name).map(|device| (device, number)),
        open => find(open),
    };
    let (device, number) = match found {
        Ok(found) => found,
        Err(errno) => return fail(errno),
    };
    let Some(port) = port(&device, number) else { return fail(EIO) };
    // SAFETY: the caller passes room for the structure.
    unsafe { out.write(port) };
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_release_port(port: Option<&mut UmadPort>) -> c_int {
    let Some(port) = port else { return -ENODEV };
    let (pkeys, count) = (std::mem::take(&mut port.pkeys), std::mem::take(&mut port.pkey_count));
    if !pkeys.is_null() {
        // SAFETY: `port` boxed this many, and their pointer is now gone.
        drop(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(pkeys, count as usize)) });
    }
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn umad_get_ca_device_list() -> *mut UmadDeviceNode {
    let listed = devices();
    let errno = listed.as_ref().err().copied().unwrap_or(0);
    let list = listed.unwrap_or_default().into_iter().rev().fold(null_mut(), |next, device| {
        Box::into_raw(Box::new(UmadDeviceNode { next, name: CString::new(device.name).unwrap_or_default().into_raw() }))
    });
    // Callers tell an empty list from a failure by errno.
    fail(errno);
    list
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_free_ca_device_list(mut head: *mut UmadDeviceNode) {
    while !head.is_null() {
        // SAFETY: `umad_get_ca_device_list` made each node and name, and the caller gives them up.
        head = unsafe {
            let node = Box::from_raw(head);
            drop(CString::from_raw(node.name));
            node.next
        };
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_get_smi_gsi_pairs(pairs: *mut UmadCaPair, room: usize) -> c_int {
    let usable = devices()
        .unwrap_or_default()
        .into_iter()
        .filter_map(|device| find(PortChoice { device: Some(device.name), port: None }).ok());
    // SAFETY: the caller's array holds `room` pairs.
    unsafe { fill(pairs, room, usable.map(|(device, port)| pair(&device, port))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_get_smi_gsi_pair_by_ca_name(
    name: *const c_char,
    port: u8,
    out: *mut UmadCaPair,
    _: c_uint,
) -> c_int {
    if out.is_null() {
        return fail(EINVAL);
    }
    // SAFETY: the caller passes null or a C string.
    let (device, port) = match find(unsafe { choice(name, port.into()) }) {
        Ok(found) => found,
        Err(errno) => return fail(errno),
    };
    // SAFETY: the caller passes room for the structure.
    unsafe { out.write(pair(&device, port)) };
    0
}
