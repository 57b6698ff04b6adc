//! SMPs to the next switch through our driver and through the kernel's, in one guest and on one modelled card.

use std::time::{Duration, Instant};

use mad::attr::NodeInfo;
use mad::{Address, Attribute, DirectedPath, MadPort, Message, Mux, Packet, Patience, Registration, class, method};
use support::Guest;
use sysfs::System;

use crate::stage::{ROLE, Scale};
use crate::table::{self, Samples};

const RUNS: usize = 5;
/// The windows that are tried for each path's best rate. The kernel's send queue holds 128.
const WINDOWS: [usize; 3] = [16, 64, 128];
const PIPELINED: usize = 2000;
const ALONE: usize = 300;

pub fn compare(_: &Scale) {
    for family in ["mlx4", "mlx5"] {
        let Some(guest) = Guest::new() else { return };
        let script = format!(
            "cp '/host{}' /tmp/figures
            load_core {family}; modprobe {family}_ib; modprobe ib_umad; await port_is 1 INIT
            section kernel; /tmp/figures {ROLE} smps kernel
            section vfio; /tmp/figures {ROLE} smps vfio",
            std::env::current_exe().unwrap().display()
        );
        let run = guest.option("--card", family).option("--kernel-option", "iommu=pt").run(&script).ok();
        let column = |path, index, unit| {
            let value = |line: &str| line.split(' ').nth(index).unwrap().parse().unwrap();
            Samples::new(unit, run.section(path).lines().map(value))
        };
        let best_rate = |path| {
            let rates = (1..=WINDOWS.len()).map(|index| column(path, index, "a second"));
            rates.max_by(|a, b| a.median().total_cmp(&b.median())).unwrap()
        };
        let work = format!("Pipelined SMPs, the kernel's umad against our VFIO driver, {family} model in a guest");
        table::compare_rates(&work, &best_rate("kernel"), &best_rate("vfio"), Some(3.0));
        table::compare("… round trip of one", &column("kernel", 0, "µs"), &column("vfio", 0, "µs"), Some(1.0));
    }
}

/// Prints a line for each run: the round trip in microseconds, then the rate with each window.
pub fn role(path: &str) {
    if path == "kernel" {
        return measure(&mut *client::open(&Default::default()).unwrap(), Duration::from_secs(60));
    }
    let system = System::host();
    let mut claim = daemon::binding::take(&system, &daemon::binding::cards(&system)[0], &Default::default()).unwrap();
    let mut card = connectx::load(claim.open().unwrap(), &Default::default()).unwrap();
    let mut port = Mux::new(card.take_wire(1).unwrap());
    support::wait_until("the link is up", || port.status().unwrap().state != mad::PortState::Down);
    measure(&mut port, Duration::ZERO);
}

/// `sleep` is how long each receive may wait. Our driver is polled, as the service polls it while it is busy.
fn measure(port: &mut dyn MadPort, sleep: Duration) {
    let agent = port.register(&Registration::client(class::SUBNET_DIRECTED)).unwrap();
    let request = Packet::directed(method::GET, NodeInfo::ID, 0, &DirectedPath::from_ports(&[1]).unwrap());
    let patience = Patience { timeout: Duration::from_secs(30), retries: 0 };
    let mut message = Message::default();
    let mut rate = |window: usize, count: usize| {
        let (start, mut sent) = (Instant::now(), 0);
        for answered in 0..count {
            while sent < count.min(answered + window) {
                port.send(agent, &Address::DIRECTED, &request.with_tid(sent as u64).0, patience).unwrap();
                sent += 1;
            }
            while !port.receive(&mut message, port.now() + sleep).unwrap() {}
            assert!(!message.timed_out && message.packet().payload::<NodeInfo>().is_switch());
        }
        count as f64 / start.elapsed().as_secs_f64()
    };
    rate(WINDOWS[0], ALONE);
    for _ in 0..RUNS {
        let round_trip = 1e6 / rate(1, ALONE);
        println!("{round_trip} {}", WINDOWS.map(|window| rate(window, PIPELINED).to_string()).join(" "));
    }
}
