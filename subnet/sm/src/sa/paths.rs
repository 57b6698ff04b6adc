//! PathRecord and MultiPathRecord queries: which pairs of ports and LIDs they are about.

use fabric::PortId;
use mad::Layout;
use mad::sa::{Gid, MultiPathRecord, PathRecord, Selector, status};

use super::aliases::Aliases;
use super::limits::{ANSWER_BYTES, STEP};
use super::request::{Answer, Rejection, Request, SaResult};
use super::trace::{self, Constraints, Terminal};
use crate::multicast::Groups;
use crate::partitions::holds;

/// The most that the seven bits of NumbPath can ask for.
const MOST_PATHS: u8 = 127;

/// One end of the paths that a query asks for.
#[derive(Clone, Copy)]
struct Side {
    port: PortId,
    gid: Gid,
    first_lid: u16,
    lids: u16,
}

impl Side {
    fn new(request: &Request, port: PortId, gid: Gid, lid: Option<u16>) -> Self {
        let all = request.view.topology()[port].lids();
        Self { port, gid, first_lid: lid.unwrap_or(*all.start()), lids: lid.map_or(all.len() as u16, |_| 1) }
    }

    fn terminal(&self, offset: u16) -> Terminal {
        Terminal { port: self.port, lid: self.first_lid + offset }
    }
}

/// The ends that a GID and a LID, each of which may be absent, stand for.
fn sides(
    request: &Request,
    answer: &mut Answer,
    aliases: &Aliases,
    gid: Option<Gid>,
    lid: Option<u16>,
) -> SaResult<Vec<Side>> {
    let view = request.view;
    let under_each_guid =
        |port: PortId| aliases.guids(view.guid(port)).map(move |guid| Side::new(request, port, view.gid(guid), lid));
    let by_lid = lid.map(|lid| view.subnet.by_lid(lid));
    let mut sides: Vec<Side> = match (gid.map(|gid| (gid, aliases.port_of_gid(view, gid))), by_lid) {
        (Some((_, None)), _) | (_, Some(None)) => Vec::new(),
        (Some((gid, Some(port))), Some(Some(other))) if port != other => {
            return Err(Rejection::invalid(format!("{gid} and LID {} are different ports", view.lid(other))));
        }
        (Some((gid, Some(port))), _) => vec![Side::new(request, port, gid, lid)],
        (None, Some(Some(port))) => under_each_guid(port).collect(),
        (None, None) => {
            answer.spend(view.by_port_guid().len() as u64)?;
            view.by_port_guid().iter().copied().flat_map(under_each_guid).collect()
        }
    };
    answer.spend(sides.len() as u64)?;
    sides.retain(|side| request.sees(side.port));
    Ok(sides)
}

/// Up to `most` paths between two ports. Those that share no LID come first.
fn between(
    request: &Request,
    answer: &mut Answer,
    constraints: &Constraints,
    (from, to): (&Side, &Side),
    most: usize,
    mut found: impl FnMut(&mut Answer, PathRecord) -> SaResult,
) -> SaResult<usize> {
    let disjoint = (0..from.lids.min(to.lids)).map(|offset| (offset, offset));
    let all = (0..from.lids).flat_map(|source| (0..to.lids).map(move |destination| (source, destination)));
    let mut count = 0;
    for (source, destination) in disjoint.chain(all.filter(|(source, destination)| source != destination)) {
        if count == most {
            break;
        }
        answer.spend(STEP)?;
        if let Some(path) = trace::path(request.view, constraints, from.terminal(source), to.terminal(destination)) {
            let preference = if source == destination { 0 } else { 2 };
            found(answer, path.with_sgid(from.gid).with_dgid(to.gid).with_preference(preference))?;
            count += 1;
        }
    }
    Ok(count)
}

pub fn query(request: &Request, answer: &mut Answer, aliases: &Aliases, groups: &Groups) -> SaResult {
    let query: PathRecord = request.record();
    let constraints = Constraints::read(&query, request.mask())?;
    let (sgid, slid) = (request.given(PathRecord::SGID, query.sgid()), request.given(PathRecord::SLID, query.slid()));
    let (dgid, dlid) = (request.given(PathRecord::DGID, query.dgid()), request.given(PathRecord::DLID, query.dlid()));
    let most = match request.given(PathRecord::PATH_COUNT, query.path_count()) {
        _ if answer.is_single() => 1,
        count => count.map_or(usize::MAX, usize::from),
    };
    if dgid.is_some_and(Gid::is_multicast) {
        return to_group(request, groups).filter(|_| most > 0).map_or(Ok(()), |path| answer.push(&path));
    }

    let sources = sides(request, answer, aliases, sgid, slid)?;
    let destinations = sides(request, answer, aliases, dgid, dlid)?;
    if !answer.is_single() && sources.len() * destinations.len() > ANSWER_BYTES / PathRecord::SIZE {
        return Err(Rejection::too_large());
    }
    for to in &destinations {
        for from in &sources {
            answer.spend(1)?;
            let count = between(request, answer, &constraints, (from, to), most, |answer, path| answer.push(&path))?;
            if answer.is_single() && count > 0 {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// The path to a multicast group (OpenSM, `pr_process_multicast`).
fn to_group(request: &Request, groups: &Groups) -> Option<PathRecord> {
    type R = PathRecord;
    let query: R = request.record();
    let group = groups.get(query.dgid()).filter(|group| holds(request.p_keys(), group.record.p_key()))?;
    let by_lid = request.view.subnet.by_lid(query.slid()).map(|port| request.view.guid(port));
    let is_member = |guid| group.members().contains_key(&guid);
    if (request.has(R::SGID) && !is_member(query.sgid().guid()))
        || (request.has(R::SLID) && !by_lid.is_some_and(is_member))
    {
        return None;
    }
    let (own, exactly) = (&group.record, Selector::Exactly as u8);
    let path = query.with_dlid(own.mlid()).with_p_key(own.p_key()).with_sl(own.sl()).with_qos_class(0);
    let path = path.with_traffic_class(own.traffic_class()).with_flow_label(own.flow_label());
    let path = path.with_hop_limit(own.hop_limit()).with_raw_traffic(false);
    let path = path.with_reversible(false).with_path_count(1);
    let path = path.with_mtu_selector(exactly).with_mtu(own.mtu()).with_rate_selector(exactly).with_rate(own.rate());
    let path = path.with_packet_life_selector(exactly).with_packet_life(own.packet_life());
    let compared = R::DLID | R::P_KEY | R::SL | R::TRAFFIC_CLASS | R::FLOW_LABEL | R::HOP_LIMIT;
    let leaves_subnet = own.mgid().scope() != Gid::LINK_LOCAL_SCOPE;
    let answer = if leaves_subnet { path.with_hop_limit(u8::MAX) } else { path };
    request.pattern(!compared).matches(&path).then_some(answer)
}

/// The same constraints as a PathRecord and its mask.
fn as_path_query(query: &MultiPathRecord, mask: u64) -> (PathRecord, u64) {
    type M = MultiPathRecord;
    // From RawTraffic to PacketLifeTime the two have the same fields in the same order.
    let (shared, shared_bytes, start) = (2 * M::PACKET_LIFE - 1, 13, 44);
    let mut path = PathRecord::default();
    path.0[start..][..shared_bytes].copy_from_slice(&query.0[..shared_bytes]);
    path.set_service_id(u64::from(query.service_id_high()) << 56 | query.service_id_low());
    let service_id = u64::from(mask & M::SERVICE_ID_HIGH != 0) | u64::from(mask & M::SERVICE_ID_LOW != 0) << 1;
    (path, (mask & shared) << PathRecord::RAW_TRAFFIC.trailing_zeros() | service_id)
}

/// Serves GetMulti. Paths that share no port come first, then paths that share no pair of ports.
pub fn query_many(request: &Request, answer: &mut Answer, aliases: &Aliases) -> SaResult {
    type M = MultiPathRecord;
    let query: M = request.record();
    if !request.has(M::SOURCE_COUNT | M::DESTINATION_COUNT) {
        return Err(Rejection::new(status::INSUFFICIENT_COMPONENTS, "it does not say how many GIDs it has"));
    }
    let (path_query, mask) = as_path_query(&query, request.mask());
    let constraints = Constraints::read(&path_query, mask)?;
    let counts = [query.source_count(), query.destination_count()].map(usize::from);
    let (gids, _) = request.data.get(M::SIZE..).unwrap_or_default().as_chunks();
    let gids = gids.get(..counts[0] + counts[1]).filter(|_| !counts.contains(&0));
    let gids = gids.ok_or_else(|| Rejection::invalid("it lacks a source or a destination GID"))?;
    let side = |bytes: &[u8; 16]| {
        let gid = Gid(u128::from_be_bytes(*bytes));
        let port = aliases.port_of_gid(request.view, gid).filter(|&port| request.sees(port));
        port.map(|port| Side::new(request, port, gid, None)).ok_or(status::INVALID_GID)
    };
    let sides = gids.iter().map(side).collect::<Result<Vec<_>, _>>()?;
    let (sources, destinations) = sides.split_at(counts[0]);

    let most = usize::from(request.given(M::PATH_COUNT, query.path_count()).unwrap_or(MOST_PATHS));
    let pairs = (0..destinations.len()).flat_map(|shift| {
        sources.iter().enumerate().map(move |(index, from)| (from, &destinations[(index + shift) % destinations.len()]))
    });
    let (mut ranked, mut pairs_with_paths) = (Vec::new(), 0);
    for pair in pairs {
        if pairs_with_paths == most {
            break;
        }
        let first = ranked.len();
        let keep = |_: &mut Answer, path| {
            ranked.push((ranked.len() - first, path));
            Ok(())
        };
        pairs_with_paths += between(request, answer, &constraints, pair, most, keep)?.min(1);
    }
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.iter().take(most).try_for_each(|(_, path)| answer.push(path))
}
