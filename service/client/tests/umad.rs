//! The libibumad backend on stock ibsim. Each test starts itself again under `ibsim-run`.

use std::time::Duration;

use mad::attr::{NodeInfo, PortInfo, SmInfo};
use mad::{
    Address, AgentId, Attribute, DirectedPath, Layout, LinkLayer, MadPort, Message, NodeKind, Packet, Patience,
    PortError, Registration, Time, class, method,
};
use qpzero_client::umad::{UmadPort, list};
use support::{Run, Served};
use sysfs::System;

const FABRIC: &str = "\
caguid=0x200000
Hca 1 \"host\"
[1] \"switch\"[1]

switchguid=0x100000
Switch 4 \"switch\"
[1] \"host\"[1]
";

const PATIENT: Patience = Patience { timeout: Duration::from_secs(60), retries: 0 };

fn on_ibsim(console: &[&str], test: impl FnOnce(UmadPort)) {
    if std::env::var("LD_PRELOAD").is_ok_and(|preload| preload.contains("umad2sim")) {
        return test(UmadPort::open("ibsim0", 1).unwrap());
    }
    if !support::have(&["ibsim", "ibsim-run"]) {
        return;
    }
    let folder = support::tempdir().unwrap();
    let commands: String = console.iter().map(|command| format!("\ndo {command}\n")).collect();
    std::fs::write(folder.path().join("fabric"), format!("{FABRIC}{commands}")).unwrap();
    let ibsim = Served::stock_ibsim(&folder.path().join("fabric"));
    let (program, thread) = (std::env::current_exe().unwrap(), std::thread::current());
    let output = ibsim.stock(&[program.to_str().unwrap(), "--exact", thread.name().unwrap()]).run().ok();
    assert!(output.contains("1 passed"), "{output}");
}

fn get<A: Attribute>(path: &[u8], tid: u64) -> Packet {
    let mut packet = Packet::directed(method::GET, A::ID, 0, &DirectedPath::from_ports(path).unwrap());
    packet.set_tid(tid);
    packet
}

fn next(port: &mut UmadPort) -> Message {
    let mut message = Message::default();
    assert!(port.receive(&mut message, Time::now() + Duration::from_secs(120)).unwrap());
    message
}

fn client(port: &mut UmadPort) -> AgentId {
    port.register(&Registration::client(class::SUBNET_DIRECTED)).unwrap()
}

fn ask(port: &mut UmadPort, agent: AgentId, request: &Packet, patience: Patience) -> Message {
    port.send(agent, &Address::DIRECTED, request.as_bytes(), patience).unwrap();
    next(port)
}

#[test]
fn the_simulated_device_is_listed() {
    on_ibsim(&[], |mut port| {
        let devices = list(&System::host()).devices;
        let [device] = &devices[..] else { panic!("{devices:?}") };
        assert_eq!((device.name.as_str(), device.kind, device.node_guid), ("ibsim0", NodeKind::Adapter, 0x200000));
        let status = port.status().unwrap();
        assert_eq!((status.link_layer, status.guid, status.pkeys[0]), (LinkLayer::InfiniBand, 0x200001, 0xffff));
        assert_eq!(status.rate.unwrap().to_string(), "4xSDR");
        assert_eq!(device.ports, [status]);
        assert!(UmadPort::open("ibsim0", 2).err().unwrap().to_string().contains("cannot open ibsim0 port 2"));
    });
}

#[test]
fn answers_and_losses_reach_the_agent_that_asked() {
    on_ibsim(&[], |mut port| {
        let (first, second) = (client(&mut port), client(&mut port));
        let answer = ask(&mut port, first, &get::<NodeInfo>(&[1], 7), PATIENT);
        assert_eq!((answer.agent, answer.timed_out), (first, false));
        assert_eq!(answer.packet().payload::<NodeInfo>().node_guid(), 0x100000);

        let loss = ask(&mut port, first, &get::<NodeInfo>(&[1, 3], 8), PATIENT);
        assert_eq!((loss.agent, loss.timed_out, loss.packet().tid() as u32), (first, true, 8));

        port.unregister(second).unwrap();
        assert!(!ask(&mut port, first, &get::<NodeInfo>(&[], 9), PATIENT).timed_out);
    });
}

#[test]
fn one_agent_sends_both_kinds_of_smp() {
    on_ibsim(&["Baselid \"host\"[1] 5"], |mut port| {
        let agent = client(&mut port);
        let request = Packet::request(class::SUBNET_LID, method::GET, NodeInfo::ID, 0);
        port.send(agent, &Address::qp0(5), request.as_bytes(), PATIENT).unwrap();
        let answer = next(&mut port);
        assert_eq!((answer.agent, answer.packet().class()), (agent, class::SUBNET_LID));
    });
}

#[test]
fn a_request_that_ibsim_swallows_times_out_once() {
    on_ibsim(&[], |mut port| {
        let agent = client(&mut port);
        let mut request = get::<NodeInfo>(&[1], 3);
        request.set_base_version(9);
        let patience = Patience { timeout: Duration::from_millis(1), retries: 1 };
        assert!(ask(&mut port, agent, &request, patience).timed_out);
        assert!(!port.receive(&mut Message::default(), Time::ZERO).unwrap());
    });
}

#[test]
fn lost_requests_are_sent_again() {
    on_ibsim(&["Error \"switch\"[1] 50"], |mut port| {
        let agent = client(&mut port);
        let mut losses = |retries| {
            let patience = Patience { retries, ..PATIENT };
            (0..100).filter(|&tid| ask(&mut port, agent, &get::<NodeInfo>(&[1], tid), patience).timed_out).count()
        };
        assert!(losses(0) > 0);
        assert_eq!(losses(200), 0);
    });
}

#[test]
fn a_flood_is_held_back_and_wholly_answered() {
    on_ibsim(&[], |mut port| {
        let agent = client(&mut port);
        let mut send = |tid| port.send(agent, &Address::DIRECTED, get::<NodeInfo>(&[1], tid).as_bytes(), PATIENT);
        let accepted = (0..).take_while(|&tid| !matches!(send(tid), Err(PortError::Busy))).count();
        assert!(matches!(send(0), Err(PortError::Refused(_))));
        assert_eq!((0..accepted).filter(|_| !next(&mut port).timed_out).count(), 128);
    });
}

#[test]
fn a_subnet_manager_is_advertised_and_gets_its_requests() {
    on_ibsim(&[], |mut port| {
        const IS_SM: u32 = 2;
        let server = port.register(&Registration::server(class::SUBNET_DIRECTED, &[method::GET])).unwrap();
        let agent = client(&mut port);
        for is_sm in [true, false, true] {
            port.set_is_sm(is_sm).unwrap();
            let info: PortInfo = ask(&mut port, agent, &get::<PortInfo>(&[], 1), PATIENT).packet().payload();
            assert_eq!(info.capability_mask() & IS_SM != 0, is_sm);
        }
        let request = ask(&mut port, agent, &get::<SmInfo>(&[], 2), PATIENT);
        assert_eq!(request.agent, server);
        let response = request.packet().into_response(0);
        port.send(server, &request.peer, response.as_bytes(), Patience::NO_RESPONSE).unwrap();
        let answer = next(&mut port);
        assert_eq!((answer.agent, answer.timed_out, answer.packet().method()), (agent, false, method::GET_RESPONSE));
    });
}
