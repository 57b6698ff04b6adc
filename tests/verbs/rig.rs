//! The ports that the suite runs between, and queue pairs on them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use qpzero::verbs::*;
use sim::{Clock, Simulator};
use support::wait_until;

const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug)]
pub struct Port {
    pub device: Device,
    pub number: u8,
}

impl Port {
    fn active(device: Device, number: u8) -> Self {
        wait_until(&format!("port {number} of {device:?} is active"), || device.port(number).unwrap().is_active);
        Self { device, number }
    }
}

/// The cards that tests run between: two of mlx4, two of mlx5, and one of each.
pub const PAIRINGS: [[&str; 2]; 3] =
    [["connectx3", "connectx2"], ["connectx6", "connectx4"], ["connectx3", "connectx6"]];

/// Two modelled cards under our driver, on separate switches of a fabric that is up.
pub fn modelled([first, second]: [&str; 2]) -> (Simulator, [Port; 2]) {
    let options = sim::Options { clock: Clock::Real, ..Default::default() };
    let simulator = Simulator::new(&fabric::generate("demo").unwrap(), options);
    let cards = [("host-2", first), ("host-9", second)].map(|(host, profile)| {
        let setup = cards::Setup { profile: cards::Profile::named(profile).unwrap(), ..Default::default() };
        let model = cards::Model::new(&simulator, simulator.find(host).unwrap(), setup).unwrap();
        let options = connectx::Options { name: profile.into(), ..Default::default() };
        daemon::verbs::own(model.open(), &options, ()).unwrap().device
    });
    // The manager is on a third host, so each card's own thread must answer it.
    let mut manager = simulator.open(simulator.find("host-1").unwrap(), 1).unwrap();
    sm::run(&mut manager, &sm::Setup { once: true, ..Default::default() }, &sm::Control::default()).unwrap();
    (simulator, cards.map(|device| Port::active(device, 1)))
}

/// From words such as `mlx4_0@1>rxe0@1`, with the cards opened as `QPZERO_TEST_CONFIG` says.
pub fn named_links() -> Option<&'static [[Port; 2]]> {
    static LINKS: OnceLock<Option<Vec<[Port; 2]>>> = OnceLock::new();
    let open_all = || {
        let config = std::env::var_os("QPZERO_TEST_CONFIG").map(PathBuf::from);
        let mut devices = HashMap::new();
        let mut port = |word: &str| {
            let (name, number) = word.split_once('@').unwrap();
            let device = devices.entry(name.to_owned()).or_insert_with(|| open(Some(name), config.as_deref()).unwrap());
            Port::active(device.clone(), number.parse().unwrap())
        };
        let words = std::env::var("QPZERO_TEST_LINKS").ok()?;
        Some(
            words
                .split_whitespace()
                .map(|link| link.split_once('>').unwrap())
                .map(|(a, b)| [port(a), port(b)])
                .collect(),
        )
    };
    LINKS.get_or_init(open_all).as_deref()
}

/// Runs a test from the first port of each link to its second. Tests take turns, since a device has one queue of events.
pub fn on_each_link(test: impl Fn(&Port, &Port)) {
    static MODELLED: OnceLock<Vec<[Port; 2]>> = OnceLock::new();
    let links = named_links().unwrap_or_else(|| {
        MODELLED.get_or_init(|| {
            let cards = PAIRINGS.map(|pairing| modelled(pairing).1);
            let both_ways = cards.iter().flat_map(|[a, b]| [[a.clone(), b.clone()], [b.clone(), a.clone()]]);
            both_ways.chain(cards[..2].iter().map(|[a, _]| [a.clone(), a.clone()])).collect()
        })
    });
    let _turn = take_turn();
    for [from, to] in links {
        eprintln!("from {from:?} to {to:?}");
        test(from, to);
    }
}

fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A queue pair with a domain and a completion queue of its own.
pub struct End {
    pub domain: ProtectionDomain,
    pub pair: QueuePair,
    pub completions: CompletionQueue,
}

impl End {
    pub fn new(port: &Port, transport: Transport, adjust: impl Fn(&mut QueuePairOptions)) -> Self {
        let mut options = QueuePairOptions::new(transport, port.number);
        (options.send_depth, options.receive_depth) = (16, 16);
        // One second, because software emulation on a loaded machine is slow.
        options.retries.timeout_exponent = 18;
        adjust(&mut options);
        let domain = port.device.protection_domain().unwrap();
        let completions = port.device.completion_queue(options.send_depth + options.receive_depth).unwrap();
        Self { pair: domain.queue_pair(&options, &completions, &completions).unwrap(), domain, completions }
    }

    pub fn holding(&self, bytes: &[u8]) -> Buffer {
        let mut buffer = self.domain.buffer(bytes.len().max(1)).unwrap();
        buffer.set_len(bytes.len());
        buffer.copy_from_slice(bytes);
        buffer
    }

    #[track_caller]
    pub fn post(&mut self, work: Work) {
        self.pair.sends().post(work).unwrap();
    }

    #[track_caller]
    pub fn next(&mut self) -> Completion {
        next_of(&mut self.completions)
    }

    #[track_caller]
    pub fn done(&mut self) -> Completion {
        let completion = self.next();
        assert_eq!(completion.status, Status::Success, "{completion:?}");
        completion
    }
}

pub fn connected_with(from: &Port, to: &Port, adjust: impl Fn(&mut QueuePairOptions)) -> (End, End) {
    let [mut a, mut b] = [from, to].map(|port| End::new(port, Transport::Reliable, &adjust));
    a.pair.connect(&b.pair.endpoint().unwrap()).unwrap();
    b.pair.connect(&a.pair.endpoint().unwrap()).unwrap();
    (a, b)
}

pub fn connected(from: &Port, to: &Port) -> (End, End) {
    connected_with(from, to, |_| {})
}

/// Sleeps in `mio` with no shorter timeout, so every test also shows that no wake-up is lost.
#[track_caller]
pub fn next_of(completions: &mut CompletionQueue) -> Completion {
    let start = Instant::now();
    loop {
        if let Some(completion) = completions.poll().unwrap() {
            return completion;
        }
        completions.arm().unwrap();
        if let Some(completion) = completions.poll().unwrap() {
            return completion;
        }
        assert!(is_readable_within(completions, PATIENCE.saturating_sub(start.elapsed())), "nothing completed");
    }
}

pub fn is_readable_within(source: &impl std::os::fd::AsFd, wait: Duration) -> bool {
    let (mut poll, mut events) = (mio::Poll::new().unwrap(), mio::Events::with_capacity(1));
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(&source.as_fd());
    poll.registry().register(&mut SourceFd(&descriptor), mio::Token(0), mio::Interest::READABLE).unwrap();
    poll.poll(&mut events, Some(wait)).unwrap();
    !events.is_empty()
}

/// Passes over other events until this one comes.
#[track_caller]
pub fn expect_event(device: &Device, expected: Event) {
    loop {
        match device.next_event().unwrap() {
            Some(event) if event == expected => return,
            Some(_) => {}
            None => assert!(is_readable_within(device, PATIENCE), "no event {expected:?}"),
        }
    }
}

pub fn random(seed: u64, length: usize) -> Vec<u8> {
    // Whole blocks are copied, which keeps 16 MiB quick in an unoptimised build; their odd size keeps pages distinct.
    let mut block = vec![0; length.min(65_521)];
    fastrand::Rng::with_seed(seed).fill(&mut block);
    let mut bytes = block.repeat(length.div_ceil(block.len().max(1)));
    bytes.truncate(length);
    bytes
}

pub fn contents(region: &SharedRegion) -> Vec<u8> {
    let mut bytes = vec![0; region.bytes().len()];
    region.read(0, &mut bytes);
    bytes
}
