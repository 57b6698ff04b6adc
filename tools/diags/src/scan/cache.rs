//! The binary file of `ibnetdiscover --cache`, which stock and we can each read from the other.
//!
//! The format: rdma-core libibnetdisc/ibnetdisc_cache.c. Numbers are little-endian; attributes take 64 bytes.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use fabric::query::Target;
use mad::Layout;
use mad::attr::NodeInfo;

use super::{Node, Port, PortRef, Scan, chassis};

const MAGIC: u32 = 0x8fe7_832b;
const VERSION: u32 = 1;
/// As many as a discovery finds.
const MOST_NODES: u32 = 1 << 16;
const MOST_PORTS: u32 = 2_000_000;

pub fn encode(scan: &Scan) -> Vec<u8> {
    let ports = || scan.nodes().flat_map(|node| node.all_ports());
    let attribute = |bytes: &[u8]| [bytes, &[0; 64][bytes.len()..]].concat();
    let key = |port: PortRef| [&port.guid.to_le_bytes()[..], &[port.number]].concat();

    let header = [MAGIC, VERSION, scan.nodes.len() as u32, ports().count() as u32];
    let mut file = header.map(u32::to_le_bytes).concat();
    file.extend(scan.origin().guid().to_le_bytes());
    file.extend(scan.hops.to_le_bytes());
    for node in scan.nodes() {
        let (lid, lmc) = node.switch_lid();
        file.extend(lid.to_le_bytes());
        file.extend([lmc, node.switch.enhanced_port_0().into()]);
        file.extend(attribute(&node.switch.0));
        file.extend(node.guid().to_le_bytes());
        file.extend([node.info.node_type(), node.info.port_count()]);
        file.extend(attribute(&node.info.0));
        file.extend(node.description.0);
        file.push(node.all_ports().count() as u8);
        file.extend(node.all_ports().flat_map(key));
    }
    for port in ports() {
        file.extend(key(port));
        file.push(port.external);
        file.extend(port.lid.to_le_bytes());
        file.push(port.lmc);
        file.extend(port.info.0);
        file.extend(port.node.guid().to_le_bytes());
        file.push(port.peer().is_some().into());
        file.extend(port.peer().map_or(vec![0; 9], key));
    }
    file
}

pub fn load(path: &Path) -> Result<Scan, String> {
    let scan = File::open(path).and_then(|file| decode(BufReader::new(file)));
    scan.map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => format!("{}: the cache is cut short", path.display()),
        _ => format!("{}: {error}", path.display()),
    })
}

struct Reader<R>(R);

impl<R: Read> Reader<R> {
    fn bytes<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    fn word(&mut self) -> io::Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn guid(&mut self) -> io::Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn attribute<L: Layout>(&mut self) -> io::Result<L> {
        Ok(L::from_bytes(&self.bytes::<64>()?))
    }

    /// A port's GUID and number.
    fn key(&mut self) -> io::Result<(u64, u8)> {
        Ok((self.guid()?, self.bytes::<1>()?[0]))
    }

    /// The fields that are skipped repeat what the attributes or the ports' records say.
    fn node(&mut self) -> io::Result<Node> {
        self.bytes::<4>()?;
        let switch = self.attribute()?;
        let guid = self.guid()?;
        self.bytes::<2>()?;
        let info = self.attribute::<NodeInfo>()?.with_node_guid(guid);
        let description = self.attribute()?;
        for _ in 0..self.bytes::<1>()?[0] {
            self.key()?;
        }
        Ok(Node { switch, description, ..Node::new(info, Target::default()) })
    }
}

fn decode(file: impl Read) -> io::Result<Scan> {
    let damaged = || io::Error::other("the cache is damaged");
    let mut file = Reader(file);
    if (file.word()?, file.word()?) != (MAGIC, VERSION) {
        return Err(io::Error::other("this is not a file from `ibnetdiscover --cache`"));
    }
    let (node_count, port_count, origin) = (file.word()?, file.word()?, file.guid()?);
    let mut scan = Scan { hops: file.word()?, ..Scan::default() };
    let (mut nodes, mut ports) = (Vec::new(), 0);
    for _ in 0..node_count {
        let node = file.node()?;
        ports += u32::from(node.info.port_count());
        nodes.push(node);
        if node_count > MOST_NODES || ports > MOST_PORTS {
            return Err(io::Error::other(format!("a cache may have {MOST_NODES} nodes and {MOST_PORTS} ports")));
        }
    }
    // Each node may also have a port 0.
    if port_count > ports + node_count {
        return Err(damaged());
    }
    for node in nodes.into_iter().rev() {
        scan.add(node);
    }
    if scan.by_guid.get(&origin) != Some(&0) {
        return Err(damaged());
    }

    let (mut places, mut cables) = (HashMap::new(), Vec::new());
    for _ in 0..port_count {
        let (guid, number) = file.key()?;
        let [_, low, high, lmc] = file.bytes()?;
        let (lid, lmc, info) = (u16::from_le_bytes([low, high]), lmc & 7, file.attribute()?);
        let node = *scan.by_guid.get(&file.guid()?).ok_or_else(damaged)?;
        let slot = scan.nodes[node].ports.get_mut(usize::from(number)).ok_or_else(damaged)?;
        *slot = Some(Port { guid, info, lid, lmc, ..Port::default() });
        places.insert((guid, number), (node, number));
        let ([cabled], peer) = (file.bytes()?, file.key()?);
        cables.extend((cabled != 0).then_some(((node, number), peer)));
    }
    for (port, peer) in cables {
        scan.port_mut(port).ok_or_else(damaged)?.peer = Some(*places.get(&peer).ok_or_else(damaged)?);
    }
    chassis::number_external_ports(&mut scan);
    Ok(scan)
}
