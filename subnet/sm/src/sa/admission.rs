//! Whether a request is served at all: its source GID must be its sender's, and its SA_Key absent or right.

use fabric::PortId;
use mad::sa::Gid;
use mad::{Address, NodeKind, Packet};

use super::aliases::Aliases;
use super::request::{Rejection, SaResult};
use super::trust::Trust;
use super::view::View;

/// How far a request is trusted, if it is to be served at all.
pub fn admit(view: &View, aliases: &Aliases, sender: PortId, from: &Address, packet: &Packet) -> SaResult<Trust> {
    if let Some(gid) = spoofed_gid(view, aliases, sender, from) {
        return Err(Rejection::silent(format!("its source GID {gid} is not that port's")));
    }
    // A wrong key gets no answer, which stock osmtest checks (`osmtest_wrong_sm_key_ignored`).
    Trust::of(packet.sa_key(), view.policy.settings.sa_key).ok_or_else(|| Rejection::silent("its SA_Key is wrong"))
}

/// The source GID of a request's GRH, if it is not one of the sender's.
///
/// Linux sends a GRH only from ports that require one, such as virtual functions, with its first GID as the source and
/// the SA's well-known GUID as the destination (core/sa_query.c `update_sm_ah`). On a ConnectX-3 that source is an
/// alias of the physical port (hw/mlx4/mad.c `fill_in_real_sgid_index`).
fn spoofed_gid(view: &View, aliases: &Aliases, sender: PortId, from: &Address) -> Option<Gid> {
    let gid = Gid(from.global.filter(|_| view.policy.settings.sa_check_sgid_spoofing)?.gid);
    // A router puts its own LID on the packets of other subnets.
    let is_routed = view.topology()[sender.node].kind == NodeKind::Router && !view.is_local(gid);
    (!is_routed && aliases.port_of_gid(view, gid) != Some(sender)).then_some(gid)
}
