//! The messages of the service's socket. It needs only `std`, because the shim is built without cargo.
//!
//! The socket is a Unix stream of frames: a little-endian 32-bit length, then that many bytes. A client starts with
//! [`Request::Hello`]. Every later request but [`Request::Send`] gets one reply, in order; deliveries come between them.
//!
//! Later versions only add: kinds of message, and fields at the end of a message or of a record that can grow. A service
//! takes the hello of any later version, and refuses the requests that it does not know. Kinds 120 to 127 and 248 to 255
//! are private to one build of qpzero, and may change.

mod coding;

use coding::{Coded, messages, put_sized, records};

/// The version in [`Request::Hello`].
pub const VERSION: u32 = 1;
/// The longest RMPP message.
pub const LONGEST_MESSAGE: usize = 64 << 20;
/// The longest frame's body: such a message and its envelope.
pub const LONGEST_FRAME: usize = LONGEST_MESSAGE + 1024;
/// Agents of one connection, as for a umad descriptor (Linux core/user_mad.c `IB_UMAD_MAX_AGENTS`).
pub const AGENTS: usize = 32;

records! {
    can_grow: false;

    pub struct GlobalRoute {
        gid: u128,
        gid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
        flow_label: u32,
    }

    /// The other end of a MAD.
    pub struct Peer {
        lid: u16,
        qp: u32,
        qkey: u32,
        sl: u8,
        path_bits: u8,
        pkey_index: u16,
        global: Option<GlobalRoute>,
    }
}

records! {
    can_grow: true;

    pub struct Port {
        number: u8,
        is_ethernet: bool,
        /// As in PortInfo.
        state: u8,
        physical_state: u8,
        /// Zero if the rate is unknown.
        lanes: u8,
        /// A name such as `FDR10`.
        speed: String,
        mbps: u32,
        lid: u16,
        lmc: u8,
        sm_lid: u16,
        sm_sl: u8,
        capability_mask: u32,
        gid_prefix: u64,
        guid: u64,
        pkeys: Vec<u16>,
    }

    pub struct Device {
        name: String,
        /// As in NodeInfo.
        node_type: u8,
        model: String,
        firmware_version: String,
        hardware_version: String,
        node_guid: u64,
        system_guid: u64,
        ports: Vec<Port>,
    }

    /// Which port is meant. What is left out, the service chooses.
    pub struct Choice {
        device: Option<String>,
        port: Option<u8>,
    }

    pub struct PortTypes {
        is_ethernet: bool,
        can_be_infiniband: bool,
        can_be_ethernet: bool,
    }

    /// A card under our driver.
    pub struct ServedCard {
        name: String,
        pci_address: String,
        node_guid: u64,
        can_mix_types: bool,
        ports: Vec<PortTypes>,
    }
}

messages! {
    /// From a client.
    pub enum Request {
        /// `host` names the client's node in a simulator; empty means the first. No reply, unless it is refused.
        1 => Hello { version: u32, host: String },
        /// Gets [`Reply::Devices`].
        2 => Devices,
        /// Gets [`Reply::Port`], with no session.
        3 => Find { choice: Choice },
        /// Gets [`Reply::Port`]. A connection opens one port.
        4 => Open { choice: Choice },
        /// Moves a session's deliveries to this connection, so that one thread can wait for them while others ask.
        5 => Listen { session: u64 },
        /// Gets [`Reply::Agent`]. Bit `m` of `methods` asks for requests with method `m`.
        6 => Register { class: u8, class_version: u8, methods: u128, oui: u32, rmpp: bool },
        7 => Unregister { agent: u8 },
        /// No reply. With a timeout, it ends in one [`Reply::Delivery`].
        8 => Send { agent: u8, to: Peer, timeout_us: u64, retries: u32, mad: &'a [u8] },
        9 => SetIsSm { is_sm: bool },
        /// Gets [`Reply::Status`] for the open port.
        10 => Status,
        /// Gets [`Reply::Cards`].
        11 => Cards,
        /// Reads the config again, and replies when that is done.
        12 => Reload,
        /// Starts [`Reply::Captured`] messages.
        13 => Capture,
        /// Gets [`Reply::Word`]: a word of a modelled card's configuration space, which has no other way in.
        126 => ReadModel { offset: u16 },
        127 => WriteModel { offset: u16, word: u32 },
    }

    /// From the service.
    pub enum Reply {
        128 => Done,
        129 => Refused { reason: String },
        /// With `kernel_too`, the host's other cards are reached through libibumad.
        130 => Devices { devices: Vec<Device>, kernel_too: bool },
        131 => Port { device: Device, port: u8, session: u64 },
        132 => Agent { agent: u8 },
        133 => Delivery { agent: u8, timed_out: bool, peer: Peer, mad: &'a [u8] },
        134 => Status { port: Port },
        135 => Cards { cards: Vec<ServedCard> },
        /// `lid` is the local port's. `missed` counts the MADs dropped before this one because the client was slow.
        136 => Captured { unix_ns: u64, outbound: bool, lid: u16, peer: Peer, missed: u32, mad: &'a [u8] },
        255 => Word { word: u32 },
    }
}

/// A frame that claims to be longer than [`LONGEST_FRAME`].
#[derive(Debug, PartialEq, Eq)]
pub struct TooLong;

/// The body of the first frame in `stream`, if it is all there. The frame is four bytes longer.
pub fn first_frame(stream: &[u8]) -> Result<Option<&[u8]>, TooLong> {
    let Some((length, rest)) = stream.split_first_chunk() else { return Ok(None) };
    match u32::from_le_bytes(*length) as usize {
        length @ ..=LONGEST_FRAME => Ok(rest.get(..length)),
        _ => Err(TooLong),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_send_has_the_documented_bytes() {
        let to = Peer { lid: 0x102, qp: 1, qkey: 0x8001_0000, sl: 3, ..Peer::default() };
        let request = Request::Send { agent: 5, to, timeout_us: 1000, retries: 2, mad: &[0xaa, 0xbb] };
        let mut frame = Vec::new();
        request.write(&mut frame);
        let expected: [&[u8]; 5] = [
            &[35, 0, 0, 0, 8, 5],
            &[2, 1, 1, 0, 0, 0, 0, 0, 1, 0x80, 3, 0, 0, 0, 0],
            &[0xe8, 3, 0, 0, 0, 0, 0, 0],
            &[2, 0, 0, 0],
            &[2, 0, 0, 0, 0xaa, 0xbb],
        ];
        assert_eq!(frame, expected.concat());
        assert_eq!(Request::read(first_frame(&frame).unwrap().unwrap()), Some(request));
    }

    #[test]
    fn fields_of_later_versions_are_skipped() {
        let frame = [&[3][..], &[5, 0, 0, 0], &[0, 1, 2], &[0xaa, 0xbb], &[0xcc]].concat();
        assert_eq!(Request::read(&frame), Some(Request::Find { choice: Choice { device: None, port: Some(2) } }));
        let cards = [&[135][..], &[2, 0, 0, 0], &[[&[22, 0, 0, 0][..], &[0; 21], &[0xaa]].concat()].concat().repeat(2)];
        assert_eq!(Reply::read(&cards.concat()), Some(Reply::Cards { cards: vec![ServedCard::default(); 2] }));
    }

    #[test]
    fn a_cut_frame_is_never_read() {
        let device = Device { name: "mlx4_0".into(), ports: vec![Port::default()], ..Device::default() };
        let mut frame = Vec::new();
        Reply::Port { device, port: 1, session: 9 }.write(&mut frame);
        for length in 0..frame.len() {
            assert_eq!(first_frame(&frame[..length]), Ok(None));
            assert_eq!(Reply::read(frame.get(4..length).unwrap_or_default()), None);
        }
        assert_eq!(first_frame(&[0xff; 4]), Err(TooLong));
    }
}
