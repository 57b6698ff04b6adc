//! The header that precedes each MAD in a program's buffer (`ib_user_mad_t`), and its accessors.

use std::ffi::{c_int, c_void};

use mad::{Address, GlobalRoute};

/// `ib_mad_addr_t`. It is packed because programs keep their buffers in plain byte arrays.
#[repr(C, packed)]
#[derive(Clone, Copy, Default)]
pub struct MadAddr {
    qp: [u8; 4],
    qkey: [u8; 4],
    lid: [u8; 2],
    sl: u8,
    path_bits: u8,
    has_grh: u8,
    gid_index: u8,
    hop_limit: u8,
    traffic_class: u8,
    gid: [u8; 16],
    flow_label: [u8; 4],
    pkey_index: u16,
    reserved: [u8; 6],
}

/// `ib_user_mad_t`, without the MAD that follows it.
#[repr(C, packed)]
#[derive(Clone, Copy, Default)]
pub struct UserMad {
    pub agent: u32,
    pub status: u32,
    pub timeout_ms: u32,
    pub retries: u32,
    pub length: u32,
    pub address: MadAddr,
}

const _: () = assert!(size_of::<UserMad>() == 64);

impl MadAddr {
    pub fn peer(self) -> Address {
        let Self { sl, path_bits, pkey_index, gid_index, hop_limit, traffic_class, .. } = self;
        let (gid, flow_label) = (u128::from_be_bytes(self.gid), u32::from_be_bytes(self.flow_label));
        let global =
            (self.has_grh != 0).then_some(GlobalRoute { gid, gid_index, hop_limit, traffic_class, flow_label });
        let (lid, qp, qkey) =
            (u16::from_be_bytes(self.lid), u32::from_be_bytes(self.qp), u32::from_be_bytes(self.qkey));
        Address { lid, qp, qkey, sl, path_bits, pkey_index, global }
    }

    pub fn of(peer: Address) -> Self {
        let Address { lid, qp, qkey, sl, path_bits, pkey_index, global } = peer;
        let has_grh = global.is_some().into();
        let GlobalRoute { gid, gid_index, hop_limit, traffic_class, flow_label } = global.unwrap_or_default();
        let (lid, qp, qkey) = (lid.to_be_bytes(), qp.to_be_bytes(), qkey.to_be_bytes());
        let (gid, flow_label, reserved) = (gid.to_be_bytes(), flow_label.to_be_bytes(), [0; 6]);
        Self {
            qp,
            qkey,
            lid,
            sl,
            path_bits,
            has_grh,
            gid_index,
            hop_limit,
            traffic_class,
            gid,
            flow_label,
            pkey_index,
            reserved,
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn umad_size() -> usize {
    size_of::<UserMad>()
}

#[unsafe(no_mangle)]
pub extern "C" fn umad_get_mad(header: *mut UserMad) -> *mut c_void {
    header.wrapping_add(1).cast()
}

#[unsafe(no_mangle)]
pub extern "C" fn umad_get_mad_addr(header: &mut UserMad) -> &mut MadAddr {
    &mut header.address
}

#[unsafe(no_mangle)]
pub extern "C" fn umad_status(header: &UserMad) -> c_int {
    header.status as c_int
}

#[unsafe(no_mangle)]
pub extern "C" fn umad_get_pkey(header: &UserMad) -> c_int {
    header.address.pkey_index.into()
}

#[unsafe(no_mangle)]
pub extern "C" fn umad_set_pkey(header: &mut UserMad, index: c_int) -> c_int {
    header.address.pkey_index = index as u16;
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn umad_set_addr(header: &mut UserMad, lid: c_int, qp: c_int, sl: c_int, qkey: c_int) -> c_int {
    umad_set_addr_net(header, (lid as u16).to_be(), (qp as u32).to_be(), sl, (qkey as u32).to_be())
}

#[unsafe(no_mangle)]
pub extern "C" fn umad_set_addr_net(header: &mut UserMad, lid: u16, qp: u32, sl: c_int, qkey: u32) -> c_int {
    let address = &mut header.address;
    (address.lid, address.qp, address.qkey) = (lid.to_ne_bytes(), qp.to_ne_bytes(), qkey.to_ne_bytes());
    address.sl = sl as u8;
    0
}

/// The flow label in `route` is in the host's byte order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_set_grh(header: *mut UserMad, route: *const MadAddr) -> c_int {
    // SAFETY: the caller passes a buffer, and null or an address, which is copied first since it may lie in the buffer.
    let (route, address) = unsafe { (route.as_ref().copied(), &mut (*header).address) };
    address.has_grh = route.is_some().into();
    if let Some(route) = route {
        (address.gid, address.hop_limit, address.traffic_class) = (route.gid, route.hop_limit, route.traffic_class);
        address.flow_label = u32::from_ne_bytes(route.flow_label).to_be_bytes();
    }
    0
}
