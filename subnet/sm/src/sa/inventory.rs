//! The records that describe the fabric: its nodes, ports, links and tables.

use fabric::PortId;
use mad::attr::{ClassPortInfo, LinearForwardingTable, PKeyTable, capability};
use mad::sa::{
    self, LinearForwardingRecord, LinkRecord, MulticastForwardingRecord, NodeRecord, PKeyRecord, PortInfoRecord,
    SlToVlRecord, SmInfoRecord, SwitchInfoRecord, VlArbitrationRecord,
};
use mad::{Layout, QP1_QKEY};

use super::request::{Answer, Rejection, Request, SaResult};
use super::view::View;
use crate::multicast::MulticastTables;
use crate::partitions::holds;

/// Every record here starts with the LID of an end port, as component 0.
const LID: u64 = 1;
/// About a second (4.096 µs × 2^18), which covers the time that a request may be held.
const RESPONSE_TIME: u8 = 18;
/// QDR in PortInfo's LinkSpeed fields.
const QDR: u8 = 4;

/// Visits the end ports that a query can be about. Any LID of a port names it.
pub fn for_end_ports<'a>(
    request: &Request<'a>,
    all: impl FnOnce(&'a View) -> &'a [PortId],
    visit: impl FnMut(PortId) -> SaResult,
) -> SaResult {
    if request.has(LID) {
        let lid = request.record::<NodeRecord>().lid();
        request.view.subnet.by_lid(lid).into_iter().try_for_each(visit)
    } else {
        all(request.view).iter().copied().try_for_each(visit)
    }
}

pub fn class_port_info(request: &Request, answer: &mut Answer) -> SaResult {
    use sa::{capability as first, capability2 as second};
    let settings = &request.view.policy.settings;
    let mut mask = first::MULTIPATH | first::CAPABILITY_MASK_MATCH;
    let mut mask2 = second::ALIAS_GUIDS
        | second::FULL_PORT_INFO_RECORDS
        | second::EXTENDED_SPEEDS
        | second::MULTICAST_SERVICE_RECORDS
        | second::CAPABILITY_MASK_2_MATCH
        | second::WIDTH_2X
        | second::HDR;
    if !settings.disable_multicast {
        mask |= first::MULTICAST;
        mask2 |= second::SEND_ONLY_FULL_MEMBER;
    }
    if settings.use_mfttop {
        mask2 |= second::MULTICAST_FDB_TOP;
    }
    if settings.qos {
        mask2 |= second::QOS;
    }
    let info = ClassPortInfo::default().with_base_version(1).with_class_version(2);
    let info = info.with_capability_mask(mask).with_capability_mask2(mask2).with_response_time(RESPONSE_TIME);
    answer.push(&info.with_redirect_qp(1).with_redirect_q_key(QP1_QKEY).with_trap_q_key(QP1_QKEY))
}

pub fn nodes(request: &Request, answer: &mut Answer) -> SaResult {
    let view = request.view;
    let wanted: NodeRecord = request.record();
    let pattern = request.pattern(LID | NodeRecord::DESCRIPTION);
    let mut visit = |port: PortId| {
        let description = view.description(port.node);
        let misnamed = request.has(NodeRecord::DESCRIPTION) && description.bytes() != wanted.description().bytes();
        if misnamed || !request.sees(port) {
            return answer.spend(1);
        }
        let info = view.node_info(port.node).with_port_guid(view.guid(port)).with_local_port(port.number);
        let record = NodeRecord::default().with_lid(view.lid(port)).with_info(info);
        answer.offer(&pattern, &record.with_description(*description))
    };
    if request.has(NodeRecord::PORT_GUID) && !request.has(LID) {
        return view.subnet.by_guid(wanted.info().port_guid()).map_or(Ok(()), &mut visit);
    }
    for_end_ports(request, View::by_node_guid, visit)
}

/// Visits the ports that a query can be about and that the requester may see.
fn for_ports<'a>(
    request: &Request<'a>,
    all: impl FnOnce(&'a View) -> &'a [PortId],
    answer: &mut Answer,
    mut visit: impl FnMut(&mut Answer, PortId) -> SaResult,
) -> SaResult {
    for_end_ports(request, all, |end| {
        request.view.ports_behind(end).try_for_each(|port| {
            answer.spend(1)?;
            if request.sees(port) { visit(answer, port) } else { Ok(()) }
        })
    })
}

pub fn ports(request: &Request, answer: &mut Answer) -> SaResult {
    let view = request.view;
    let query: PortInfoRecord = request.record();
    let options = request.given(PortInfoRecord::OPTIONS, query.options()).unwrap_or(0);
    let (mut own, mut bits, mut bits2) = (LID | PortInfoRecord::OPTIONS, 0, 0);
    if request.packet.modifier() & PortInfoRecord::MATCH_SET_BITS != 0 {
        own |= PortInfoRecord::CAPABILITY_MASK | PortInfoRecord::CAPABILITY_MASK_2;
        bits = request.given(PortInfoRecord::CAPABILITY_MASK, query.info().capability_mask()).unwrap_or(0);
        bits2 = request.given(PortInfoRecord::CAPABILITY_MASK_2, query.info().capability_mask2()).unwrap_or(0);
    }
    let pattern = request.pattern(own);
    let able = |view| View::by_capability(view, bits);
    for_ports(request, able, answer, |answer, port| {
        let (Some(mut info), Some(masks)) = (view.info(port).copied(), view.capabilities(port)) else {
            return Ok(());
        };
        // Hidden before matching, or a query could test guesses of the key.
        if !request.has_site_key() {
            info.set_m_key(0);
        }
        let record = PortInfoRecord::default().with_lid(view.lid(port)).with_port(port.number).with_info(info);
        let has_bits = info.capability_mask() & bits == bits && info.capability_mask2() & bits2 == bits2;
        if !has_bits || !pattern.matches(&record) {
            return Ok(());
        }
        // To a requester that knows no extended speeds they read as QDR (OpenSM, `pir_rcv_new_pir`).
        let is_extended = masks.capability_mask() & capability::EXTENDED_SPEEDS != 0 && info.speed_ext_active() != 0;
        if is_extended && options & PortInfoRecord::KNOWS_EXTENDED_SPEEDS == 0 {
            info.set_speed_supported(info.speed_supported() | QDR);
            info.set_speed_enabled(info.speed_enabled() | QDR);
            info.set_speed_active(QDR);
        }
        answer.push(&record.with_options(options).with_info(info))
    })
}

pub fn links(request: &Request, answer: &mut Answer) -> SaResult {
    let view = request.view;
    let pattern = request.pattern(LID | LinkRecord::TO_LID);
    let to_lid = request.given(LinkRecord::TO_LID, request.record::<LinkRecord>().to_lid());
    let to_end = to_lid.map(|lid| view.subnet.by_lid(lid));
    for_ports(request, View::by_node_guid, answer, |answer, from| {
        let Some(to) = view.topology().peer(from) else { return Ok(()) };
        if !request.sees(to) || to_end.is_some_and(|end| end != Some(view.topology().end_port(to))) {
            return Ok(());
        }
        let record = LinkRecord::default().with_from_lid(view.lid(from)).with_from_port(from.number);
        answer.offer(&pattern, &record.with_to_lid(view.lid(to)).with_to_port(to.number))
    })
}

pub fn sl_to_vl_tables(request: &Request, answer: &mut Answer) -> SaResult {
    let view = request.view;
    let on_switch = request.pattern(LID);
    let on_host = request.pattern(LID | SlToVlRecord::INPUT_PORT | SlToVlRecord::OUTPUT_PORT);
    let only_output = request.given(SlToVlRecord::OUTPUT_PORT, request.record::<SlToVlRecord>().output_port());
    for_ports(request, View::by_port_guid, answer, |answer, output| {
        let Some(table) = view.subnet.sl_to_vl(output) else { return Ok(()) };
        let record = SlToVlRecord::default().with_lid(view.lid(output)).with_table(table);
        if !view.is_switch(output) {
            return answer.offer(&on_host, &record);
        }
        if only_output.is_some_and(|number| number != output.number) {
            return Ok(());
        }
        let inputs = view.ports_behind(output.node.port(0)).map(|input| input.number);
        inputs.filter(|&input| input == 0 || input != output.number).try_for_each(|input| {
            answer.offer(&on_switch, &record.with_input_port(input).with_output_port(output.number))
        })
    })
}

pub fn arbitration_tables(request: &Request, answer: &mut Answer) -> SaResult {
    let view = request.view;
    let (on_switch, on_host) = (request.pattern(LID), request.pattern(LID | VlArbitrationRecord::PORT));
    for_ports(request, View::by_port_guid, answer, |answer, port| {
        for block in 1..=4 {
            if let Some(table) = view.subnet.vl_arbitration(port, block) {
                let record = VlArbitrationRecord::default().with_lid(view.lid(port)).with_port(port.number);
                let record = record.with_block(block).with_table(table);
                answer.offer(if view.is_switch(port) { &on_switch } else { &on_host }, &record)?;
            }
        }
        Ok(())
    })
}

pub fn p_key_tables(request: &Request, answer: &mut Answer) -> SaResult {
    let view = request.view;
    if request.packet.sa_key() != view.policy.settings.sa_key {
        return Err(Rejection::invalid("P_Key tables are shown only to requests that carry the SA_Key"));
    }
    // The manager's own host sees every key, since it has the partition file anyway.
    let sees_all = request.has_site_key() || view.own_port() == Some(request.port);
    let shown = |&key: &u16| if sees_all || holds(request.p_keys(), key) { key } else { 0 };
    let (on_switch, on_host) = (request.pattern(LID), request.pattern(LID | PKeyRecord::PORT));
    for_ports(request, View::by_port_guid, answer, |answer, port| {
        let keys = view.p_keys(port);
        let capacity = match view.switch_info(port.node) {
            _ if keys.is_empty() => 0,
            Some(switch) if port.number != 0 => switch.partition_enforcement_cap(),
            _ => view.node_info(port.node).partition_cap(),
        };
        for block in 0..capacity.div_ceil(PKeyTable::ENTRIES as u16) {
            let table = keys.iter().skip(usize::from(block) * PKeyTable::ENTRIES).map(shown).collect();
            let record = PKeyRecord::default().with_lid(view.lid(port)).with_port(port.number);
            let record = record.with_block(block).with_table(table);
            answer.spend(1)?;
            let pattern = if view.is_switch(port) { &on_switch } else { &on_host };
            if pattern.matches(&record) {
                answer.push(&record.with_block_swapped())?;
            }
        }
        Ok(())
    })
}

/// Visits the switches that a query can be about and that the requester may see.
fn for_switches(
    request: &Request,
    answer: &mut Answer,
    mut visit: impl FnMut(&mut Answer, PortId, &mad::attr::SwitchInfo) -> SaResult,
) -> SaResult {
    for_end_ports(request, View::by_node_guid, |port| match request.view.switch_info(port.node) {
        Some(info) if request.sees(port) => visit(answer, port, info),
        _ => answer.spend(1),
    })
}

pub fn switches(request: &Request, answer: &mut Answer) -> SaResult {
    let pattern = request.pattern(LID);
    for_switches(request, answer, |answer, port, info| {
        answer.offer(&pattern, &SwitchInfoRecord::default().with_lid(request.view.lid(port)).with_info(*info))
    })
}

pub fn unicast_tables(request: &Request, answer: &mut Answer) -> SaResult {
    let pattern = request.pattern(LID);
    for_switches(request, answer, |answer, port, _| {
        let blocks = request.view.subnet.unicast(port.node).chunks(LinearForwardingTable::ENTRIES);
        for (block, exits) in (0..).zip(blocks) {
            let mut table = LinearForwardingTable::from_bytes(exits);
            table.0[exits.len()..].fill(LinearForwardingTable::NO_PORT);
            let record = LinearForwardingRecord::default().with_lid(request.view.lid(port));
            answer.offer(&pattern, &record.with_block(block).with_table(table))?;
        }
        Ok(())
    })
}

pub fn multicast_tables(request: &Request, answer: &mut Answer, tables: &MulticastTables) -> SaResult {
    let Some(top) = tables.top() else { return Ok(()) };
    let last_block = (top - mad::lid::FIRST_MULTICAST) / 32;
    let pattern = request.pattern(LID);
    for_switches(request, answer, |answer, port, info| {
        let last_position = request.view.topology()[port.node].port_count() / 16;
        for block in (0..=last_block).take_while(|block| block * 32 < info.multicast_fdb_cap()) {
            for position in 0..=last_position {
                let table = tables.block(port.node, block, position).into_iter().collect();
                let record = MulticastForwardingRecord::default().with_lid(request.view.lid(port));
                answer.offer(&pattern, &record.with_position(position).with_block(block).with_table(table))?;
            }
        }
        Ok(())
    })
}

pub fn managers(request: &Request, answer: &mut Answer) -> SaResult {
    let view = request.view;
    let pattern = request.pattern(LID);
    let only = request.given(LID, request.record::<SmInfoRecord>().lid()).map(|lid| view.subnet.by_lid(lid));
    for (port, info) in &view.subnet.managers {
        if request.sees(*port) && only.is_none_or(|only| only == Some(*port)) {
            let record = SmInfoRecord::default().with_lid(view.lid(*port)).with_info(info.with_sm_key(0));
            answer.offer(&pattern, &record)?;
        }
    }
    Ok(())
}
