//! The devices that libibumad lists.

use std::ffi::c_int;
use std::io;

use super::bindings::{UMAD_CA_NAME_LEN, UMAD_MAX_PORTS, umad_ca_t, umad_port_t};
use super::{Library, c_name, check, text};

/// A copy of `umad_ca_t`, in host byte order.
#[derive(Debug, Clone)]
pub struct Device {
    pub name: String,
    pub node_type: u8,
    pub model: String,
    pub firmware: String,
    pub hardware: String,
    pub node_guid: u64,
    pub system_guid: u64,
    pub ports: Vec<DevicePort>,
}

/// A copy of `umad_port_t`, in host byte order.
#[derive(Debug, Clone)]
pub struct DevicePort {
    pub number: u8,
    pub lid: u16,
    pub lmc: u8,
    pub sm_lid: u16,
    pub sm_sl: u8,
    pub state: u8,
    pub physical_state: u8,
    /// Whole gigabits a second.
    pub rate: u32,
    pub capability_mask: u32,
    pub gid_prefix: u64,
    pub guid: u64,
    pub pkeys: Vec<u16>,
    pub link_layer: String,
}

impl Library {
    /// The names of the adapters, switches and routers, sorted.
    ///
    /// On a host without any, the library invents one, `mthca0`, which [`Self::device`] then
    /// fails to find (libibumad/umad.c `umad_get_cas_names`).
    pub fn device_names(self) -> Vec<String> {
        let mut names = [[0; UMAD_CA_NAME_LEN as usize]; UMAD_MAX_PORTS as usize];
        // SAFETY: the array has room for as many names as we say.
        let count = unsafe { self.0.umad_get_cas_names(names.as_mut_ptr(), names.len() as c_int) };
        names.iter().take(check(count).unwrap_or(0) as usize).map(|name| text(name)).collect()
    }

    /// One device with all its ports. A single unreadable attribute fails the whole call.
    pub fn device(self, name: &str) -> io::Result<Device> {
        let name = c_name(name)?;
        let mut raw = umad_ca_t::default();
        // SAFETY: both pointers are valid for the call.
        check(unsafe { self.0.umad_get_ca(name.as_ptr(), &mut raw) })?;
        // SAFETY: after success each entry is null or a filled port, which lives until the release.
        let ports = raw
            .ports
            .iter()
            .filter_map(|port| unsafe { port.as_ref().map(|port| copy_port(port)) })
            .collect();
        let device = Device {
            name: text(&raw.ca_name),
            node_type: raw.node_type as u8,
            model: text(&raw.ca_type),
            firmware: text(&raw.fw_ver),
            hardware: text(&raw.hw_ver),
            node_guid: u64::from_be(raw.node_guid),
            system_guid: u64::from_be(raw.system_guid),
            ports,
        };
        // SAFETY: `raw` was filled by `umad_get_ca` and is released once.
        unsafe { self.0.umad_release_ca(&mut raw) };
        Ok(device)
    }
}

/// # Safety
///
/// `raw.pkeys` is null or points to `raw.pkeys_size` keys.
unsafe fn copy_port(raw: &umad_port_t) -> DevicePort {
    let pkeys = if raw.pkeys.is_null() {
        Vec::new()
    } else {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(raw.pkeys, raw.pkeys_size as usize) }.to_vec()
    };
    DevicePort {
        number: raw.portnum as u8,
        lid: raw.base_lid as u16,
        lmc: raw.lmc as u8,
        sm_lid: raw.sm_lid as u16,
        sm_sl: raw.sm_sl as u8,
        state: raw.state as u8,
        physical_state: raw.phys_state as u8,
        rate: raw.rate,
        capability_mask: u32::from_be(raw.capmask),
        gid_prefix: u64::from_be(raw.gid_prefix),
        guid: u64::from_be(raw.port_guid),
        pkeys,
        link_layer: text(&raw.link_layer),
    }
}
