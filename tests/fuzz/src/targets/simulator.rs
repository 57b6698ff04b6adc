//! The simulator's console, and its nodes' agents.

use std::time::Duration;

use fabric::{NodeId, text};
use mad::attr::{NodeInfo, PortInfo};
use mad::{Attribute, DirectedPath, Packet, Wire, class, method};
use sim::{Clock, Simulator};

use crate::input::{Input, mad_step, texts};
use crate::lab;
use crate::liar::sender;

pub fn console_seeds() -> Vec<Vec<u8>> {
    texts(&[
        "Unlink \"switch-1\"[2]\nReLink \"switch-1\"\nClear \"host-2\"\nLink \"host-2\"[1] \"switch-2\"[1]\nDump\n",
        "Guid \"host-1\"[1] 0x77\nBaselid \"host-1\"[1] 4 1\nError \"switch-2\"[1] 50 17\nDump \"switch-1\"\n",
        "Loss 1\nDelay \"switch-1\" 1 2\nSilent \"host-3\" on\nDegrade \"host-1\"[1] 1xSDR\nFlap \"host-2\"[1] 10 2\n",
        "Noise \"host-1\"[1] 100\nReboot \"switch-3\"\nDescribe \"host-1\" \"a\"\nLimit \"host-1\"[1] vls 4\n",
        "PerformanceSet \"host-1\"[1] PortCounters.SymbolErrorCounter=3\nBaselid \"host-1\"[1] 4\nRoute 4 4\n",
        "Traffic \"host-1\"[1] 10 5\nCable \"host-1\"[1] part \"a\" length 99 rx -3\nFan \"switch-1\" 1 0\n",
        "Temperature \"switch-1\" -5\nFirmware \"host-1\" 2.4.7\nFirmware \"host-2\" none\n",
    ])
}

/// A command that is refused changes nothing.
pub fn console(input: &[u8]) -> bool {
    let (simulator, mut all_done) = (lab::simulator(Clock::Jumping), true);
    for (_, line) in text::lines(&text::decode(input)).take(16) {
        let before = simulator.topology();
        if simulator.command(line).is_err() {
            assert!(simulator.topology() == before);
            all_done = false;
        }
        simulator.run_for(Duration::from_millis(20));
    }
    simulator.command("Dump").is_ok() && all_done
}

pub fn agents_seeds() -> Vec<Vec<u8>> {
    let switch = lab::ring().peer(NodeId(0).port(1)).unwrap().node;
    let port_info = addressed().port_info(switch, 1).with_port_state(0).with_physical_state(0);
    let directed = |method, attribute, modifier, path: &[u8]| {
        Packet::directed(method, attribute, modifier, &DirectedPath::from_ports(path).unwrap()).with_hop_pointer(1)
    };
    let smps = [0x10, 0x12, 0x14, 0x16, 0x17, 0x18, 0x19, 0x1b, 0xff60, 0xff90].map(|attribute| {
        [method::SET, method::GET].map(|method| mad_step(&[0], &directed(method, attribute, 0, &[1]))).concat()
    });
    let register = |id| mad_step(&[1], &Packet::request(class::MELLANOX_2, method::GET, 0x51, id));
    let others = [
        [0x5002, 0x500a, 0x9003, 0x900a, 0x9014].map(register).concat(),
        mad_step(&[0], &directed(method::GET, NodeInfo::ID, 0, &[1, 2, 1])),
        mad_step(&[0], &directed(method::SET, PortInfo::ID, 1, &[1]).with_payload(&port_info)),
        [0x01, 0x12, 0x1d].map(|id| mad_step(&[1], &Packet::request(class::PERFORMANCE, method::GET, id, 0))).concat(),
    ];
    smps.into_iter().chain(others).collect()
}

fn addressed() -> Simulator {
    let mut topology = lab::ring().clone();
    routing::assign_lids(&mut topology, Some(0)).unwrap();
    Simulator::new(&topology, sim::Options::default())
}

/// Any MAD into the fabric. Its state must still be fit to show.
pub fn agents(input: &[u8]) -> bool {
    let (simulator, mut input, mut answered) = (addressed(), Input(input), false);
    let mut wire = simulator.wire(NodeId(0), 1).unwrap();
    while let Some(lid) = input.step() {
        let mut packet = input.packet();
        let to = if lid == 0 { mad::Address::DIRECTED } else { sender(lid.into(), &packet) };
        wire.send(&to, &packet).and_then(|_| wire.flush()).unwrap();
        answered |= lid == 1 && wire.ask_firmware(&to, &mut packet).unwrap();
        simulator.run_for(Duration::from_millis(1));
        answered |= wire.receive(&mut packet).unwrap().is_some();
    }
    drop((simulator.topology(), simulator.command("Route 1 2")));
    simulator.command("Dump").is_ok() && answered
}
