//! Reading the modules of all links: through the MCIA register where a device has it, and else by an SMP.

use std::collections::{BTreeMap, HashSet};

use fabric::PortId;
use mad::mellanox::{AccessRegister, CableInfo, MODULE_ADDRESS, MOST_MODULE_BYTES, Mcia, Plib, Pmlp};
use mad::{Attribute, Packet, PortError, class, method};

use super::Cable;
use super::asker::Asker;
use super::devices::Device;
use super::module::{Memory, Module, Span};
use crate::doctor::NamedPort;

/// How to get at a port's module.
#[derive(Clone, Copy)]
enum Access {
    /// With the module's slot and number.
    Register(Mcia),
    Smp,
}

impl Access {
    fn request(self, port: PortId, Span { page, offset, size }: Span) -> Packet {
        let (offset, size) = (offset.into(), size.into());
        match self {
            Self::Register(module) => AccessRegister::get(
                &module.with_i2c_address(MODULE_ADDRESS).with_page(page).with_offset(offset).with_size(size),
            ),
            Self::Smp => {
                let read = CableInfo::default().with_i2c_address(MODULE_ADDRESS).with_page(page);
                Packet::request(class::SUBNET_DIRECTED, method::GET, CableInfo::ID, port.number.into())
                    .with_payload(&read.with_offset(offset).with_size(size))
            }
        }
    }
}

fn data(answer: &Packet) -> Option<[u8; MOST_MODULE_BYTES]> {
    if answer.is_directed() {
        return Some(answer.payload::<CableInfo>().data());
    }
    let read: Mcia = answer.payload::<AccessRegister>().held();
    (read.status() == 0).then(|| read.data())
}

pub fn read(asker: &mut Asker, devices: &[Device]) -> Result<Vec<Cable>, PortError> {
    let topology = &asker.fabric.topology;
    let cabled = topology.links().filter(|(a, b)| [a, b].iter().all(|end| !topology[end.node].is_aggregation_node()));
    let ports: HashSet<_> = cabled.flat_map(|(a, b)| [a, b]).filter(|port| asker.is_mellanox(port.node)).collect();
    let by_register = locate(asker, devices, &ports)?;
    let mut modules = read_modules(asker, by_register)?;
    let rest = ports.into_iter().filter(|port| !modules.contains_key(port)).map(|port| (port, Access::Smp)).collect();
    modules.extend(read_modules(asker, rest)?);
    Ok(modules
        .into_iter()
        .map(|(port, module)| Cable { port, place: NamedPort::new(topology, port), module })
        .collect())
}

/// Finds the modules of those ports whose devices have registers. Registers know a port by a number of their own,
/// and a switch whose ports can be split has two of those for each.
fn locate(
    asker: &mut Asker,
    devices: &[Device],
    ports: &HashSet<PortId>,
) -> Result<BTreeMap<PortId, Access>, PortError> {
    let topology = &asker.fabric.topology;
    let (switches, adapters): (Vec<_>, Vec<_>) = devices
        .iter()
        .filter(|device| device.has_registers)
        .map(|device| device.port)
        .partition(|port| port.number == 0);
    let numbers = switches.into_iter().flat_map(|switch| {
        let locals = 1..=topology[switch.node].port_count().saturating_mul(2);
        locals.map(move |local| (switch, (switch.node, local), Plib::default().with_local_port(local)))
    });
    let of_switches = asker.registers(numbers)?.into_iter();
    let of_switches =
        of_switches.filter_map(|((node, local), read)| Some((node.port(read.ib_port().try_into().ok()?), local)));
    let of_adapters = adapters
        .iter()
        .flat_map(|way_in| topology[way_in.node].cables().map(|(number, _)| (way_in.node.port(number), number)));
    let wanted = of_switches.chain(of_adapters).filter(|(port, _)| ports.contains(port) && asker.is_routed(*port));
    let wanted: Vec<_> = wanted.map(|(port, local)| (port, port, Pmlp::default().with_local_port(local))).collect();
    let mapped = asker.registers(wanted)?.into_iter().filter(|(_, lanes)| lanes.width() != 0);
    let module = |lanes: Pmlp| Mcia::default().with_slot(lanes.slot()).with_module(lanes.module());
    Ok(mapped.map(|(port, lanes)| (port, Access::Register(module(lanes)))).collect())
}

fn read_modules(asker: &mut Asker, ports: BTreeMap<PortId, Access>) -> Result<BTreeMap<PortId, Module>, PortError> {
    let mut memories: BTreeMap<_, _> = ports.keys().map(|&port| (port, Memory::default())).collect();
    for round in Memory::ROUNDS {
        let spans = memories.iter().flat_map(|(&port, memory)| round(memory).into_iter().map(move |span| (port, span)));
        for (port, span, bytes) in asker.ask(spans, |port, span| ports[&port].request(port, *span), data)? {
            memories.entry(port).or_default().0.extend(bytes.map(|bytes| (span, bytes)));
        }
    }
    Ok(memories.into_iter().filter_map(|(port, memory)| Some((port, memory.module()?))).collect())
}
