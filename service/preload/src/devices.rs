//! Listing devices and ports.

use std::ffi::{CString, c_char, c_int, c_uint};
use std::ptr::null_mut;

use protocol::{Choice, Device, Reply, Request};

use crate::link::{choice, explain, with_link};
use crate::os::{EINVAL, EIO, ENODEV, ENOMEM, fail, fixed_text, optional_text};

type Name = [u8; 20];

/// `umad_port_t`. The mask, prefix and GUID are big-endian.
#[repr(C)]
pub struct Port {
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
pub struct Adapter {
    name: Name,
    node_type: c_uint,
    last_port: c_int,
    firmware_version: [u8; 20],
    model: [u8; 40],
    hardware_version: [u8; 20],
    node_guid: u64,
    system_guid: u64,
    ports: [*mut Port; PORTS],
}

/// `UMAD_CA_MAX_PORTS`.
const PORTS: usize = 10;

/// `struct umad_ca_pair`.
#[repr(C)]
pub struct Pair {
    smi_name: Name,
    smi_port: u32,
    gsi_name: Name,
    gsi_port: u32,
}

/// `struct umad_device_node`.
#[repr(C)]
pub struct Node {
    next: *mut Node,
    name: *mut c_char,
}

fn devices() -> Vec<Device> {
    let devices = with_link(|mut link| {
        link.call(
            &Request::Devices,
            |reply| {
                if let Reply::Devices { devices, .. } = reply { Some(devices) } else { None }
            },
        )
    });
    devices.inspect_err(explain).unwrap_or_default()
}

pub fn find(choice: Choice) -> Option<(Device, u8)> {
    with_link(|mut link| link.port(&Request::Find { choice })).ok().map(|(device, port, _)| (device, port))
}

/// Ethernet ports count here, though none can be opened.
fn device(name: Option<String>) -> Option<Device> {
    match name {
        Some(name) => devices().into_iter().find(|device| device.name == name),
        None => find(Choice::default()).map(|(device, _)| device).or_else(|| devices().into_iter().next()),
    }
}

fn port(device: &Device, number: u8) -> Option<Port> {
    let port = device.ports.iter().find(|port| port.number == number)?;
    let pkeys: Box<[u16]> = if port.pkeys.is_empty() { [0xffff].into() } else { port.pkeys[..].into() };
    Some(Port {
        device: fixed_text(&device.name),
        number: number.into(),
        lid: port.lid.into(),
        lmc: port.lmc.into(),
        sm_lid: port.sm_lid.into(),
        sm_sl: port.sm_sl.into(),
        state: port.state.into(),
        physical_state: port.physical_state.into(),
        gbps: port.mbps / 1000,
        capability_mask: port.capability_mask.to_be(),
        gid_prefix: port.gid_prefix.to_be(),
        guid: port.guid.to_be(),
        pkey_count: pkeys.len() as c_uint,
        pkeys: Box::into_raw(pkeys).cast(),
        link_layer: fixed_text(if port.is_ethernet { "Ethernet" } else { "InfiniBand" }),
    })
}

fn last_port(device: &Device) -> u8 {
    device.ports.iter().map(|port| port.number).max().unwrap_or(0).min(PORTS as u8 - 1)
}

fn pair(device: &Device, port: u8) -> Pair {
    let name = fixed_text(&device.name);
    Pair { smi_name: name, smi_port: port.into(), gsi_name: name, gsi_port: port.into() }
}

/// Writes as many items as there is room for, and returns how many.
unsafe fn fill<T>(array: *mut T, room: usize, items: impl Iterator<Item = T>) -> c_int {
    // SAFETY: the caller's array holds `room` items.
    items.take(room).enumerate().map(|(index, item)| unsafe { array.add(index).write(item) }).count() as c_int
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_get_cas_names(names: *mut Name, room: c_int) -> c_int {
    // SAFETY: the caller's array holds `room` names.
    unsafe { fill(names, room.max(0) as usize, devices().iter().map(|device| fixed_text(&device.name))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_get_ca_portguids(name: *const c_char, guids: *mut u64, room: c_int) -> c_int {
    // SAFETY: the caller passes null or a C string.
    let Some(device) = device(unsafe { optional_text(name) }) else { return -1 };
    let guid = |number| device.ports.iter().find(|port| port.number == number).map_or(0, |port| port.guid.to_be());
    match last_port(&device) {
        _ if guids.is_null() => 0,
        last if c_int::from(last) >= room => -ENOMEM,
        // SAFETY: the caller's array holds `room` GUIDs.
        last => unsafe { fill(guids, room as usize, (0..=last).map(guid)) },
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_get_ca(name: *const c_char, out: *mut Adapter) -> c_int {
    // SAFETY: the caller passes null or a C string.
    let Some(device) = device(unsafe { optional_text(name) }) else { return fail(ENODEV) };
    let boxed_port = |number| port(&device, number as u8).map_or(null_mut(), |port| Box::into_raw(Box::new(port)));
    let adapter = Adapter {
        name: fixed_text(&device.name),
        node_type: device.node_type.into(),
        last_port: last_port(&device).into(),
        firmware_version: fixed_text(&device.firmware_version),
        model: fixed_text(&device.model),
        hardware_version: fixed_text(&device.hardware_version),
        node_guid: device.node_guid.to_be(),
        system_guid: device.system_guid.to_be(),
        ports: std::array::from_fn(boxed_port),
    };
    // SAFETY: the caller passes room for the structure.
    unsafe { out.write(adapter) };
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_release_ca(adapter: Option<&mut Adapter>) -> c_int {
    let Some(adapter) = adapter else { return -ENODEV };
    for port in adapter.ports.iter_mut().map(std::mem::take).filter(|port| !port.is_null()) {
        // SAFETY: `umad_get_ca` boxed it, and its pointer is now gone.
        unsafe { umad_release_port(Some(&mut Box::from_raw(port))) };
    }
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_get_port(name: *const c_char, number: c_int, out: *mut Port) -> c_int {
    // SAFETY: the caller passes null or a C string.
    let found = match unsafe { choice(name, number) } {
        Choice { device: name @ Some(_), port: Some(number) } => device(name).map(|device| (device, number)),
        open => find(open),
    };
    let Some((device, number)) = found else { return fail(ENODEV) };
    let Some(port) = port(&device, number) else { return fail(EIO) };
    // SAFETY: the caller passes room for the structure.
    unsafe { out.write(port) };
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_release_port(port: Option<&mut Port>) -> c_int {
    let Some(port) = port else { return -ENODEV };
    let (pkeys, count) = (std::mem::take(&mut port.pkeys), std::mem::take(&mut port.pkey_count));
    if !pkeys.is_null() {
        // SAFETY: `port` boxed this many, and their pointer is now gone.
        drop(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(pkeys, count as usize)) });
    }
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn umad_get_ca_device_list() -> *mut Node {
    let list = devices().into_iter().rev().fold(null_mut(), |next, device| {
        Box::into_raw(Box::new(Node { next, name: CString::new(device.name).unwrap_or_default().into_raw() }))
    });
    // Callers tell an empty list from a failure by errno.
    fail(0);
    list
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_free_ca_device_list(mut head: *mut Node) {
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
pub unsafe extern "C" fn umad_get_smi_gsi_pairs(pairs: *mut Pair, room: usize) -> c_int {
    let usable = devices().into_iter().filter_map(|device| find(Choice { device: Some(device.name), port: None }));
    // SAFETY: the caller's array holds `room` pairs.
    unsafe { fill(pairs, room, usable.map(|(device, port)| pair(&device, port))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_get_smi_gsi_pair_by_ca_name(
    name: *const c_char,
    port: u8,
    out: *mut Pair,
    _: c_uint,
) -> c_int {
    if out.is_null() {
        return fail(EINVAL);
    }
    // SAFETY: the caller passes null or a C string.
    let Some((device, port)) = find(unsafe { choice(name, port.into()) }) else {
        return fail(ENODEV);
    };
    // SAFETY: the caller passes room for the structure.
    unsafe { out.write(pair(&device, port)) };
    0
}
