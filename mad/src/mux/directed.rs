//! The hop pointer and return path of directed-route SMPs that start or end at our port.
//!
//! Rules: Linux core/smi.c (`smi_handle_dr_smp_send`, `smi_handle_dr_smp_recv`, which quote IBA C14-9 and C14-13) and
//! core/mad.c (`handle_outgoing_dr_smp`, `handle_ib_smi`). Port 0 is a switch, whose wire knows the physical ports.

use crate::lid::PERMISSIVE;
use crate::{DirectedPath, Packet};

/// Where an SMP goes next.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Next {
    Wire,
    ThisPort,
    /// Its route cannot be followed from here.
    Nowhere,
}

/// Advances an SMP that we send.
pub(super) fn leave(smp: &mut Packet, port: u8) -> Next {
    let (pointer, hops) = (smp.hop_pointer(), smp.hop_count());
    if usize::from(hops) > DirectedPath::MAX_HOPS {
        return Next::Nowhere;
    }
    // A route that starts with a LID-routed part is advanced by the switch where that part ends.
    if (if smp.returning() { smp.dr_dlid() } else { smp.dr_slid() }) != PERMISSIVE {
        return Next::Wire;
    }
    let leaves_by = |exit: u8| if port == 0 || exit == port { Next::Wire } else { Next::Nowhere };
    let ends_at = |lid: u16| match lid {
        PERMISSIVE => Next::ThisPort,
        _ if port == 0 => Next::Wire,
        _ => Next::Nowhere,
    };
    let (pointer, next) = match (smp.returning(), hops) {
        (false, 0) if pointer <= 1 => (1, ends_at(smp.dr_dlid())),
        (false, _) if pointer == 0 => (1, leaves_by(smp.initial_path()[1])),
        (true, 0) if pointer <= 1 => (0, ends_at(smp.dr_slid())),
        (true, _) if pointer == hops + 1 => (hops, leaves_by(smp.return_path()[usize::from(hops)])),
        _ => return Next::Nowhere,
    };
    smp.set_hop_pointer(pointer);
    next
}

/// Advances an SMP from the wire. Returns whether it is for this port.
pub(super) fn arrive(smp: &mut Packet, port: u8) -> bool {
    let (pointer, hops) = (smp.hop_pointer(), smp.hop_count());
    if usize::from(hops) > DirectedPath::MAX_HOPS {
        return false;
    }
    if smp.returning() {
        smp.set_hop_pointer(0);
        return pointer == 0 || (pointer == 1 && smp.dr_slid() == PERMISSIVE);
    }
    if pointer == hops && hops > 0 && port != 0 {
        let mut path = smp.return_path();
        path[usize::from(hops)] = port;
        smp.set_return_path(path);
    }
    smp.set_hop_pointer(hops + 1);
    pointer == hops + 1 || (pointer == hops && smp.dr_dlid() == PERMISSIVE)
}
