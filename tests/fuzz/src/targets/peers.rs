//! The protocols that the simulator speaks with others' programs: ibsim's and vfio-user.

use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::sync::LazyLock;
use std::time::Duration;

use cards::{Family, Model, Profile, Setup};
use fabric::NodeId;
use mad::{DirectedPath, Packet, method};
use sim::{Clock, IbsimServer};

use crate::input::{Input, step};
use crate::lab;

const MAGIC: u32 = 0xdead_beef;
const CONNECT: u8 = 1;
const DISCONNECT: u8 = 2;

/// A name of our own server, which is this process's alone.
fn address(suffix: &str) -> SocketAddr {
    SocketAddr::from_abstract_name(format!("qpzero-fuzz-{}:{suffix}\0", std::process::id())).unwrap()
}

pub fn ibsim_seeds() -> Vec<Vec<u8>> {
    let connect = step(&[CONNECT], &[&[0; 12][..], b"host-2"].concat());
    let query = Packet::directed(method::GET, 0x11, 0, &DirectedPath::from_ports(&[1]).unwrap());
    let datagram = [&[0xff, 0xff][..], &[0; 28], &[1, 0], &query.0[..130]].concat();
    let operations: Vec<_> = (3..=10).flat_map(|operation| step(&[operation], &[1])).collect();
    vec![[&connect[..], &operations].concat(), [connect, step(&[0], &datagram)].concat()]
}

/// Steps are control operations with their payload, or, with zero, datagrams. Every operation gets its reply.
pub fn ibsim(input: &[u8]) -> bool {
    static SERVER: LazyLock<IbsimServer> = LazyLock::new(|| {
        IbsimServer::start(&lab::simulator(Clock::Real), &format!("qpzero-fuzz-{}", std::process::id())).unwrap()
    });
    LazyLock::force(&SERVER);
    let [control, data] = ["client", "in0"].map(|suffix| UnixDatagram::bind_addr(&address(suffix)).unwrap());
    control.set_read_timeout(Some(Duration::from_secs(60))).and_then(|()| data.set_nonblocking(true)).unwrap();
    let operate = |operation: u8, payload: &[u8]| {
        let mut message = [[MAGIC, 0, operation.into(), 0].map(u32::to_ne_bytes).as_flattened(), payload].concat();
        message.resize(80, 0);
        control.send_to_addr(&message, &address("ctl")).unwrap();
        // libFuzzer's timer interrupts waits.
        while let Err(error) = control.recv(&mut message) {
            assert_eq!(error.kind(), std::io::ErrorKind::Interrupted);
        }
        message[8] != 0
    };
    let (mut input, mut all_done) = (Input(input), true);
    while let Some(operation) = input.step() {
        let mut bytes = input.chunk().to_vec();
        if operation % 12 == 0 {
            bytes.resize(288, 0);
            all_done &= data.send_to_addr(&bytes, &address("out0")).is_ok();
        } else {
            all_done &= operate(operation % 12, &bytes);
        }
    }
    operate(DISCONNECT, &[]) && all_done
}

/// The regions of vfio-pci.
const BAR0: u8 = 0;
const CONFIG: u8 = 7;

pub fn vfio_user_seeds() -> Vec<Vec<u8>> {
    let write = |region, offset: u64, data: &[u8]| step(&[&[0, region][..], &offset.to_le_bytes()].concat(), data);
    let read = |region, offset: u64| [&[1, region][..], &offset.to_le_bytes(), &[4]].concat();
    let map = [&[2][..], [0u64, 0x10_0000, 0x1_0000].map(u64::to_le_bytes).as_flattened()].concat();
    // The mlx4 command register, with a QUERY_FW whose output goes to the mapped memory.
    let command = [0u32, 0, 0, 0, 0x10_0000, 0xffff_0000, 0xa0_0004].into_iter().zip((0x80680..).step_by(4));
    let command: Vec<_> = command.flat_map(|(word, offset)| write(BAR0, offset, &word.to_be_bytes())).collect();
    let steps = [map, write(CONFIG, 4, &[6, 0]), read(CONFIG, 0), command, read(BAR0, 0x80698), vec![4, 3]].concat();
    (0..Family::ALL.len() as u8).map(|family| [&[family], &steps[..]].concat()).collect()
}

/// What a virtual machine can do to a model: any access to any region, and any mapping of its memory.
pub fn vfio_user(input: &[u8]) -> bool {
    static MEMORY: LazyLock<std::fs::File> = LazyLock::new(|| {
        for family in Family::ALL {
            let setup = Setup { profile: Profile::default_of(family), ..Setup::default() };
            let model = Model::new(&lab::simulator(Clock::Real), NodeId(0), setup).unwrap();
            model.serve_vfio_user(UnixListener::bind(lab::path(family.name())).unwrap()).unwrap();
        }
        let memory = tempfile::tempfile().unwrap();
        memory.set_len(0x1_0000).unwrap();
        memory
    });
    let (memory, mut input) = (MEMORY.as_raw_fd(), Input(input));
    let family = Family::ALL[usize::from(input.byte()) % Family::ALL.len()];
    // The signal of libFuzzer's timer can interrupt the crate's handshake, which does not retry.
    let connect = || ::vfio_user::Client::new(&lab::path(family.name()));
    let mut guest = connect().or_else(|_| connect()).unwrap();
    let number = |input: &mut Input| u64::from_le_bytes(input.array());
    while let Some(step) = input.step() {
        let done = match step % 5 {
            0 => guest.region_write((input.byte() % 9).into(), number(&mut input), input.chunk()),
            1 => guest.region_read((input.byte() % 9).into(), number(&mut input), &mut vec![0; input.byte().into()]),
            2 => guest.dma_map(number(&mut input), number(&mut input), number(&mut input), memory),
            3 => guest.dma_unmap(number(&mut input), number(&mut input)),
            _ => guest.reset(),
        };
        if done.is_err() {
            return false;
        }
    }
    true
}
