//! Reading and clearing a port's counters (rdma-core libibmad/gs.c).

pub mod errors;

use mad::attr::ClassPortInfo;
use mad::layout::write_bits;
use mad::perf::groups::CounterGroup;
use mad::perf::{PortCounters, PortCountersExtended, capability, capability2};
use mad::{Address, Attribute, Field, Layout, Packet, class, method};

use crate::query::Target;

/// The request for one attribute of one port.
pub fn read(target: &Target, attribute: u16, port: u8) -> (Address, Packet) {
    let request = Packet::request(class::PERFORMANCE, method::GET, attribute, 0);
    (target.qp1(), request.with_payload(&PortCounters::default().with_port_select(port)))
}

fn clear<A: Attribute>(target: &Target, selection: A) -> (Address, Packet) {
    (target.qp1(), Packet::request(class::PERFORMANCE, method::SET, A::ID, 0).with_payload(&selection))
}

/// The bits of `mask` above the low 16 are CounterSelect2.
pub fn clear_basic(target: &Target, port: u8, mask: u32) -> (Address, Packet) {
    let selection = PortCounters::default().with_port_select(port).with_counter_select(mask as u16);
    clear(target, selection.with_counter_select2((mask >> 16) as u8))
}

pub fn clear_extended(target: &Target, port: u8, mask: u32) -> (Address, Packet) {
    let selection = PortCountersExtended::default().with_port_select(port).with_counter_select(mask as u16);
    clear(target, selection.with_counter_select2(mask >> 16))
}

pub fn clear_group(target: &Target, group: &CounterGroup, port: u8, mask: u64) -> (Address, Packet) {
    let (to, mut request) = read(target, group.id, port);
    if let Some(select) = group.counter_select() {
        write_bits(request.data_mut(), select.offset, select.width, mask);
    }
    (to, request.with_method(method::SET))
}

/// Whether a field counts something, rather than selecting ports or counters.
pub fn is_counter(field: &Field) -> bool {
    !field.name.contains("select")
}

/// Adds the counters among `fields` as the hardware does: each stops at its highest value.
pub fn add(mut sum: Packet, more: &Packet, fields: &[&Field]) -> Packet {
    for field in fields.iter().filter(|field| is_counter(field)) {
        let total = field.number(sum.data()).saturating_add(field.number(more.data()));
        write_bits(sum.data_mut(), field.offset, field.width, total.min(u64::MAX >> (64 - field.width)));
    }
    sum
}

/// What a node's performance agent says that it has.
#[derive(Clone, Copy, Default)]
pub struct Capabilities(pub ClassPortInfo);

impl Capabilities {
    pub fn has(&self, bits: u16) -> bool {
        self.0.capability_mask() & bits != 0
    }

    pub fn has_extended(&self) -> bool {
        self.has(capability::EXTENDED_WIDTH | capability::EXTENDED_WIDTH_NO_IETF)
    }

    pub fn has_extended_errors(&self) -> bool {
        self.0.capability_mask2() & capability2::EXTENDED_ERRORS != 0
    }

    /// The fields of PortCountersExtended that mean something.
    pub fn extended_fields(self) -> impl Iterator<Item = &'static Field> {
        let errors = PortCountersExtended::FIELDS.iter().skip_while(|field| field.name != "counter_select2");
        let selectors = PortCountersExtended::FIELDS.iter().take_while(|field| !is_counter(field));
        selectors.chain(self.extended_traffic_fields()).chain(errors.filter(move |_| self.has_extended_errors()))
    }

    pub fn extended_traffic_fields(self) -> impl Iterator<Item = &'static Field> {
        let by_cast = self.has(capability::EXTENDED_WIDTH);
        traffic_fields::<PortCountersExtended>().filter(move |field| by_cast || !field.name.contains("cast"))
    }

    /// The counters, with PortXmitWait zeroed if the node does not keep it.
    pub fn trusted(&self, counters: PortCounters) -> PortCounters {
        if self.has(capability::TRANSMIT_WAIT) { counters } else { counters.with_transmit_wait(0) }
    }
}

/// The counters of data and packets.
pub fn traffic_fields<L: Layout>() -> impl Iterator<Item = &'static Field> {
    L::FIELDS.iter().filter(|field| field.name.ends_with("_data") || field.name.ends_with("_packets"))
}
