//! An id's multicast groups (Linux core/cma.c `rdma_join_multicast`).

use control::AhAttr;
use libc::{EINVAL, ENETRESET, ENOENT};
use mad::GlobalRoute;
use mad::sa::{Gid, Join, McMemberRecord, SaError};
use queues::Path;

use crate::ids::{Stage, UDP_Q_KEY, errno_of};
use crate::{Address, Event, EventKind, Host, Output, Param, SaUser, Service, UdParam, space};

const MULTICAST_QPN: u32 = 0xff_ffff;

/// `cma_set_mgid`.
fn mgid_of(address: Address, space: u16, p_key: u16) -> Gid {
    let is_assigned_by_sa = address.family() == 6 && (address.bits() >> 96) as u32 & 0xfff0_ffff == 0xff10_a01b;
    match address {
        _ if address.is_any() => Gid(0),
        Address::Ip(group) if !is_assigned_by_sa => {
            let gid = Gid::of_ip_group(group.ip(), p_key);
            // rdma_cm's own groups end their signature in 01.
            if space == space::UDP { Gid(gid.0 & !(0xff << 96) | 1 << 96) } else { gid }
        }
        _ => Gid(address.bits()),
    }
}

impl Host {
    pub(crate) fn join(&mut self, number: u32, group: u32, address: Address, is_send_only: bool) -> Result<(), i32> {
        let (at, id) = (self.port_of(number)?.0, self.id(number)?);
        if !matches!(id.stage, Stage::Bound | Stage::HasNeighbour)
            || id.service != Service::Ud
            || id.groups.contains_key(&group)
        {
            return Err(EINVAL);
        }
        id.groups.insert(group, None);
        let q_key = (id.space != space::IPOIB).then_some(UDP_Q_KEY);
        let join = Join { mgid: mgid_of(address, id.space, at.p_key), p_key: at.p_key, q_key, is_send_only };
        self.out.push(Output::Join { port: at.port, user: SaUser(number, group), join });
        Ok(())
    }

    pub(crate) fn leave(&mut self, number: u32, group: u32) -> Result<(), i32> {
        let id = self.id(number)?;
        let port = id.groups.remove(&group).and(id.attachment).ok_or(ENOENT)?.port;
        self.out.push(Output::Leave { port, user: SaUser(number, group) });
        Ok(())
    }

    /// A new manager that keeps the group's LID goes unnoticed.
    pub(crate) fn take_membership(&mut self, number: u32, group: u32, result: Result<McMemberRecord, SaError>) {
        let port = self.port_of(number).map_or(0, |(_, port)| port.status.number);
        let Some(mlid) = self.ids.get_mut(&number).and_then(|id| id.groups.get_mut(&group)) else { return };
        let event = match (result, std::mem::replace(mlid, result.ok().map(|record| record.mlid()))) {
            (Ok(record), Some(known)) if known == record.mlid() => return,
            (Ok(_), Some(_)) => Event::new(number, EventKind::MulticastError, -ENETRESET),
            (Err(error), _) => Event::new(number, EventKind::MulticastError, -errno_of(error)),
            (Ok(record), None) => {
                let (hop_limit, traffic_class, flow_label) =
                    (record.hop_limit(), record.traffic_class(), record.flow_label());
                let global =
                    Some(GlobalRoute { gid: record.mgid().0, gid_index: 0, hop_limit, traffic_class, flow_label });
                let address = AhAttr {
                    path: Path { port, dlid: record.mlid(), sl: record.sl(), path_bits: 0, global },
                    static_rate: record.rate(),
                };
                let param = UdParam { qpn: MULTICAST_QPN, q_key: record.q_key(), address, private_data: Vec::new() };
                Event { param: Param::Ud(param), ..Event::new(number, EventKind::MulticastJoin, 0) }
            }
        };
        self.tell(Event { subject: Some(group), ..event });
    }
}
