//! The cost of a MAD and of a verb in steady state, counted: system calls, allocations, register reads and doorbells.
#![allow(unsafe_code, reason = "counting needs an allocator and a seccomp filter")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use cards::Setup;
use mad::attr::NodeInfo;
use mad::{Address, AgentId, MadPort, Message, Mux, Packet, Patience, Registration, Time, class, method};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use verbs::{Data, Device, QueuePairOptions, Status, Transport, Work};

use crate::probe::{COUNTING, watch};
use crate::rig::{CARDS, PEER_GUID, PEER_LID, Port, Rig, activate, node_query, setup, types};

const BATCH: usize = 32;
const BATCHES: usize = 200;

static ACTIVE: AtomicBool = AtomicBool::new(false);
static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static SYSTEM_CALLS: AtomicUsize = AtomicUsize::new(0);

struct Counter;

#[global_allocator]
static ALLOCATOR: Counter = Counter;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if COUNTING.get().is_some_and(|active| active.load(SeqCst)) {
            ALLOCATIONS.fetch_add(1, SeqCst);
        }
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from `alloc` above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Makes every system call of this thread wait for a listener, and returns the listener's descriptor or -1.
fn report_system_calls() -> i32 {
    let mut notify =
        libc::sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: libc::SECCOMP_RET_USER_NOTIF };
    let program = libc::sock_fprog { len: 1, filter: &raw mut notify };
    // SAFETY: both calls affect this thread alone, and the second only reads the one-instruction program.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) as i32
    }
}

/// Counts the reported calls and lets each go on, until their thread has ended.
fn count_system_calls(listener: &OwnedFd) {
    loop {
        let mut ready = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
        if poll(&mut ready, PollTimeout::from(60_000u16)) != Ok(1) || ready[0].revents() != Some(PollFlags::POLLIN) {
            return;
        }
        // SAFETY: the structs are plain integers, and each request gets the one that it is defined with.
        unsafe {
            let mut call: libc::seccomp_notif = std::mem::zeroed();
            if libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) == 0 {
                // Where the machine's clock cannot be read from userspace, that is no fault of the driver.
                let counts = ACTIVE.load(SeqCst) && i64::from(call.data.nr) != libc::SYS_clock_gettime;
                SYSTEM_CALLS.fetch_add(counts.into(), SeqCst);
                let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
                let mut go_on = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
                libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut go_on);
            }
        }
    }
}

/// The system calls and allocations of `work`, without the model's.
fn counted(work: impl FnOnce()) -> (usize, usize) {
    COUNTING.set(Some(&ACTIVE));
    ACTIVE.store(true, SeqCst);
    work();
    ACTIVE.store(false, SeqCst);
    (SYSTEM_CALLS.swap(0, SeqCst), ALLOCATIONS.swap(0, SeqCst))
}

#[track_caller]
fn assert_costs_only_doorbells(rig: &Rig, batches: impl FnOnce()) {
    let before = rig.model.counts();
    assert_eq!(counted(batches), (0, 0), "system calls and allocations");
    let after = rig.model.counts();
    assert_eq!(after.register_reads, before.register_reads);
    assert_eq!(after.register_writes - before.register_writes, BATCHES as u64);
    assert_eq!(after.doorbells - before.doorbells, BATCHES as u64);
}

struct Exchange {
    agent: AgentId,
    to: Address,
    request: Packet,
}

fn run_batches(port: &mut Port, exchanges: &[Exchange], message: &mut Message) {
    let patience = Patience { timeout: Duration::from_secs(60), retries: 0 };
    for Exchange { agent, to, request } in exchanges.iter().cycle().take(BATCHES) {
        (0..BATCH as u64).for_each(|tid| port.send(*agent, to, &request.with_tid(tid).0, patience).unwrap());
        port.flush().unwrap();
        for _ in 0..BATCH {
            while !port.receive(message, Time::ZERO).unwrap() {}
            assert!(!message.timed_out && message.packet().status() == 0);
        }
    }
}

fn measure(rig: &Rig, port: &mut Port) {
    let mut exchange =
        |class, to, request| Exchange { agent: port.register(&Registration::client(class)).unwrap(), to, request };
    let exchanges = [
        exchange(class::PERFORMANCE, Address::qp1(PEER_LID), Packet::request(class::PERFORMANCE, method::GET, 1, 0)),
        exchange(class::SUBNET_DIRECTED, Address::DIRECTED, node_query(&[1])),
    ];
    let mut message = Message::default();
    run_batches(port, &exchanges, &mut message);

    let control = counted(|| drop(std::hint::black_box(Box::new(nix::unistd::getppid()))));
    assert_eq!(control, (1, 1), "the counters count");
    assert_costs_only_doorbells(rig, || run_batches(port, &exchanges, &mut message));
    assert_eq!(message.packet().payload::<NodeInfo>().node_guid(), PEER_GUID);
}

/// A reliable pair that sends to itself: each batch is posted, received, and its buffers posted again.
fn measure_verbs(rig: &Rig, device: &Device) {
    let (domain, mut queue) = (device.protection_domain().unwrap(), device.completion_queue(256).unwrap());
    let mut pair = domain.queue_pair(&QueuePairOptions::new(Transport::Reliable, 1), &queue, &queue).unwrap();
    pair.connect(&pair.endpoint().unwrap()).unwrap();
    pair.receives().post_all((0..BATCH).map(|_| (domain.buffer(64).unwrap(), 0))).unwrap();
    let mut run = || {
        for _ in 0..BATCHES {
            pair.sends().post_all((0..BATCH).map(|_| Work::send(Data::inline(b"counted")))).unwrap();
            for _ in 0..2 * BATCH {
                let mut completion = std::iter::repeat_with(|| queue.poll().unwrap()).flatten().next().unwrap();
                assert_eq!(completion.status, Status::Success);
                if let Some(buffer) = completion.buffers.pop() {
                    assert_eq!(&buffer[..completion.length], b"counted");
                    pair.receives().post(buffer, 0).unwrap();
                }
            }
        }
    };
    run();
    assert_costs_only_doorbells(rig, run);
}

#[test]
fn a_mad_or_verb_costs_no_system_call_allocation_or_register_read_and_a_batch_one_doorbell() {
    CARDS.into_iter().for_each(count_costs);
}

fn count_costs(profile: &str) {
    const NOT_YET: i32 = i32::MIN;
    let rig = Rig::with(Setup { record: false, ..setup(profile) });
    let mut card = connectx::load(watch(rig.model.open()).0, &types(&[])).unwrap();
    let mut port = Mux::new(card.take_wire(1).unwrap());
    activate(&mut port);
    let device = verbs::open(&*card.verbs_device(), ()).unwrap();
    // A channel would wake us with a system call, which only we can let through.
    let listener = AtomicI32::new(NOT_YET);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            listener.store(report_system_calls(), SeqCst);
            if listener.load(SeqCst) >= 0 {
                measure(&rig, &mut port);
                measure_verbs(&rig, &device);
            }
        });
        while listener.load(SeqCst) == NOT_YET {
            std::thread::yield_now();
        }
        match listener.load(SeqCst) {
            ..0 => support::skip("this kernel has no seccomp listener"),
            // SAFETY: seccomp has just returned this descriptor, and nothing else owns it.
            descriptor => count_system_calls(&unsafe { OwnedFd::from_raw_fd(descriptor) }),
        }
    });
}
