//! The queries that show whole records.

use mad::sa::*;

use super::args::{Args, Components};
use super::client::{Client, EINVAL, Query};
use super::show::{Shown, Style};
use crate::options::key_or_prompt;
use crate::output::{Outcome, Output, ToolError};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Class,
    Node,
    Port,
    SlToVl,
    PKey,
    Arbitration,
    Subscription,
    Link,
    Service,
    Path,
    Member,
    Unicast,
    Multicast,
    Guid,
    Switch,
    Manager,
}

const NAMES: [(Kind, &str, &str); 16] = [
    (Kind::Class, "ClassPortInfo", "CPI"),
    (Kind::Node, "NodeRecord", "NR"),
    (Kind::Port, "PortInfoRecord", "PIR"),
    (Kind::SlToVl, "SL2VLTableRecord", "SL2VL"),
    (Kind::PKey, "PKeyTableRecord", "PKTR"),
    (Kind::Arbitration, "VLArbitrationTableRecord", "VLAR"),
    (Kind::Subscription, "InformInfoRecord", "IIR"),
    (Kind::Link, "LinkRecord", "LR"),
    (Kind::Service, "ServiceRecord", "SR"),
    (Kind::Path, "PathRecord", "PR"),
    (Kind::Member, "MCMemberRecord", "MCMR"),
    (Kind::Unicast, "LFTRecord", "LFTR"),
    (Kind::Multicast, "MFTRecord", "MFTR"),
    (Kind::Guid, "GUIDInfoRecord", "GIR"),
    (Kind::Switch, "SwitchInfoRecord", "SWIR"),
    (Kind::Manager, "SMInfoRecord", "SMIR"),
];

impl Kind {
    pub fn named(word: &str) -> Option<Self> {
        let is_named =
            |(_, name, alias): &&(_, &str, &str)| [name, alias].iter().any(|it| it.eq_ignore_ascii_case(word));
        NAMES.iter().find(is_named).map(|(kind, ..)| *kind)
    }
}

fn print<R: Shown>(records: Vec<R>, style: &Style, out: &mut Output) {
    out.list("records");
    for record in records {
        if out.is_json() {
            out.push("records", || record.json(style));
        } else {
            write!(out, "{}", record.text(style));
        }
    }
}

/// Runs a query whose arguments are `words`.
pub fn run(kind: Kind, words: &[String], args: &Args, sa: &mut Client, mut style: Style, out: &mut Output) -> Outcome {
    let has_place = !matches!(kind, Kind::Class | Kind::Subscription | Kind::Service | Kind::Path | Kind::Member);
    let (lid, second, third) = sa.place(words.first().filter(|_| has_place))?;
    let byte = |number: Option<u16>| number.map(|number| number as u8);
    macro_rules! show {
        ($record:ident $(, $field:ident = $value:expr)*) => {{
            let query = Query::<$record>::default();
            mad::layout::paste! { $(let query = query.with($record::[<$field:upper>], $value, $record::[<with_ $field>]);)* }
            print(sa.table(query)?, &style, out)
        }};
    }
    match kind {
        Kind::Class => print(vec![sa.class_port_info()?], &style, out),
        Kind::Node => show!(NodeRecord, lid = lid),
        Kind::Port => show!(PortInfoRecord, lid = lid, port = byte(second), options = byte(third)),
        Kind::SlToVl => {
            show!(SlToVlRecord, lid = lid, input_port = byte(second), output_port = byte(third))
        }
        Kind::PKey => show!(PKeyRecord, lid = lid, port = byte(second), block = third),
        Kind::Arbitration => {
            show!(VlArbitrationRecord, lid = lid, port = byte(second), block = byte(third))
        }
        Kind::Unicast => show!(LinearForwardingRecord, lid = lid, block = second),
        Kind::Multicast => {
            show!(MulticastForwardingRecord, lid = lid, position = byte(second), block = third)
        }
        Kind::Guid => show!(GuidInfoRecord, lid = lid, block = byte(second)),
        Kind::Manager => show!(SmInfoRecord, lid = lid),
        Kind::Service => show!(ServiceRecord),
        Kind::Switch => {
            style.multicast_top = sa.class_port_info()?.capability_mask2() & capability2::MULTICAST_FDB_TOP != 0;
            show!(SwitchInfoRecord, lid = lid);
        }
        Kind::Link => {
            let (to_lid, to_port, _) = sa.place(words.get(1))?;
            show!(LinkRecord, from_lid = lid, from_port = byte(second), to_lid = to_lid, to_port = byte(to_port));
        }
        Kind::Subscription => {
            let gid = |word: &String| {
                word.parse().map_err(|_| ToolError::exit(EINVAL, format_args!("{word:?} is not a GID")))
            };
            show!(InformInfoRecord, subscriber = words.first().map(gid).transpose()?);
        }
        Kind::Path => {
            let query = path_query(args, sa)?;
            print(sa.table(query)?, &style, out);
        }
        Kind::Member => print(sa.table(member_query(&args.components)?)?, &style, out),
    }
    Ok(())
}

/// For most components, stock takes zero as "any".
fn nonzero<T: Default + PartialEq>(value: Option<T>) -> Option<T> {
    value.filter(|value| *value != T::default())
}

fn key(text: Option<&String>, prompt: &str) -> Outcome<Option<u64>> {
    Ok(nonzero(text.map(|text| key_or_prompt(text, prompt)).transpose().map_err(ToolError::usage)?))
}

/// Adds the components that paths and groups have in common.
macro_rules! with_shared_components {
    ($query:expr, $record:ident, $given:expr) => {
        $query
            .with($record::P_KEY, key($given.pkey.as_ref(), "P_Key: ")?, |it, key| it.with_p_key(key as u16))
            .with($record::SL, $given.sl, $record::with_sl)
            .with($record::TRAFFIC_CLASS, nonzero($given.tclass), $record::with_traffic_class)
            .with($record::FLOW_LABEL, nonzero($given.flow_label), $record::with_flow_label)
            .with($record::HOP_LIMIT, $given.hop_limit, $record::with_hop_limit)
            .with($record::MTU_SELECTOR | $record::MTU, nonzero($given.mtu), |it, byte| {
                it.with_mtu_selector(byte >> 6).with_mtu(byte)
            })
            .with($record::RATE_SELECTOR | $record::RATE, nonzero($given.rate), |it, byte| {
                it.with_rate_selector(byte >> 6).with_rate(byte)
            })
            .with($record::PACKET_LIFE_SELECTOR | $record::PACKET_LIFE, nonzero($given.pkt_lifetime), |it, byte| {
                it.with_packet_life_selector(byte >> 6).with_packet_life(byte)
            })
    };
}

fn path_query(args: &Args, sa: &mut Client) -> Outcome<Query<PathRecord>> {
    type R = PathRecord;
    let given = &args.components;
    let (source, destination) = args.src_to_dst.clone().unwrap_or_default();
    let mut lid = |name: &str, flag| if name.is_empty() { Ok(nonzero(flag)) } else { sa.lid(name).map(Some) };
    let (sgid, dgid) = args.sgid_to_dgid.unzip();
    let all_paths = (args.src_to_dst.is_some() || args.sgid_to_dgid.is_some()).then_some(0x7f);
    Ok(with_shared_components!(Query::<R>::default(), R, given)
        .with(R::SLID, lid(&source, given.slid)?, R::with_slid)
        .with(R::DLID, lid(&destination, given.dlid)?, R::with_dlid)
        .with(R::SGID, nonzero(given.sgid.or(sgid)), R::with_sgid)
        .with(R::DGID, nonzero(given.dgid.or(dgid)), R::with_dgid)
        .with(R::SERVICE_ID, nonzero(given.service_id), R::with_service_id)
        .with(R::REVERSIBLE, given.reversible.map(|flag| flag != 0), R::with_reversible)
        .with(R::PATH_COUNT, given.numb_path.or(all_paths), R::with_path_count)
        .with(R::QOS_CLASS, given.qos_class, R::with_qos_class))
}

fn member_query(given: &Components) -> Outcome<Query<McMemberRecord>> {
    type R = McMemberRecord;
    Ok(with_shared_components!(Query::<R>::default(), R, given)
        .with(R::MGID, nonzero(given.mgid), R::with_mgid)
        .with(R::PORT_GID, nonzero(given.gid), R::with_port_gid)
        .with(R::MLID, nonzero(given.mlid), R::with_mlid)
        .with(R::Q_KEY, key(given.qkey.as_ref(), "Q_Key: ")?, |it, key| it.with_q_key(key as u32))
        .with(R::SCOPE, nonzero(given.scope), R::with_scope)
        .with(R::JOIN_STATE, nonzero(given.join_state), R::with_join_state)
        .with(R::PROXY_JOIN, given.proxy_join.map(|flag| flag != 0), R::with_proxy))
}
