//! Floods at a port that the service shares, where the manager is one client with one queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::Duration;

use client::Client;
use daemon::server::{Backend, PortKey, Server, ServerHandle};
use fabric::NodeId;
use mad::sa::{self, *};
use mad::{DeviceStatus, MadPort, Message, Packet, PortError, Registration, Wire, class, method};
use sim::{Clock, Simulator};
use support::wait_until;

use crate::flooder::Flooder;
use crate::harness::{Host, demo};
use crate::registrations::subscription;

struct FirstHost(Simulator);

impl Backend for FirstHost {
    fn devices(&mut self, _: &str) -> Result<Vec<DeviceStatus>, PortError> {
        Ok(vec![self.0.device(NodeId(0))])
    }

    fn key(&mut self, _: &str, _: &str, _: u8) -> Result<PortKey, PortError> {
        Ok(PortKey(0))
    }

    fn open(&mut self, _: PortKey) -> Result<Box<dyn Wire>, PortError> {
        Ok(Box::new(self.0.wire(NodeId(0), 1).unwrap()))
    }
}

struct Served {
    sim: Simulator,
    handle: ServerHandle,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Served {
    fn start() -> Self {
        let sim = Simulator::new(&demo(), sim::Options { clock: Clock::Real, ..Default::default() });
        let mut service = Server::new(FirstHost(sim.clone())).unwrap();
        let (handle, waker, stop) = (service.handle(), service.handle(), Arc::new(AtomicBool::new(false)));
        sim.set_waker(move || waker.wake());
        let stopped = stop.clone();
        let thread = std::thread::spawn(move || {
            while !stopped.load(SeqCst) {
                service.turn(Duration::from_millis(100)).unwrap();
            }
        });
        Self { sim, handle, stop, thread: Some(thread) }
    }

    fn client(&self) -> Client {
        self.handle.connect("").unwrap().open(None, Some(1)).unwrap()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
        self.thread.take().map(JoinHandle::join);
    }
}

/// Waits for the answer to a request that the service itself refuses. It has then seen all that came before.
fn catch_up(flooder: &mut Flooder) {
    flooder.send(Packet::request(class::DEVICE, method::GET, 1, 0));
    wait_until("the service answers", || flooder.received().any(|packet| packet.class() == class::DEVICE));
}

#[test]
fn one_host_gets_only_its_share_of_a_busy_clients_queue() {
    let served = Served::start();
    let mut client = served.client();
    sm::run(&mut client, &sm::Setup { once: true, ..Default::default() }, &sm::Control::default()).unwrap();
    client.register(&Registration::server(class::SUBNET_ADMIN, &[method::GET])).unwrap();
    let [mut greedy, mut other] = ["host-2", "host-3"].map(|host| Flooder::new(&served.sim, host));
    // Twice, because the share must come back once the client has read.
    let waiting = [(); 2].map(|()| {
        (0..20_000).for_each(|_| greedy.send(greedy.path_query(1)));
        other.send(other.path_query(77));
        catch_up(&mut other);
        let (mut message, deadline) = (Message::default(), client.now() + Duration::from_secs(60));
        let next = || client.receive(&mut message, deadline).unwrap().then(|| message.packet().payload::<PathRecord>());
        std::iter::from_fn(next).position(|query| query.dlid() == 77).expect("the other host's query")
    });
    // The share, as much again before shares count, and what the socket holds.
    assert!(waiting.iter().all(|before| (900..5000).contains(before)), "{waiting:?}");
}

#[test]
fn unanswered_reports_do_not_hold_up_the_managers_smps() {
    let (served, control) = (Served::start(), sm::Control::default());
    let (mut client, steered) = (served.client(), control.clone());
    // So patient that no report times out during the test.
    let config = sm::Config::parse("", "transaction_timeout 60000").unwrap().0;
    let setup = sm::Setup { policy: sm::Policy { config, ..Default::default() }, ..Default::default() };
    let manager = std::thread::spawn(move || sm::run(&mut client, &setup, &steered));
    wait_until("the subnet is up", || control.outcomes().iter().any(sm::Outcome::is_up));

    let mut silent = Flooder::new(&served.sim, "host-2");
    silent.send(sa::request(method::SET, &subscription(0xffff), 0));
    // More reports than an agent may have in flight and queued.
    for round in 0..25 {
        for number in 0..100 {
            silent.send(silent.membership(method::SET, round * 100 + number));
            silent.send(silent.membership(method::DELETE, round * 100 + number));
        }
        let mut left = 0;
        wait_until("the leaves are answered", || {
            left += silent.received().filter(|packet| packet.method() == method::DELETE | method::RESPONSE).count();
            left == 100
        });
    }
    served.sim.command("Describe \"host-9\" \"renamed\"").unwrap();
    let mut other = Host::new(Box::new(served.sim.open(served.sim.find("host-3").unwrap(), 1).unwrap()));
    wait_until("a sweep has read the new name", || {
        other.all::<NodeRecord>().iter().any(|node| node.description().bytes() == b"renamed")
    });
    control.stop();
    manager.join().unwrap().unwrap();
}
