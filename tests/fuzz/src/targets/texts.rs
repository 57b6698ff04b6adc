//! The files and words that people write.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::sync::LazyLock;

use daemon::config::{Config, Edit};
use fabric::{Topology, text};
use mad::NodeKind;
use sm::partitions::Partitions;
use sm::qos_policy::QosPolicy;
use sysfs::{Os, PortType, System};

use crate::input::texts;
use crate::lab;

pub const OPENSM_CONF: &str = "# Options\nqos TRUE\nsm_priority 3\nsubnet_timeout 0x12\npart_enforce both\n\
    routing_engine updn,minhop\nqos_ca_sl2vl 0,1,2,3,4,5,6,7,0,1,2,3,4,5,6,15\nqos_vlarb_low 0:4,1:8\n\
    qos_max_vls 4\nlog_prefix \"a b\"\nlog_file (null)\nmax_wire_smps 4\nsweep_interval 1\ntransaction_timeout 200\n";

pub const PARTITIONS: &str = "Default=0x7fff, ipoib, mtu=4, rate=3 : ALL=full, SELF=both;\n\
    Blue=0x10, indx0, sl=1, defmember=full, scope=2, Q_Key=0xb1b, TClass=1, FlowLabel=2 :\n\
    ALL_CAS=limited, ALL_SWITCHES, 0x0200000000100005 # host-2\n mgid=ff12:601b::16, sl=2\n;\nRed : NONE;\n";

pub const QOS_POLICY: &str = "port-groups\nport-group\nname: A\nuse: some\nport-guid: 0x1-0x5, 7\n\
    port-name: host-2/P1\npkey: 0x10\npartition: Blue\nnode-type: CA, SELF\nend-port-group\nend-port-groups\n\
    qos-setup\nend-qos-setup\nqos-levels\nqos-level\nname: DEFAULT\nsl: 0\nend-qos-level\nqos-level\nname: L\nsl: 1\n\
    mtu-limit: 4\nrate-limit: 3\npacket-life: 12\npkey: 0x10-0x7fff\nend-qos-level\nend-qos-levels\nqos-match-rules\n\
    qos-match-rule\nsource: A\ndestination: A\nqos-class: 1-3\nservice-id: 9\nqos-level-name: L\nend-qos-match-rule\n\
    end-qos-match-rules\nqos-ulps\nsdp, port-num 80-90 : 2\nipoib, pkey 0x10 : 1\nsrp, target-port-guid 0x5 : 3\n\
    any, service-id 7 : 4\nend-qos-ulps\n";

/// What the input puts into a message must not steer the terminal that shows it.
#[track_caller]
fn assert_printable(message: impl Display) {
    let message = message.to_string();
    assert!(message.split('\n').all(|line| text::printable(line) == line), "{message:?}");
}

/// Parses a file, and also its CRLF form if it is a plain Unix text, which must be taken alike.
fn parsed<T, E: Display>(input: &[u8], parse: impl Fn(&str, &str) -> Result<T, E>) -> Option<T> {
    let content = text::decode(input);
    let result = parse("file", &content).inspect_err(|error| assert_printable(error)).ok();
    if !content.contains('\r') {
        assert_eq!(parse("file", &content.replace('\n', "\r\n")).is_ok(), result.is_some(), "CRLF makes a difference");
    }
    result
}

/// What we write of a topology loads again, to the same file, and a small one can be routed.
fn check(mut topology: Topology) {
    let written = fabric::write(&topology);
    assert_eq!(fabric::write(&fabric::parse("written", &written).unwrap().topology), written);
    assert_printable(health::map::slurm::topology_conf(&topology).text);
    health::cabling::Comparison::new(lab::ring(), &topology)
        .named()
        .iter()
        .for_each(|one| assert_printable(&one.summary));
    let is_small = topology.len() < 40 && topology.end_ports().all(|port| topology[port].lid < 500);
    if is_small && routing::assign_lids(&mut topology, Some(0)).is_ok() {
        drop(sim::Simulator::new(&topology, sim::Options::default()));
        let _ = routing::route(&topology, &Default::default(), None).inspect_err(|error| assert_printable(error));
    }
}

pub fn topology_seeds() -> Vec<Vec<u8>> {
    let mut seeds = texts(&[
        "width=2\nhcaguids=+0x10\nmodule=\"m\"\nSwitch 4 \"s\"\n[1] \"a\"[1] w=2 s=4\n[2] \"r\"[2]\n@[3] \"out\"\n\n\
         Hca 1 \"a\"\n[1] \"s\"[1]\n\nRt 2 \"r\" # \"router\"\n[2](7) \"s\"[2] # lid 3 lmc 1 4xQDR\ndo Dump\n",
        "CA 2 1 0x0000000000000011 4x QDR - SW 1 3 0x0000000000000020 ( 'host' - 'switch' )\n\
         SW 1 3 0x0000000000000020 4x QDR - CA 2 1 0x0000000000000011 ( 'switch' - 'host' )\n",
        "CA: host:\n 0x11 2 1[  ] ==( 4X 10.0 Gbps (FDR10) Active/ LinkUp)==> 1 3[  ] \"s\" ( )\nSwitch: 0x20 s:\n\
         1 2[  ] ==( Down/ Polling)==> [  ] \"\" ( )\n1 3[ 7] ==( 4X 10.0 Gbps Active/ LinkUp)==> 2 1[  ] \"host\" ( )\n",
        "0x11 \"  a\" 2 1[  ] ==( 1X 2.5 Gbps Active/ LinkUp) (HOQ:0 VL_Stall:0)==> 0x21 1 1[  ] \"b\" (Could be 4X )\n\
         0x21 \"  b\" 1 1[  ] ==( 1X 2.5 Gbps Active/ LinkUp)==> 0x11 2 1[  ] \"a\" ( )\n",
    ]);
    let mut list = Vec::new();
    routing::dump::subnet_list(&fabric::generate("torus:2,hosts=1").unwrap(), &mut list).unwrap();
    seeds.push(list);
    seeds.push(fabric::write(&fabric::generate("torus:2,hosts=1").unwrap()).into());
    seeds
}

pub fn topology(input: &[u8]) -> bool {
    // An include would read whatever file the input names.
    let includes = |line| text::without_terminal_codes(line).to_ascii_lowercase().contains("include");
    if text::lines(&text::decode(input)).any(|(_, line)| includes(line)) {
        return false;
    }
    let Some(loaded) = parsed(input, fabric::parse) else { return false };
    loaded.warnings.iter().for_each(assert_printable);
    check(loaded.topology);
    true
}

pub fn generator_seeds() -> Vec<Vec<u8>> {
    texts(&[
        "demo,rate=4xEDR",
        "fat-tree:4,3,cut=5%,seed=2",
        "directors:4,2,2,upper-hosts=1",
        "torus:2x3,hosts=1,parallel=2",
        "dragonfly:2,1,loopbacks=1",
        "random:5,3",
    ])
}

pub fn generator(input: &[u8]) -> bool {
    let Ok(topology) = fabric::generate(&text::decode(input)).inspect_err(|error| assert_printable(error)) else {
        return false;
    };
    assert!(topology.len() <= fabric::LAST_UNICAST_LID.into());
    if topology.len() < 40 {
        check(topology);
    }
    true
}

pub fn opensm_conf_seeds() -> Vec<Vec<u8>> {
    let all_keys = sm::Config::default().keys().into_iter().map(|(key, _, value)| format!("{key} {value}\n"));
    vec![OPENSM_CONF.into(), all_keys.collect::<String>().into()]
}

/// What `sm --create-config` writes means the same when it is read again.
pub fn opensm_conf(input: &[u8]) -> bool {
    let Some((config, _)) = parsed(input, sm::Config::parse) else { return false };
    let written = config.to_text();
    assert_eq!(sm::Config::parse("written", &written).unwrap().0.to_text(), written);
    true
}

pub fn partitions_seeds() -> Vec<Vec<u8>> {
    texts(&[PARTITIONS, "a=1:2;"])
}

/// The manager's port is always a full member of the default partition.
pub fn partitions(input: &[u8]) -> bool {
    let Some(partitions) = parsed(input, Partitions::parse) else { return false };
    partitions.warnings().iter().for_each(assert_printable);
    for allow_both in [false, true] {
        let keys = partitions.keys(2, NodeKind::Adapter, true, allow_both);
        assert!(keys.as_slice().contains(&0xffff) && keys.table(&[0x8001, 0, 0x7fff], 4).len() <= 4);
    }
    assert!(partitions.groups().iter().all(|group| group.mgid.is_multicast()));
    true
}

pub fn qos_policy_seeds() -> Vec<Vec<u8>> {
    texts(&[QOS_POLICY, "qos-ulps\ndefault : 0\nend-qos-ulps\n"])
}

pub fn qos_policy(input: &[u8]) -> bool {
    parsed(input, QosPolicy::parse).map(|policy| policy.warnings().iter().for_each(assert_printable)).is_some()
}

static ADDRESSED: LazyLock<Topology> = LazyLock::new(|| {
    let mut topology = lab::ring().clone();
    routing::assign_lids(&mut topology, Some(0)).unwrap();
    topology
});

pub fn routing_files_seeds() -> Vec<Vec<u8>> {
    let (routes, mut dump) = (routing::route(&ADDRESSED, &Default::default(), None).unwrap(), Vec::new());
    routing::dump::lfts(&ADDRESSED, &routes.tables, &mut dump).unwrap();
    let mut fdbs = Vec::new();
    routing::dump::fdbs(&ADDRESSED, &routes.tables, &mut fdbs).unwrap();
    vec![dump, fdbs, b"0x0200000000200000 # root\n0200000000200001\n".into()]
}

/// Table dumps and root GUIDs, each given to the engine that uses it.
pub fn routing_files(input: &[u8]) -> bool {
    let (tables, roots) = (parsed(input, routing::TableDump::parse), parsed(input, routing::read_guids));
    let engine = match (&tables, &roots) {
        (Some(_), _) => "file",
        (None, Some(_)) => "updn",
        (None, None) => return false,
    };
    let (engines, root_guids, tables) = (vec![engine.into()], roots.unwrap_or_default(), tables.map(Into::into));
    let routes = routing::route(&ADDRESSED, &routing::Options { engines, root_guids, tables }, None);
    let report = routes.map(|routes| routing::verify(&ADDRESSED, &routes.tables));
    report.map(|report| report.problems(&ADDRESSED).iter().for_each(assert_printable)).is_ok()
}

pub fn card_config_seeds() -> Vec<Vec<u8>> {
    texts(&[
        "[[card]]\nmatch = \"0000:0b:00.0\"\ndriver = \"vfio\"\nports = [\"ib\", \"eth\"] # c\n\n[[card]]\nmatch = \"*\"\n\
         [sm]\nenabled = true\nconfig = \"opensm.conf\"\n",
        "[[card]]\nmatch = \"mlx4_0\"\n[[card]]\nmatch = \"0x0002c903007b78b0\"\nports = ['auto']\n",
        "# mlx4.conf\n0000:0b:00.0 ib eth\n0000:0c:00.0 auto\n",
    ])
}

/// `qpzero.toml` and `mlx4.conf`. Setting one card's port types leaves every other card's as they were.
pub fn card_config(input: &[u8]) -> bool {
    let path = lab::path("qpzero.toml");
    let Some(config) = parsed(input, |_, content| Config::parse(&path, content.as_bytes())) else { return false };
    let Ok(mut edit) = Edit::open(&lab::file("qpzero.toml", input)) else { return false };
    let card = |address: &str| sysfs::Card { address: address.parse().unwrap(), ..Default::default() };
    let others = |config: &Config| config.card(&card("0000:0c:00.0")).map(|entry| (entry.ports.clone(), entry.driver));
    let changed = edit.set_ports(&card("0000:0b:00.0"), &[PortType::Eth, PortType::Eth]);
    assert!(others(edit.config()) == others(&config));
    changed.inspect_err(|error| assert_printable(error)).is_ok()
}

/// Lines of `name value`.
struct Tree(BTreeMap<String, String>);

impl sysfs::Attributes for Tree {
    fn read(&self, name: &str) -> io::Result<String> {
        self.0.get(&name.replace('/', ".")).cloned().ok_or(io::ErrorKind::NotFound.into())
    }

    fn write(&self, _: &str, _: &str) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn list(&self, name: &str) -> Vec<String> {
        let parent = name.replace('/', ".") + ".";
        self.0.keys().filter_map(|key| Some(key.strip_prefix(&parent)?.split('.').next()?.to_owned())).collect()
    }

    fn pciconf(&self) -> Option<String> {
        self.0.get("pciconf").cloned()
    }
}

pub fn sysfs_seeds() -> Vec<Vec<u8>> {
    let device = "node_type 1: CA\nnode_guid 0002:c903:007b:78b0\nports.1.state 4: ACTIVE\nports.1.lid 0x4\n\
        ports.1.rate 56 Gb/sec (4X FDR)\nports.1.link_layer InfiniBand\nports.1.pkeys.0 0xffff\n\
        ports.1.gids.0 fe80:0000:0000:0000:0002:c903:007b:78b1";
    let device: String = device.lines().map(|line| format!("sys.class.infiniband.mlx4_0.{line}\n")).collect();
    let card = "dev.mlx4_core.0.%location slot=0 dbsf=pci0:11:0:0\ndev.mlx4_core.0.%pnpinfo vendor=0x15b3 device=0x1003\n\
        sys.device.mlx4_core0.mlx4_port1 auto (ib)\npciconf none0@pci0:12:0:0: vendor=0x15b3 device=0x1013\n";
    vec![(device + card).into()]
}

/// The texts of sysfs and sysctl.
pub fn sysfs(input: &[u8]) -> bool {
    let content = text::decode(input);
    let attributes = content.lines().filter_map(|line| line.split_once(' '));
    let tree = Tree(attributes.map(|(name, value)| (name.into(), value.into())).collect());
    let system = System::new(Os::FreeBsd, lab::path("root"), tree);
    !system.cards().is_empty() & !client::umad::list(&system).devices.is_empty()
}

pub fn words_seeds() -> Vec<Vec<u8>> {
    texts(&["fe80::2:c903:7b:78b1", "0000:0b:00.0", "pci0:11:0:0", "ethernet", "4xFDR10", "mlx4_0", "0x2c9"])
}

/// The words of command lines. Each means the same after it is printed.
pub fn words(input: &[u8]) -> bool {
    fn reads<T: Display + PartialEq>(word: &str, parse: impl Fn(&str) -> Option<T>) -> bool {
        parse(word).inspect(|value| assert!(parse(&value.to_string()).as_ref() == Some(value), "{value}")).is_some()
    }
    let word = &*text::decode(input);
    reads::<mad::sa::Gid>(word, |word| word.parse().ok())
        | reads::<sysfs::PciAddress>(word, |word| word.parse().ok())
        | reads::<PortType>(word, |word| word.parse().ok())
        | reads(word, fabric::parse_rate)
        | reads::<u64>(word, |word| mad::number::stock::whole(word).ok())
        | word.parse::<daemon::config::CardMatch>().is_ok()
}
