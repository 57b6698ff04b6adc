use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use client::Client;
use mad::{LinkLayer, MadPort, PortState, PortStatus};
use nix::sys::signal::Signal;
use support::{Run, Served, qpzero};

use crate::{CARDS, Files};

fn connect(served: &Served) -> Client {
    Client::connect(&served.socket(), "").unwrap()
}

fn ports(socket: &std::path::Path) -> Vec<PortStatus> {
    Client::connect(socket, "").unwrap().devices().unwrap().0.pop().map_or(Vec::new(), |device| device.ports)
}

fn wait_for_ports(served: &mut Served, expected: &[(LinkLayer, PortState)]) {
    let socket = served.socket();
    served.daemon.wait_until(&format!("the ports are {expected:?}"), |_| {
        ports(&socket).iter().map(|port| (port.link_layer, port.state)).eq(expected.iter().copied())
    });
}

const ACTIVE: (LinkLayer, PortState) = (LinkLayer::InfiniBand, PortState::Active);
const ETHERNET: (LinkLayer, PortState) = (LinkLayer::Ethernet, PortState::Down);

#[test]
fn systemd_hears_when_it_serves_and_sigterm_stops_it_cleanly() {
    for (card, port_count) in CARDS {
        let files = Files::new();
        let (notify, socket) = (files.0.path().join("notify"), files.0.path().join("socket"));
        let systemd = UnixDatagram::bind(&notify).unwrap();
        systemd.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let hear = || {
            let mut message = [0; 64];
            let length = systemd.recv(&mut message).unwrap();
            String::from_utf8_lossy(&message[..length]).into_owned()
        };
        let mut service = qpzero(&["up", "--sim", "--card", card])
            .env("NOTIFY_SOCKET", &notify)
            .env("QPZERO_SOCKET", &socket)
            .start();
        assert_eq!(hear(), "READY=1");
        assert_eq!(ports(&socket).len(), port_count);
        // As logrotate sends it to a subnet manager.
        service.signal(Signal::SIGUSR1);
        service.signal(Signal::SIGHUP);
        assert_eq!([hear(), hear()], ["RELOADING=1", "READY=1"]);
        let log = service.stop().exits(0).stderr;
        assert_eq!(hear(), "STOPPING=1");
        assert!(!socket.exists());
        assert_eq!(log.matches("is loaded").count(), 1, "a reload with nothing to change reset the card: {log}");
    }
}

#[test]
fn a_reload_changes_port_types_and_a_faulty_one_changes_nothing() {
    let files = Files::new();
    let mut served = Served::qpzero(&["up", "--sim", "--config", &files.ports(r#"["ib", "ib"]"#)]);
    wait_for_ports(&mut served, &[ACTIVE, ACTIVE]);

    files.ports(r#"["eth", "ib"]"#);
    served.daemon.signal(Signal::SIGHUP);
    wait_for_ports(&mut served, &[ETHERNET, ACTIVE]);

    files.ports(r#"["ib", "token ring"]"#);
    let refusal = connect(&served).reload().unwrap_err().to_string();
    assert!(refusal.contains("qpzero.toml:3"), "{refusal}");
    wait_for_ports(&mut served, &[ETHERNET, ACTIVE]);

    files.ports(r#"["ib", "eth"]"#);
    connect(&served).reload().unwrap();
    assert_eq!(ports(&served.socket())[1].link_layer, LinkLayer::Ethernet);
    wait_for_ports(&mut served, &[ACTIVE, ETHERNET]);
    served.daemon.stop().ok();
}

#[test]
fn a_reload_reports_a_type_that_is_in_flash_and_leaves_the_card_running() {
    let files = Files::new();
    let mut served = Served::qpzero(&["up", "--sim", "--card", "mlx5", "--config", &files.ports(r#"["ib"]"#)]);
    wait_for_ports(&mut served, &[ACTIVE]);
    files.ports(r#"["eth"]"#);
    connect(&served).reload().unwrap();
    let log = served.daemon.stop().exits(0).stderr;
    assert_eq!(["is loaded", "eth --persist"].map(|words| log.matches(words).count()), [1, 1], "{log}");
}

#[test]
fn after_a_catastrophic_error_the_card_is_reset_and_clients_carry_on() {
    for (card, port_count) in CARDS {
        let mut served = Served::qpzero(&["up", "--sim", "--console", "--card", card]);
        wait_for_ports(&mut served, &[ACTIVE; 2][..port_count]);
        let mut client = connect(&served).open(None, Some(port_count as u8)).unwrap();
        let lids = |served: &Served| ports(&served.socket()).iter().map(|port| port.lid).collect::<Vec<_>>();
        let before = lids(&served);

        served.daemon.type_line("FailCard");
        served
            .daemon
            .wait_until("the card is loaded again", |daemon| daemon.output().matches("is loaded").count() == 2);
        assert!(served.daemon.output().contains("resetting the card"));
        wait_for_ports(&mut served, &[ACTIVE; 2][..port_count]);
        assert_eq!((lids(&served), client.status().unwrap().lid), (before.clone(), before[port_count - 1]));
        let neighbour = mad::Packet::directed(
            mad::method::GET,
            0x11,
            0,
            &mad::DirectedPath::from_ports(&[port_count as u8]).unwrap(),
        );
        assert!(mad::Pipeline::new(&mut client).ask(mad::Address::DIRECTED, neighbour).unwrap().is_some());
        let log = served.daemon.stop().exits(0).stderr;
        assert_eq!(log.matches("resetting the card").count(), 1, "{log}");
    }
}

#[test]
fn a_group_may_be_given_the_socket() {
    let files = Files::new();
    let group = nix::unistd::Group::from_gid(nix::unistd::getegid()).unwrap().unwrap();
    let config = files.write("group.toml", &format!("[service]\nsocket_group = \"{}\"\n", group.name));
    let served = Served::qpzero(&["up", "--sim", "--no-sm", "--config", &config]);
    let socket = served.socket().metadata().unwrap();
    assert_eq!((socket.permissions().mode() & 0o777, socket.gid()), (0o660, group.gid.as_raw()));
}
