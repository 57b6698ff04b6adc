//! Nodes that answer with seeded random bytes, which reach the codes, counters and capabilities that no simulator has.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use daemon::listener::Listener;
use daemon::server::{Backend, PortKey, Server};
use mad::attr::{ClassPortInfo, NodeInfo, PortInfo, SwitchInfo};
use mad::perf::PortCounters;
use mad::{Address, Attribute, DeviceStatus, NodeKind, Packet, PortError, PortState, PortStatus, Wire, class, status};

use crate::lab::{Lab, Simulator, combinations};

/// Its performance agent sends every query on to the next LID.
const REDIRECTING_LID: u16 = 200;
/// It has dropped 1 MAD on QP1 and 15 on VL15.
const DROPPING_LID: u16 = 300;

fn answer(lid: u16, request: &Packet) -> Packet {
    let is_counter = request.class() == class::PERFORMANCE && request.attribute() != ClassPortInfo::ID;
    let port = if is_counter { request.payload::<PortCounters>().port_select() } else { 0 };
    let seed = [lid, request.attribute(), request.modifier() as u16, port.into()];
    let mut random = fastrand::Rng::with_seed(seed.into_iter().fold(0, |seed, part| seed << 16 | u64::from(part)));
    let mut answer = request.into_response(0);
    random.fill(answer.data_mut());
    match (request.class(), request.attribute()) {
        (class::PERFORMANCE, _) if lid == REDIRECTING_LID => {
            let next = ClassPortInfo::default().with_redirect_lid(lid + 1).with_redirect_qp(1);
            request.into_response(status::REDIRECT).with_payload(&next.with_redirect_q_key(mad::QP1_QKEY))
        }
        (class::PERFORMANCE, ClassPortInfo::ID) => {
            // Stock crashes on a node that claims 64-bit error counters but no other.
            let info: ClassPortInfo = answer.payload();
            let extended = if info.capability_mask2() & 2 != 0 { 1 << 10 } else { 0 };
            answer.with_payload(&info.with_capability_mask(info.capability_mask() | extended))
        }
        (class::PERFORMANCE, _) if lid == DROPPING_LID => {
            answer.data_mut()[20..24].copy_from_slice(&[0, 1, 0, 15]);
            answer
        }
        (class::PERFORMANCE, attribute) => {
            // Counters of every size, and stock's cut-off of long dumps out of reach.
            for word in answer.data_mut()[8..].chunks_mut(8) {
                word[..random.usize(..=8)].fill(0);
            }
            if attribute == 0x1f {
                answer.data_mut()[16..].chunks_mut(4).for_each(|word| word[..3].fill(0));
            }
            // Stock prints VL15Dropped for QP1Dropped.
            let counters: PortCounters = answer.payload();
            answer.with_payload(&counters.with_qp1_dropped(counters.vl15_dropped()))
        }
        (_, NodeInfo::ID) => {
            let info: NodeInfo = answer.payload();
            let info = info.with_node_type(random.u8(..5)).with_port_count(random.u8(2..6));
            answer.with_payload(&info.with_partition_cap(random.u16(..70)))
        }
        (_, SwitchInfo::ID) => {
            answer.with_payload(&answer.payload::<SwitchInfo>().with_partition_enforcement_cap(random.u16(..70)))
        }
        (_, PortInfo::ID) => {
            let info: PortInfo = answer.payload();
            let info = info.with_width_enabled(random.u8(..34)).with_width_active(random.u8(..18));
            let info =
                info.with_vl_arbitration_low_cap(random.u8(..=64)).with_vl_arbitration_high_cap(random.u8(..=64));
            answer.with_payload(
                &info.with_width_supported(lid as u8 % 40).with_capability_mask(info.capability_mask() | 1 << 15),
            )
        }
        // PortInfoExtended, with a FEC mode that exists.
        (_, 0x33) => {
            answer.data_mut()[3..6].copy_from_slice(&[1, 0, random.u8(1..5)]);
            answer.data_mut()[12..16].copy_from_slice(&[0, 0xed, 0, 0x4d]);
            answer
        }
        _ => answer,
    }
}

fn local_port() -> PortStatus {
    let status = PortStatus { number: 1, state: PortState::Active, physical_state: 5, ..Default::default() };
    PortStatus { lid: 0xbfff, guid: 1, pkeys: vec![0xffff], ..status }
}

#[derive(Default)]
struct Agents(VecDeque<(Address, Packet)>);

impl Wire for Agents {
    fn port_number(&self) -> u8 {
        1
    }
    fn send(&mut self, to: &Address, packet: &Packet) -> Result<bool, PortError> {
        self.0.push_back((*to, answer(to.lid, packet)));
        Ok(true)
    }
    fn flush(&mut self) -> Result<(), PortError> {
        Ok(())
    }
    fn receive(&mut self, packet: &mut Packet) -> Result<Option<Address>, PortError> {
        let Some((from, answer)) = self.0.pop_front() else { return Ok(None) };
        *packet = answer;
        Ok(Some(from))
    }
    fn ask_firmware(&mut self, _: &Address, _: &mut Packet) -> Result<bool, PortError> {
        Ok(false)
    }
    fn set_is_sm(&mut self, _: bool) -> Result<(), PortError> {
        Ok(())
    }
    fn status(&mut self) -> Result<PortStatus, PortError> {
        Ok(local_port())
    }
}

impl Backend for Agents {
    fn devices(&mut self, _: &str) -> Result<Vec<DeviceStatus>, PortError> {
        Ok(vec![DeviceStatus {
            name: "random0".into(),
            kind: NodeKind::Adapter,
            model: String::new(),
            firmware_version: String::new(),
            hardware_version: String::new(),
            node_guid: 1,
            system_guid: 1,
            ports: vec![local_port()],
        }])
    }
    fn key(&mut self, _: &str, _: &str, _: u8) -> Result<PortKey, PortError> {
        Ok(PortKey(0))
    }
    fn open(&mut self, _: PortKey) -> Result<Box<dyn Wire>, PortError> {
        Ok(Box::new(Self::default()))
    }
}

/// Runs `test` with the lab's socket leading to the random agents, and its real fabric cached in `fabric`.
fn among_random_agents(test: impl FnOnce(&Lab) + Send) {
    let Some(mut lab) = Lab::managed(Simulator::Ours, "-o") else { return };
    lab.stock("ibnetdiscover --cache fabric").ok();
    lab.served.daemon.stop();
    let mut service = Server::new(Agents::default()).unwrap();
    service.listen(Listener::bind(&lab.served.socket(), &[]).unwrap()).unwrap();
    let (done, handle) = (AtomicBool::new(false), service.handle());
    std::thread::scope(|scope| {
        let tester = scope.spawn(|| {
            test(&lab);
            done.store(true, Ordering::Relaxed);
            handle.wake();
        });
        while !done.load(Ordering::Relaxed) && !tester.is_finished() {
            service.turn(Duration::from_millis(100)).unwrap();
        }
    });
}

fn for_lids(lids: std::ops::Range<u16>, lines: &[&str]) -> String {
    lids.flat_map(|lid| lines.iter().map(move |line| line.replace("LID", &lid.to_string()) + "\n")).collect()
}

#[test]
fn every_code_is_worded_as_in_stock() {
    among_random_agents(|lab| {
        lab.same(&for_lids(1..41, &["smpquery -K pi LID 1"]));
        let operations =
            ["ni", "nd", "si", "pkeys", "sl2vl", "vlarb", "gi", "mepi"].map(|name| format!("smpquery {name} LID 1"));
        lab.same(&for_lids(1..6, &operations.each_ref().map(String::as_str)));
        // Stock reads these four fields from the wrong halves of their words.
        let without_newer_modes = |text: &str| {
            text.lines()
                .map(|line| if line.contains("HDR") || line.contains("NDR") { &line[..33] } else { line })
                .collect()
        };
        lab.same_after(&for_lids(1..9, &["smpquery pie LID 1"]), without_newer_modes);
        let pie =
            (1..9).map(|lid| format!("smpquery pie {lid} 1")).find(|line| lab.ours(line).status == Some(0)).unwrap();
        assert!(lab.ours(&pie).stdout.contains("HDRFECModeSupported:.............0x004d"));
        assert!(lab.stock(&pie).stdout.contains("HDRFECModeSupported:.............0x00ed"));
    });
}

#[test]
fn every_counter_is_shown_as_in_stock() {
    among_random_agents(|lab| {
        let groups = [
            "-X",
            "-S",
            "-c",
            "--vloppackets",
            "--vlopdata",
            "--vlxmitflowctlerrors",
            "--vlxmitcounters",
            "--swportvlcong",
        ];
        let more = [
            "--rcvcc",
            "--slrcvfecn",
            "--slrcvbecn",
            "--xmitcc",
            "--vlxmittimecc -r",
            "--oprcvcounters",
            "--flowctlcounters",
        ];
        lab.same(&combinations(&[&["perfquery 5 1"], &[&groups[..], &more].concat()]));
        let sums = ["perfquery -a LID", "perfquery -x -a LID", "perfquery -x -a LID 1,2", "perfquery -T LID 1"];
        lab.same(&for_lids(1..13, &sums));
        assert!((1..30).any(|lid| {
            let line = format!("perfquery -T {lid} 1");
            lab.ours(&line).ok().contains("RS-FEC") && lab.ours(&line).ok() == lab.stock(&line).ok()
        }));
        lab.same(&combinations(&[&["ibqueryerrors --skip-sl --load-cache fabric"], &["", "--data", "--counters"]]));

        let dropping = format!("perfquery {DROPPING_LID} 1");
        assert!(lab.ours(&dropping).ok().contains("QP1Dropped:......................1\n"));
        assert!(lab.stock(&dropping).ok().contains("QP1Dropped:......................15\n"));
        let counters = |lid| lab.json(&format!("perfquery {lid} 1"), 0)["ports"].clone();
        assert_eq!(counters(REDIRECTING_LID), counters(REDIRECTING_LID + 1));
    });
}
