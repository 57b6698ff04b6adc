//! The flags of `saquery` (rdma-core infiniband-diags/saquery.c, `process_opt`).

use mad::number::stock::whole;
use mad::sa::Gid;

use crate::names::NameMap;
use crate::options::Common;

const QUERIES: &str = "\
Queries, by name or alias, in any case (a LID may also be a node's description):
  ClassPortInfo (CPI)
  NodeRecord (NR) [lid]
  PortInfoRecord (PIR) [lid[/port[/options]]]
  SL2VLTableRecord (SL2VL) [lid[/in_port[/out_port]]]
  PKeyTableRecord (PKTR) [lid[/port[/block]]]
  VLArbitrationTableRecord (VLAR) [lid[/port[/block]]]
  InformInfoRecord (IIR) [subscriber_gid]
  LinkRecord (LR) [from_lid[/from_port] [to_lid[/to_port]]]
  ServiceRecord (SR)
  PathRecord (PR)
  MCMemberRecord (MCMR)
  LFTRecord (LFTR) [lid[/block]]
  MFTRecord (MFTR) [lid[/position[/block]]]
  GUIDInfoRecord (GIR) [lid[/block]]
  SwitchInfoRecord (SWIR) [lid]
  SMInfoRecord (SMIR) [lid]";

/// Of these flags, and of the next, the last one given counts.
const LISTS: [&str; 9] =
    ["lids", "first_lid", "guids", "name_of_lid", "name_of_guid", "list", "managers", "groups", "members"];
const RECORDS: [&str; 4] = ["paths", "links", "services", "subscriptions"];

/// Query the subnet administrator
#[derive(clap::Args)]
#[command(after_help = QUERIES)]
pub struct Args {
    /// A query and its arguments, or the name, LID or GUID that a flag needs [default: NodeRecord]
    #[arg(value_name = "QUERY|NAME|LID|GUID")]
    pub(super) words: Vec<String>,

    /// Show node records, all or those with the given name
    #[arg(short = 'N', long = "N")]
    pub(super) nodes: bool,
    /// Show the LIDs of the given name
    #[arg(short = 'L', long = "L", overrides_with_all = LISTS)]
    pub(super) lids: bool,
    /// Show the first LID of the given name
    #[arg(short = 'l', long = "l", overrides_with_all = LISTS)]
    pub(super) first_lid: bool,
    /// Show the port GUIDs of the given name
    #[arg(short = 'G', long = "G", overrides_with_all = LISTS)]
    pub(super) guids: bool,
    /// Show the name of the given LID
    #[arg(short = 'O', long = "O", overrides_with_all = LISTS)]
    pub(super) name_of_lid: bool,
    /// Show the name of the given port GUID
    #[arg(short = 'U', long = "U", overrides_with_all = LISTS)]
    pub(super) name_of_guid: bool,
    /// List the LIDs and names of the adapters
    #[arg(short = 'D', long, overrides_with_all = LISTS)]
    pub(super) list: bool,
    /// Show the ports that have IsSM or IsSMdisabled set
    #[arg(short = 's', long = "s", overrides_with_all = LISTS)]
    pub(super) managers: bool,
    /// Show the multicast groups
    #[arg(short = 'g', long = "g", overrides_with_all = LISTS)]
    pub(super) groups: bool,
    /// Show the members of all multicast groups, or of the given MLID; they are hidden without --smkey
    #[arg(short = 'm', long = "m", overrides_with_all = LISTS)]
    pub(super) members: bool,
    /// Show the SA's ClassPortInfo
    #[arg(short = 'c', long = "c", overrides_with_all = LISTS)]
    pub(super) class: bool,

    /// Show path records
    #[arg(short = 'p', long = "p", overrides_with_all = RECORDS)]
    pub(super) paths: bool,
    /// Show link records
    #[arg(short = 'x', long = "x", overrides_with_all = RECORDS)]
    pub(super) links: bool,
    /// Show service records
    #[arg(short = 'S', long = "S", overrides_with_all = RECORDS)]
    pub(super) services: bool,
    /// Show subscriptions
    #[arg(short = 'I', long = "I", overrides_with_all = RECORDS)]
    pub(super) subscriptions: bool,
    /// Show the paths between two LIDs or node names
    #[arg(long, value_name = "SRC:DST", value_parser = two_names)]
    pub(super) src_to_dst: Option<(String, String)>,
    /// Show the paths between two GIDs
    #[arg(long, value_name = "SGID-DGID", value_parser = two_gids)]
    pub(super) sgid_to_dgid: Option<(Gid, Gid)>,

    /// The SA_Key, which makes the query trusted; anything but a number asks for it
    #[arg(long, value_name = "KEY")]
    pub(super) smkey: Option<String>,
    /// Show security keys
    #[arg(short = 'K', long = "show_keys")]
    pub(super) show_keys: bool,
    #[command(flatten)]
    pub(super) components: Components,
    #[command(flatten)]
    pub(super) names: NameMap,
    #[command(flatten)]
    pub(super) common: Common,
}

#[derive(clap::Args)]
#[command(
    rename_all = "snake_case",
    next_help_heading = "Components of PathRecord (PR) and MCMemberRecord (MCMR) queries"
)]
pub struct Components {
    /// Source LID (PR)
    #[arg(long, value_name = "LID", value_parser = whole::<u16>)]
    pub slid: Option<u16>,
    /// Destination LID (PR)
    #[arg(long, value_name = "LID", value_parser = whole::<u16>)]
    pub dlid: Option<u16>,
    /// Source GID (PR)
    #[arg(long, value_name = "GID")]
    pub sgid: Option<Gid>,
    /// Destination GID (PR)
    #[arg(long, value_name = "GID")]
    pub dgid: Option<Gid>,
    /// 1 for reversible paths only (PR)
    #[arg(short, long, value_name = "0|1", value_parser = whole::<u8>)]
    pub reversible: Option<u8>,
    /// The most paths between two ports (PR)
    #[arg(short, long, value_name = "N", value_parser = whole::<u8>)]
    pub numb_path: Option<u8>,
    /// QoS class (PR)
    #[arg(short = 'Q', long, value_name = "N", value_parser = whole::<u16>)]
    pub qos_class: Option<u16>,
    /// Service ID (PR)
    #[arg(long, value_name = "ID", value_parser = whole::<u64>)]
    pub service_id: Option<u64>,
    /// P_Key; anything but a number asks for it
    #[arg(long, value_name = "KEY")]
    pub pkey: Option<String>,
    /// Service level
    #[arg(long, value_parser = whole::<u8>)]
    pub sl: Option<u8>,
    /// MTU code, with its selector in the top two bits
    #[arg(short = 'M', long, value_name = "BYTE", value_parser = whole::<u8>)]
    pub mtu: Option<u8>,
    /// Rate code, with its selector in the top two bits
    #[arg(short = 'R', long, value_name = "BYTE", value_parser = whole::<u8>)]
    pub rate: Option<u8>,
    /// Packet lifetime, with its selector in the top two bits
    #[arg(long, value_name = "BYTE", value_parser = whole::<u8>)]
    pub pkt_lifetime: Option<u8>,
    /// Traffic class
    #[arg(short = 'T', long, value_name = "N", value_parser = whole::<u8>)]
    pub tclass: Option<u8>,
    /// Flow label
    #[arg(short = 'F', long, value_name = "N", value_parser = whole::<u32>)]
    pub flow_label: Option<u32>,
    /// Hop limit
    #[arg(short = 'H', long, value_name = "N", value_parser = whole::<u8>)]
    pub hop_limit: Option<u8>,
    /// Multicast LID (MCMR)
    #[arg(long, value_name = "LID", value_parser = whole::<u16>)]
    pub mlid: Option<u16>,
    /// Multicast GID (MCMR)
    #[arg(long, value_name = "GID")]
    pub mgid: Option<Gid>,
    /// Port GID (MCMR)
    #[arg(long)]
    pub gid: Option<Gid>,
    /// Q_Key; anything but a number asks for it (MCMR)
    #[arg(short, long, value_name = "KEY")]
    pub qkey: Option<String>,
    /// Scope (MCMR)
    #[arg(long, value_name = "N", value_parser = whole::<u8>)]
    pub scope: Option<u8>,
    /// Join state (MCMR)
    #[arg(short = 'J', long, value_name = "N", value_parser = whole::<u8>)]
    pub join_state: Option<u8>,
    /// Proxy join (MCMR)
    #[arg(short = 'X', long, value_name = "0|1", value_parser = whole::<u8>)]
    pub proxy_join: Option<u8>,
}

fn two_names(text: &str) -> Result<(String, String), &'static str> {
    let (source, destination) = text.split_once(':').ok_or("expected two LIDs or names with a colon between them")?;
    Ok((source.into(), destination.into()))
}

fn two_gids(text: &str) -> Result<(Gid, Gid), &'static str> {
    let gids = text.split_once('-').and_then(|(one, other)| one.parse().ok().zip(other.parse().ok()));
    gids.ok_or("expected two GIDs with a hyphen between them, such as fe80::1-fe80::2")
}
