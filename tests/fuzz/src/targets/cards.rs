//! A driver on a model, while one of the two misbehaves.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use cards::{Family, Model, Profile, Setup};
use connectx::Card;
use fabric::NodeId;
use mad::attr::{NodeInfo, PortInfo};
use mad::{Address, Attribute, DirectedPath, Packet, PortState, Wire, class, method};
use sim::{Clock, Simulator};
use verbs::{Access, Data, QueuePairOptions, Transport, Work};

use crate::input::Input;
use crate::lab;
use crate::tamper::{self, Counts, Tamper};

const MOMENT: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Aim {
    /// Changes what the driver reads, from its first access on.
    Boot,
    /// The same, once it has loaded.
    Rings,
    /// Changes what the driver writes.
    Model,
}

/// The profiles whose ports may send SMPs.
fn profiles(family: Family) -> Vec<&'static Profile> {
    let names = ["connectx3", "connectx3-pro", "connectx2", "connectx4", "connectx6"];
    Profile::of(family).filter(|profile| names.contains(&profile.name)).collect()
}

pub fn seeds(family: Family) -> Vec<Vec<u8>> {
    (0..profiles(family).len() as u8).map(|profile| [vec![profile], Tamper::harmless()].concat()).collect()
}

pub fn run(family: Family, aim: Aim, input: &[u8]) -> bool {
    static USUAL: Mutex<BTreeMap<(&str, Aim), Counts>> = Mutex::new(BTreeMap::new());
    let (mut input, profiles) = (Input(input), profiles(family));
    let profile = profiles[usize::from(input.byte()) % profiles.len()];
    let undisturbed = || {
        let (counts, result) = live(profile, aim, &[], Counts::default());
        result.map(|()| counts).expect("an undisturbed card works")
    };
    let usual = *USUAL.lock().unwrap().entry((profile.name, aim)).or_insert_with(undisturbed);
    live(profile, aim, input.0, usual).1.is_ok()
}

/// Loads a card, uses it and unloads it.
fn live(profile: &'static Profile, aim: Aim, edits: &[u8], usual: Counts) -> (Counts, anyhow::Result<()>) {
    let simulator = lab::simulator(Clock::Jumping);
    let model = Model::new(&simulator, NodeId(0), Setup { profile, ..Setup::default() }).unwrap();
    let pass = |time| {
        simulator.run_for(time);
        model.catch_up();
    };
    let tamper = Tamper::new(edits, aim == Aim::Model, usual);
    tamper.lock().unwrap().is_armed = aim != Aim::Rings;
    let options = connectx::Options { port_types: vec![sysfs::PortType::Ib], ..Default::default() };
    let result = connectx::load(tamper::between(&model, &tamper), &options).map_err(Into::into);
    let result = result.and_then(|mut card| {
        tamper.lock().unwrap().is_armed = true;
        let used = exchange_mads(&simulator, &pass, &mut *card).and(move_data(&pass, &mut *card));
        let watched = watch(&mut *card);
        used.and(watched).and(card.unload().map_err(Into::into))
    });
    let counts = tamper.lock().unwrap().counts;
    (counts, result)
}

/// Activates the link, and queries the switch at its other end.
fn exchange_mads(simulator: &Simulator, pass: &dyn Fn(Duration), card: &mut dyn Card) -> anyhow::Result<()> {
    let mut wire = card.take_wire(1).ok_or_else(|| anyhow::anyhow!("no wire"))?;
    let far = lab::ring().peer(NodeId(0).port(1)).unwrap();
    let mut switch = simulator.wire(far.node, 0)?;
    pass(Duration::from_secs(1));
    for state in [PortState::Armed, PortState::Active] {
        for (end, number) in [(&mut *wire as &mut dyn Wire, 1), (&mut switch, far.number)] {
            let request = |method| Packet::request(class::SUBNET_LID, method, PortInfo::ID, number.into());
            let mut packet = request(method::GET);
            end.ask_firmware(&Address::qp0(1), &mut packet)?;
            let info = packet.payload::<PortInfo>().with_lid(5).with_sm_lid(1).with_physical_state(0);
            let mut packet = request(method::SET).with_payload(&info.with_port_state(state as u8));
            end.ask_firmware(&Address::qp0(1), &mut packet)?;
        }
    }
    wire.set_is_sm(true)?;
    let query = Packet::directed(method::GET, NodeInfo::ID, 0, &DirectedPath::from_ports(&[1]).unwrap());
    let counters = Packet::request(class::PERFORMANCE, method::GET, 0x12, 0);
    let mut received = 0;
    for _ in 0..4 {
        wire.send(&Address::DIRECTED, &query.with_hop_pointer(1))?;
        wire.send(&Address::qp1(5), &counters)?;
        wire.flush()?;
        pass(MOMENT);
        for _ in 0..4 {
            received += usize::from(wire.receive(&mut Packet::default())?.is_some());
        }
    }
    anyhow::ensure!(wire.status()?.state == PortState::Active && received >= 4, "{received} MADs came back");
    Ok(())
}

/// Posts each kind of work in loopback. No request may complete twice, or with more bytes than its buffer holds.
fn move_data(pass: &dyn Fn(Duration), card: &mut dyn Card) -> anyhow::Result<()> {
    let device = verbs::open(&*card.verbs_device(), ())?;
    let (domain, mut queue) = (device.protection_domain()?, device.completion_queue(32)?);
    let pair = |transport| {
        let mut options = QueuePairOptions::new(transport, 1);
        (options.send_depth, options.receive_depth, options.qkey) = (8, 8, 7);
        domain.queue_pair(&options, &queue, &queue)
    };
    let (mut reliable, mut datagram) = (pair(Transport::Reliable)?, pair(Transport::Datagram)?);
    let endpoint = reliable.endpoint()?;
    reliable.connect(&endpoint)?;
    let region = domain.shared_region(4096, Access::READ | Access::WRITE | Access::ATOMIC)?;
    let (remote, handle) = (region.remote_address(), domain.address_handle(1, endpoint.address, 0)?);
    reliable.receives().post(domain.buffer(100)?, 0)?;
    datagram.receives().post(domain.buffer(100)?, 1)?;
    let work = [
        Work::send(Data::inline(b"reliable")).immediate(1),
        Work::write(domain.buffer(3000)?, remote).unsignalled(),
        Work::read(domain.buffer(3000)?, remote),
        Work::fetch_add(domain.buffer(8)?, remote, 1),
    ];
    reliable.sends().post_all(work.into_iter().zip(2..).map(|(work, tag)| work.tag(tag)))?;
    let number = datagram.number();
    datagram.sends().post(Work::send(Data::inline(b"datagram")).to(&handle, number, 7).tag(6))?;

    let mut completed = [false; 7];
    for _ in 0..12 {
        pass(MOMENT);
        if let Some(completion) = queue.poll()? {
            assert!(!std::mem::replace(&mut completed[completion.tag as usize], true), "{completion:?}");
            // A write with immediate data reports its own length, and leaves the receive's buffer alone.
            let has_filled_buffer = completion.tag <= 1 && completion.kind != verbs::Kind::WriteReceived;
            assert!(!has_filled_buffer || completion.length <= 100, "{completion:?}");
        }
    }
    queue.arm()?;
    device.next_event()?;
    anyhow::ensure!(completed.iter().filter(|done| **done).count() >= 6, "only {completed:?} completed");
    Ok(())
}

fn watch(card: &mut dyn Card) -> anyhow::Result<()> {
    for _ in 0..16 {
        card.next_event()?;
    }
    card.arm()?;
    card.status()?;
    Ok(card.check_health()?)
}
