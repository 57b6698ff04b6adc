//! Open ports: agents, sending and receiving.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_long, c_uint};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use libc::{EAGAIN, EINVAL, EIO, ENOSPC, EPERM, ETIMEDOUT};
use mad::{COMMON_HEADER_SIZE, Registration};
use protocol::{Reply, Request};

use super::connection::{ServiceConnection, choice, explain, report, with_connection};
use super::os::{fail, wait_for_input, without_cancellation};
use super::user_mad::{MadAddr, UserMad, umad_get_mad};

/// What `umad_register` gives a vendor class (libibumad/umad.c `IB_OPENIB_OUI`).
const OPENIB_OUI: u32 = 0x00_1405;
const USER_RMPP: u32 = 1;
/// How often a program may read a port whose service has gone, and the pause after each read.
const MOST_FAILED_READS: u32 = 20;
const FAILED_READ_PAUSE: Duration = Duration::from_millis(100);
/// The longest tick of Linux's clock (kernel/Kconfig.hz `HZ_100`).
const TICK_US: u64 = 10_000;

/// Two connections, so that one thread can wait for MADs while others send and register.
struct OpenPort {
    requests: Mutex<ServiceConnection>,
    /// With the frame that the last caller's buffer was too short for.
    deliveries: Mutex<(ServiceConnection, Option<Vec<u8>>)>,
    failed_reads: AtomicU32,
}

impl OpenPort {
    /// A port whose service has gone never works again. OpenSM answers the error by reading again at once, for ever,
    /// and does not even stop on SIGTERM while its MADs are out (libvendor/osm_vendor_ibumad.c `umad_receiver`). Such a
    /// program is ended, so that whoever started it learns of the failure.
    fn fail_to_read(&self) -> c_int {
        match self.failed_reads.fetch_add(1, Ordering::Relaxed) {
            0 => explain("the connection to the service or simulator has ended; see its log"),
            MOST_FAILED_READS => {
                explain("ending the program, which keeps reading a port that has gone");
                std::process::exit(2);
            }
            _ => {}
        }
        std::thread::sleep(FAILED_READ_PAUSE);
        fail(EIO)
    }
}

/// By the descriptor of the deliveries' connection. Programs get it as their port's id, and may poll it.
static PORTS: Mutex<BTreeMap<c_int, Arc<OpenPort>>> = Mutex::new(BTreeMap::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn with_port(fd: c_int, action: impl FnOnce(&OpenPort) -> c_int) -> c_int {
    without_cancellation(|| {
        let port = lock(&PORTS).get(&fd).cloned();
        port.map_or_else(|| fail(EINVAL), |port| action(&port))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn umad_init() -> c_int {
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn umad_done() -> c_int {
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_open_port(name: *const c_char, port: c_int) -> c_int {
    // SAFETY: the caller passes null or a C string.
    let choice = unsafe { choice(name, port) };
    let opened = with_connection(|mut requests| {
        let (_, _, session) = requests.port(&Request::Open(choice))?;
        let mut deliveries = ServiceConnection::open()?;
        deliveries.command(&Request::Listen { session })?;
        let fd = deliveries.socket.as_raw_fd();
        let port =
            OpenPort { requests: requests.into(), deliveries: (deliveries, None).into(), failed_reads: 0.into() };
        lock(&PORTS).insert(fd, Arc::new(port));
        Ok(fd)
    });
    opened.unwrap_or_else(report)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_open_smi_port(name: *const c_char, port: c_int) -> c_int {
    // SAFETY: the same contract.
    unsafe { umad_open_port(name, port) }
}

#[unsafe(no_mangle)]
pub extern "C" fn umad_close_port(fd: c_int) -> c_int {
    without_cancellation(|| lock(&PORTS).remove(&fd).map_or_else(|| fail(EINVAL), |_| 0))
}

#[unsafe(no_mangle)]
pub extern "C" fn umad_get_fd(fd: c_int) -> c_int {
    fd
}

/// A mask of 128 methods, in the words of a kernel bitmap.
type MethodMask = [c_long; 16 / size_of::<c_long>()];

fn methods(mask: Option<&MethodMask>) -> u128 {
    let words = mask.into_iter().flatten().rev();
    words.fold(0, |all, word| all << c_long::BITS | u128::from(word.cast_unsigned()))
}

/// The agent, or the negative of `errno`.
fn register(fd: c_int, class: u8, class_version: u8, methods: u128, oui: u32, rmpp: bool) -> c_int {
    with_port(fd, |port| {
        let request = Request::Register(Registration { class, class_version, methods, oui, rmpp });
        let agent = lock(&port.requests).call(&request, |reply| match reply {
            Reply::Agent(agent) => Some(agent.into()),
            _ => None,
        });
        agent.unwrap_or_else(report)
    })
}

/// `umad_register` and `umad_register_oui` return `-EPERM` for every failure, and leave the cause in `errno`.
fn agent_or_eperm(result: c_int) -> c_int {
    if result < 0 { -EPERM } else { result }
}

#[unsafe(no_mangle)]
pub extern "C" fn umad_register(fd: c_int, class: c_int, version: c_int, rmpp: u8, mask: Option<&MethodMask>) -> c_int {
    agent_or_eperm(register(fd, class as u8, version as u8, methods(mask), OPENIB_OUI, rmpp != 0))
}

#[unsafe(no_mangle)]
pub extern "C" fn umad_register_oui(
    fd: c_int,
    class: c_int,
    rmpp: u8,
    oui: &[u8; 3],
    mask: Option<&MethodMask>,
) -> c_int {
    if !(0x30..=0x4f).contains(&class) {
        return fail(EINVAL);
    }
    let oui = u32::from_be_bytes([0, oui[0], oui[1], oui[2]]);
    agent_or_eperm(register(fd, class as u8, 1, methods(mask), oui, rmpp != 0))
}

/// `struct umad_reg_attr`.
#[repr(C)]
pub struct UmadRegAttr {
    class: u8,
    class_version: u8,
    flags: u32,
    methods: [u64; 2],
    oui: u32,
    rmpp_version: u8,
}

/// Unlike the others, it returns a positive code.
#[unsafe(no_mangle)]
pub extern "C" fn umad_register2(fd: c_int, wanted: Option<&mut UmadRegAttr>, agent: Option<&mut c_uint>) -> c_int {
    let (Some(wanted), Some(agent)) = (wanted, agent) else { return EINVAL };
    if wanted.flags & !USER_RMPP != 0 {
        wanted.flags = USER_RMPP;
        return EINVAL;
    }
    if (0x30..=0x4f).contains(&wanted.class) && !(1..=0xff_ffff).contains(&wanted.oui) {
        return EINVAL;
    }
    let methods = u128::from(wanted.methods[1]) << 64 | u128::from(wanted.methods[0]);
    let rmpp = wanted.rmpp_version != 0 && wanted.flags & USER_RMPP == 0;
    let result = register(fd, wanted.class, wanted.class_version, methods, wanted.oui, rmpp);
    let Ok(id) = result.try_into() else { return -result };
    *agent = id;
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn umad_unregister(fd: c_int, agent: c_int) -> c_int {
    let request = Request::Unregister { agent: agent.try_into().unwrap_or(u8::MAX) };
    with_port(fd, |port| lock(&port.requests).command(&request).map_or_else(|refusal| fail(refusal.errno()), |()| 0))
        .signum()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_send(
    fd: c_int,
    agent: c_int,
    buffer: *mut UserMad,
    length: c_int,
    timeout_ms: c_int,
    retries: c_int,
) -> c_int {
    let (Ok(slot), Ok(length @ COMMON_HEADER_SIZE..=protocol::LONGEST_MESSAGE)) =
        (u8::try_from(agent), length.try_into())
    else {
        fail(EINVAL);
        return -EIO;
    };
    // SAFETY: the caller's buffer holds a header and `length` bytes after it.
    let (header, mad) = unsafe { (&mut *buffer, std::slice::from_raw_parts(umad_get_mad(buffer).cast(), length)) };
    (header.agent, header.timeout_ms, header.retries) = (slot.into(), timeout_ms as u32, retries as u32);
    // Linux counts whole ticks, from the send's completion (core/mad.c `wait_for_response`). So a program that then
    // waits for as long, as libibmad does (rpc.c `_do_madrpc`), gives up before it hears of the timeout.
    let timeout_us = if timeout_ms == 0 { 0 } else { u64::from(header.timeout_ms) * 1000 + TICK_US };
    let to = header.address.peer();
    let request = Request::Send { agent: slot, to, timeout_us, retries: header.retries, mad };
    with_port(fd, |port| lock(&port.requests).send(&request).map_or_else(|_| fail(EIO), |()| 0))
}

#[unsafe(no_mangle)]
pub extern "C" fn umad_poll(fd: c_int, timeout_ms: c_int) -> c_int {
    match with_port(fd, |port| lock(&port.deliveries).1.is_some().into()) {
        // The one place where a thread may be cancelled: it holds nothing here.
        0 => wait_for_input(fd, timeout_ms),
        held => held.min(0),
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_recv(
    fd: c_int,
    buffer: *mut UserMad,
    length: Option<&mut c_int>,
    timeout_ms: c_int,
) -> c_int {
    let Some(length) = length.filter(|length| !buffer.is_null() && **length >= 0) else {
        return fail(EINVAL);
    };
    if timeout_ms != 0
        && let code @ ..0 = umad_poll(fd, timeout_ms)
    {
        // When poll itself failed, errno tells why, as EINTR does.
        return if code == -EIO { code } else { fail(-code) };
    }
    with_port(fd, |port| {
        let (connection, held) = &mut *lock(&port.deliveries);
        if held.is_none() && wait_for_input(fd, 0) != 0 {
            return fail(EAGAIN);
        }
        let frame = held.take().map_or_else(|| connection.receive(), Ok).unwrap_or_default();
        let Some(Reply::Delivery { agent, timed_out, peer, mad }) = Reply::read(&frame) else {
            return port.fail_to_read();
        };
        // Of a request that timed out, the kernel returns the common header (core/user_mad.c `send_handler`).
        let mad = if timed_out { &mad[..mad.len().min(COMMON_HEADER_SIZE)] } else { mad };
        let room = std::mem::replace(length, mad.len() as c_int) as usize;
        let header = UserMad {
            agent: agent.into(),
            status: if timed_out { ETIMEDOUT as u32 } else { 0 },
            length: (size_of::<UserMad>() + mad.len()) as u32,
            address: MadAddr::of(peer),
            ..UserMad::default()
        };
        // SAFETY: the caller's buffer holds a header and `room` bytes after it.
        unsafe {
            buffer.write(header);
            umad_get_mad(buffer).cast::<u8>().copy_from_nonoverlapping(mad.as_ptr(), mad.len().min(room));
        }
        if mad.len() > room {
            *held = Some(frame);
            return fail(ENOSPC);
        }
        agent.into()
    })
}
