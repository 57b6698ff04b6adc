//! Finding the QPs that a packet is for, and the multicast groups that they are attached to.

use sim::Frame;

use super::Device;
use super::capabilities::MAX_GROUP_MEMBERS;
use super::commands::{EXCEEDS_LIMIT, Request};
use crate::bytes::be64;
use crate::field::Field;
use crate::hca::inbound::{self, Member};
use crate::hca::qp::Service;
use crate::record::{Failure, Outcome, Rule, require};

/// In the QP context.
const BLOCKS_LOOPBACK: Field = Field(0x21, 1);

fn gid_of(request: &Request) -> u128 {
    u128::from(be64(request.input, 0x10)) << 64 | u128::from(be64(request.input, 0x18))
}

impl Device {
    pub(super) fn receive(&mut self, frame: &Frame) {
        if !self.board.is_live() {
            return;
        }
        match (frame.header.dest_qp, inbound::multicast_gid(frame)) {
            _ if frame.is_ethernet() => self.receive_ethernet(&frame.payload),
            (0, _) if self.firmware_takes_smp(frame) => {}
            (1, _) if self.firmware_takes_query(frame) => {}
            (qp @ (0 | 1), _) => inbound::receive_on(self, self.hca.special[qp as usize], frame),
            (_, Some(gid)) => {
                let attached = self.hca.groups.get(&u128::from_be_bytes(*gid)).into_iter().flatten();
                let qps = attached.filter_map(|number| self.hca.queues.qps.get(number));
                let members: Vec<_> = qps
                    .map(|qp| Member { qpn: qp.number, blocks_loopback: BLOCKS_LOOPBACK.is_set(&qp.context) })
                    .collect();
                inbound::receive_multicast(self, &members, frame);
            }
            (qp, None) => inbound::receive_on(self, Some(qp), frame),
        }
    }

    pub(super) fn attach_to_mcg(&mut self, request: &mut Request) -> Outcome {
        let number = self.named_qp(request)?;
        require!(request.input[0x10] == 0xff, Rule::BadParameter, "the GID is not a group's");
        let is_ud = self.hca.queues.qps.get(&number).is_some_and(|qp| qp.service == Service::Ud);
        require!(is_ud, Rule::BadParameter, "only a UD QP can be attached");
        let members = self.hca.groups.entry(gid_of(request)).or_default();
        if !members.contains(&number) {
            if members.len() == MAX_GROUP_MEMBERS as usize {
                return Err(Failure::Status(EXCEEDS_LIMIT));
            }
            members.push(number);
        }
        Ok(())
    }

    pub(super) fn detach_from_mcg(&mut self, request: &mut Request) -> Outcome {
        let number = self.named_qp(request)?;
        self.hca.groups.entry(gid_of(request)).and_modify(|members| members.retain(|member| *member != number));
        self.hca.groups.retain(|_, members| !members.is_empty());
        Ok(())
    }
}
