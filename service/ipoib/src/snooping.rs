//! Learning the host's multicast groups from its reports (IGMP: RFC 2236 and 3376; MLD: RFC 2710 and 3810).

use std::net::IpAddr;

use crate::checksum;
use crate::ip::{self, HOP_BY_HOP, ICMPV6, IGMP, Packet, bytes_at, u16_at};

// The kinds of a record that name the sources to hear, and the one that only takes some away.
const IS_INCLUDE: u8 = 1;
const TO_INCLUDE: u8 = 3;
const BLOCK: u8 = 6;

/// Calls `note` with each group that a packet of the host's reports, and whether the host is in it.
pub fn read_report(packet: &Packet, mut note: impl FnMut(IpAddr, bool)) -> Option<()> {
    let (message, size) = match (packet.protocol, packet.payload) {
        (IGMP, message) if packet.source().is_ipv4() => (message, 4),
        (HOP_BY_HOP, [ICMPV6, units, ..]) if packet.source().is_ipv6() => {
            (packet.payload.get(8 * (usize::from(*units) + 1)..)?, 16)
        }
        _ => return None,
    };
    let group_at = |at| {
        if size == 4 {
            bytes_at::<4>(message, at).map(IpAddr::from)
        } else {
            bytes_at::<16>(message, at).map(IpAddr::from)
        }
    };
    match (size, message.first()?) {
        (4, kind @ (0x12 | 0x16 | 0x17)) => note(group_at(4)?, *kind != 0x17),
        (16, kind @ (131 | 132)) => note(group_at(8)?, *kind == 131),
        (4, 0x22) | (16, 143) => {
            let mut at = 8;
            for _ in 0..u16_at(message, 6)? {
                let ([kind, extra], sources) = (bytes_at(message, at)?, usize::from(u16_at(message, at + 2)?));
                if kind != BLOCK {
                    note(group_at(at + 4)?, sources > 0 || !matches!(kind, IS_INCLUDE | TO_INCLUDE));
                }
                at += 4 + size * (1 + sources) + 4 * usize::from(extra);
            }
        }
        _ => {}
    }
    Some(())
}

/// General queries of the newest versions, to be answered within a tenth of a second. Both have the router alert.
pub fn queries() -> [(IpAddr, Vec<u8>); 2] {
    let mut igmp = vec![0x46, 0xc0, 0, 36, 0, 0, 0, 0, 1, IGMP, 0, 0, 0, 0, 0, 0, 224, 0, 0, 1, 0x94, 4, 0, 0];
    igmp.extend([0x11, 1, 0, 0, 0, 0, 0, 0, 2, 125, 0, 0]);
    for (covered, field) in [(0..24, 10), (24..36, 26)] {
        let sum = checksum::of(&[&igmp[covered]]);
        igmp[field..field + 2].copy_from_slice(&sum);
    }
    let mld = [&[130, 0, 0, 0, 0, 100, 0, 0][..], &[0; 16], &[2, 125, 0, 0]].concat();
    let mld = ip::icmpv6(ip::OUR_SOURCE, ip::ALL_NODES, 1, &[ICMPV6, 0, 5, 2, 0, 0, 1, 0], &mld);
    [(ip::ALL_HOSTS.into(), igmp), (ip::ALL_NODES.into(), mld)]
}
