//! Finding the QPs that a packet is for.

use sim::Frame;

use super::Device;
use super::multicast::{Protocol, members};
use crate::hca::inbound;

impl Device {
    pub(super) fn receive(&mut self, frame: &Frame) {
        if !self.board.is_live() {
            return;
        }
        match (frame.header.dest_qp, inbound::multicast_gid(frame)) {
            _ if frame.is_ethernet() => self.receive_ethernet(frame),
            (qp @ (0 | 1), _) => inbound::receive_on(self, self.special_number(qp, frame.port), frame),
            (_, Some(gid)) => {
                let attached: Vec<_> = self.group(gid, Protocol::InfiniBand).into_iter().flat_map(members).collect();
                inbound::receive_multicast(self, &attached, frame);
            }
            (qp, None) => inbound::receive_on(self, Some(qp), frame),
        }
    }
}
