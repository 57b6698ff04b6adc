//! OpenSM's dump files (osm_dump.c, `osm_dump_all`), written away from the manager's thread.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fabric::text;
use mad::{NodeKind, lid};
use routing::{MulticastTree, dump};

use crate::background::Background;
use crate::config::Config;
use crate::store;
use crate::subnet::Subnet;

/// The bit of `log_flags` that asks for the tables too (OpenSM's osm_log.h, `OSM_LOG_ROUTING`).
const LOG_ROUTING: u8 = 0x40;
const SL2VL_DUMP: &str = "opensm-sl2vl.dump";

#[derive(Clone, Copy)]
struct Extent {
    routes: bool,
    lanes: bool,
}

/// Finishes its writing when dropped.
pub(crate) struct Dumper {
    folder: Option<PathBuf>,
    extent: Extent,
    writer: Background,
}

impl Dumper {
    pub fn new(folder: Option<PathBuf>, config: &Config) -> Self {
        Self { folder, extent: Extent::of(config), writer: Background::default() }
    }

    pub fn configure(&mut self, config: &Config) {
        self.extent = Extent::of(config);
    }

    pub fn dump(&mut self, subnet: Arc<Subnet>) {
        let (Some(folder), extent) = (self.folder.clone(), self.extent) else { return };
        self.writer.run(move || {
            if let Err(error) = write_all(&folder, &subnet, extent) {
                let folder = folder.display();
                tracing::warn!("cannot write the dump files in {folder}: {error}; dump_files_dir or OSM_TMP_DIR names another folder");
            }
        });
    }
}

impl Extent {
    fn of(config: &Config) -> Self {
        let routes = config.log_flags & LOG_ROUTING != 0;
        Self { routes, lanes: routes && config.qos }
    }
}

fn write_all(folder: &Path, subnet: &Subnet, extent: Extent) -> io::Result<()> {
    let write = |name: &str, fill: &dyn Fn(&mut dyn Write) -> io::Result<()>| {
        store::replace(&folder.join(name), 0o644, false, |out| fill(out))
    };
    let topology = subnet.topology();
    fabric::store::make_folder(folder)?;
    write(dump::SUBNET_LIST, &|out| dump::subnet_list(topology, out))?;
    if let Some(routes) = subnet.routes.as_ref().filter(|_| extent.routes && subnet.routes_are_current) {
        write(dump::LFTS, &|out| dump::lfts(topology, &routes.tables, out))?;
        write(dump::FDBS, &|out| dump::fdbs(topology, &routes.tables, out))?;
        let trees = multicast_trees(subnet);
        let groups: Vec<_> = trees.iter().map(|(mlid, tree)| (*mlid, tree)).collect();
        write(dump::MULTICAST, &|out| dump::multicast(topology, &groups, out))?;
    }
    if extent.lanes {
        write(SL2VL_DUMP, &|out| sl_to_vl_tables(subnet, out))?;
    }
    Ok(())
}

fn multicast_trees(subnet: &Subnet) -> BTreeMap<u16, MulticastTree> {
    let mut trees = BTreeMap::<u16, MulticastTree>::new();
    for (switch, _) in subnet.topology().switches() {
        for (&(block, position), masks) in &subnet.nodes[switch.index()].multicast {
            for (index, mask) in (0..).zip(masks).filter(|(_, mask)| **mask != 0) {
                let tree = trees.entry(lid::FIRST_MULTICAST + block * 32 + index).or_default();
                let ports = (0..16).filter(|bit| mask >> bit & 1 != 0).map(|bit| position * 16 + bit);
                tree.entry(switch).or_default().extend(ports);
            }
        }
    }
    trees
}

/// In the layout of OpenSM's `dump_sl2vl_tbl`.
fn sl_to_vl_tables(subnet: &Subnet, out: &mut dyn Write) -> io::Result<()> {
    let (topology, rule) = (subnet.topology(), "-".repeat(56));
    let levels: String = (0..16).map(|level| format!(" {level:<2}")).collect();
    for end in topology.end_ports() {
        let node = &topology[end.node];
        let kind = match node.kind {
            NodeKind::Switch => "Switch",
            NodeKind::Adapter => "Channel Adapter",
            NodeKind::Router => "Router",
        };
        let (guid, lid, name) = (topology[end].guid, topology[end].lid, text::quotable(&node.description));
        writeln!(out, "{kind} {guid:#018x}, base LID {lid}, \"{name}\"\n#in out :{levels}\n#{rule}")?;
        for (number, _) in node.cables().filter(|&(n, _)| node.is_switch() || n == end.number) {
            let Some(map) = subnet.sl_to_vl(end.node.port(number)) else { continue };
            let lanes: String = map.iter().map(|lane| format!(" {lane:<2}")).collect();
            let (output, last) = if node.is_switch() { (number, node.port_count()) } else { (0, 0) };
            (0..=last).try_for_each(|input| writeln!(out, "{input:<3} {output:<3} :{lanes}"))?;
        }
        writeln!(out, "#{rule}\n")?;
    }
    Ok(())
}
