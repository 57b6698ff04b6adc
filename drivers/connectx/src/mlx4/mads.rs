//! The half of the driver that moves MADs and reads events.

use control::PortChanges;
use hw::RegisterPage;
use mad::{Address, Packet};

use super::events::Events;
use super::firmware::Firmware;
use super::special_qp::{self, MlxSends};
use super::{agent, infiniband};
use crate::Result;
use crate::common::driver::{AsyncEvent, Channel, MadDriver};
use crate::common::headers::GlobalHeader;
use crate::common::port_tables::PortTables;
use crate::common::qp::Transition;
use crate::common::special_qp::SpecialQp;

pub struct Mads {
    pub firmware: Firmware,
    pub events: Events,
    pub has_port_management_events: bool,
}

impl MadDriver for Mads {
    type Sends = MlxSends;
    const INDEXES_PER_MAD: u16 = 1;

    fn channel(&mut self) -> &mut impl Channel {
        &mut self.firmware
    }

    fn check_health(&mut self) -> Result<()> {
        self.firmware.check_health()
    }

    #[inline(always)]
    fn next_event(&mut self) -> Option<AsyncEvent> {
        self.events.pop(self.firmware.name())
    }

    fn arm_events(&mut self) -> bool {
        self.events.arm()
    }

    fn unreported_changes(&self) -> Option<PortChanges> {
        (!self.has_port_management_events).then(PortChanges::all)
    }

    fn set_is_sm(&mut self, port: u8, is_sm: bool) -> Result<()> {
        infiniband::set_is_sm(&mut self.firmware, port, is_sm)
    }

    fn relay(&mut self, port: u8, from: &Address, global: Option<GlobalHeader>, request: &Packet) -> Result<Packet> {
        agent::relay(&mut self.firmware, port, from, global, request)
    }

    fn post(
        &mut self,
        qp: &mut SpecialQp<MlxSends>,
        tables: &mut PortTables,
        to: &Address,
        packet: &Packet,
    ) -> Result<bool> {
        special_qp::post(&mut self.firmware, qp, tables, to, packet)
    }

    fn ring_doorbell(sends: &mut MlxSends, uar: &RegisterPage) {
        sends.queue.ring_doorbell(uar);
    }

    fn modify_qp(&mut self, sends: &MlxSends, transition: &Transition) -> Result<()> {
        sends.qp.modify(&mut self.firmware, transition)
    }
}
