//! An open umad port: agents, sending, receiving and IsSM.

use std::ffi::{CString, c_int, c_long};
use std::io;

use super::bindings::{ib_mad_addr, ib_mad_addr__bindgen_ty_1, ib_user_mad};
use super::{Library, c_name, check, check_errno, text};

/// The header with a P_Key index, which every kernel since Linux 2.6.24 offers.
const HEADER: usize = size_of::<ib_user_mad>();
const _: () = assert!(HEADER == 64);
const MAD_SIZE: usize = 256;

/// What an agent sends and serves.
#[derive(Debug, Clone, Copy)]
pub struct Registration {
    pub class: u8,
    pub class_version: u8,
    /// Whether the kernel segments and reassembles.
    pub rmpp: bool,
    /// Bit `n` asks for unsolicited MADs with method `n`.
    pub methods: u128,
    /// For the vendor classes 0x30 to 0x4f.
    pub oui: Option<u32>,
}

/// The other end of a MAD: `ib_mad_addr`, in host byte order.
#[derive(Debug, Clone, Copy, Default)]
pub struct Destination {
    pub lid: u16,
    pub qp: u32,
    pub qkey: u32,
    pub sl: u8,
    pub path_bits: u8,
    pub pkey_index: u16,
    pub grh: Option<Grh>,
}

/// The global route of a [`Destination`].
#[derive(Debug, Clone, Copy)]
pub struct Grh {
    pub gid: [u8; 16],
    pub gid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub flow_label: u32,
}

/// One whole message, or the header of a request that failed.
#[derive(Debug)]
pub struct Received<'a> {
    pub agent: u32,
    /// Zero, or the errno with which a send ended.
    pub status: u32,
    pub from: Destination,
    pub bytes: &'a [u8],
}

/// An open port. Dropping it unregisters its agents.
pub struct Port {
    library: Library,
    id: c_int,
    device: CString,
    number: u8,
    /// A header and a message, in words so that the header is aligned.
    buffer: Vec<u64>,
}

/// While this lives, the port advertises a subnet manager.
pub struct IsSm(c_int);

impl Library {
    /// Opens port `number` of a device.
    pub fn open(self, device: &str, number: u8) -> io::Result<Port> {
        let device = c_name(device)?;
        // SAFETY: the name is a valid C string.
        let result = unsafe { self.0.umad_open_port(device.as_ptr(), number.into()) };
        // EIO stands for whatever `open` said (libibumad/umad.c `umad_open_port`).
        let id = if result == -libc::EIO { check_errno(result) } else { check(result) }? as c_int;
        let port = Port { library: self, id, device, number, buffer: vec![0; (HEADER + MAD_SIZE) / 8] };
        // SAFETY: `umad_size` takes nothing.
        if unsafe { self.0.umad_size() } != HEADER {
            return Err(io::Error::other("the kernel's umad interface has no P_Key index"));
        }
        Ok(port)
    }
}

impl Port {
    /// Registers an agent and returns its number.
    pub fn register(&mut self, agent: &Registration) -> io::Result<u32> {
        const WORDS: usize = 16 / size_of::<c_long>();
        let mut methods: [c_long; WORDS] =
            std::array::from_fn(|word| (agent.methods >> (word as u32 * c_long::BITS)) as c_long);
        let (library, class, rmpp) = (self.library.0, agent.class.into(), agent.rmpp.into());
        // SAFETY: the mask has the 16 bytes and the OUI the three that the library reads.
        check_errno(unsafe {
            match agent.oui.map(u32::to_be_bytes) {
                Some([_, mut oui @ ..]) => {
                    library.umad_register_oui(self.id, class, rmpp, oui.as_mut_ptr(), methods.as_mut_ptr())
                }
                None => library.umad_register(self.id, class, agent.class_version.into(), rmpp, methods.as_mut_ptr()),
            }
        })
    }

    /// Ends an agent and cancels its requests.
    pub fn unregister(&mut self, agent: u32) -> io::Result<()> {
        // SAFETY: the call takes only numbers.
        check_errno(unsafe { self.library.0.umad_unregister(self.id, agent as c_int) }).map(drop)
    }

    /// Sends a message. With a timeout, the kernel awaits a response and resends `retries` times.
    pub fn send(
        &mut self,
        agent: u32,
        to: &Destination,
        bytes: &[u8],
        timeout_ms: u32,
        retries: u32,
    ) -> io::Result<()> {
        let length = c_int::try_from(bytes.len()).map_err(|_| io::ErrorKind::InvalidInput)?;
        self.reserve(bytes.len());
        *self.header() = ib_user_mad { addr: encode(to), ..Default::default() };
        self.message()[..bytes.len()].copy_from_slice(bytes);
        let umad = self.buffer.as_mut_ptr().cast();
        let [agent, timeout_ms, retries] = [agent, timeout_ms, retries].map(saturate);
        // SAFETY: the buffer holds a header and `length` bytes.
        check_errno(unsafe { self.library.0.umad_send(self.id, agent, umad, length, timeout_ms, retries) }).map(drop)
    }

    /// Waits for a message. `None` means that none came: the time passed, or a signal arrived.
    pub fn receive(&mut self, timeout_ms: u32) -> io::Result<Option<Received<'_>>> {
        // ibsim's `poll` overflows beyond 35 minutes, and fails when it is woken for nothing, so a
        // failed poll is told from a dead port by reading.
        // SAFETY: the call takes only numbers.
        if unsafe { self.library.0.umad_poll(self.id, saturate(timeout_ms.min(60_000))) } == -libc::ETIMEDOUT {
            return Ok(None);
        }
        loop {
            let capacity = self.message().len();
            let mut length = saturate(capacity);
            // SAFETY: the buffer has room for a header and `length` bytes.
            let result = unsafe { self.library.0.umad_recv(self.id, self.buffer.as_mut_ptr().cast(), &mut length, 0) };
            let length = usize::try_from(length).unwrap_or(0);
            match check(result) {
                Ok(agent) => {
                    let header = self.header();
                    let (status, from) = (header.status, decode(&header.addr));
                    return Ok(Some(Received { agent, status, from, bytes: &self.message()[..length.min(capacity)] }));
                }
                // The message stays queued (Linux core/user_mad.c `copy_recv_mad`).
                Err(error) if error.raw_os_error() == Some(libc::ENOSPC) && length > capacity => self.reserve(length),
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                    return Ok(None);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Sets IsSM. `WouldBlock` means that another process holds it.
    pub fn claim_sm(&self) -> io::Result<IsSm> {
        let mut path = [0; 256];
        // SAFETY: the name is a valid C string, and the path has the room that we say.
        check(unsafe {
            self.library.0.umad_get_issm_path(self.device.as_ptr(), self.number.into(), path.as_mut_ptr(), 256)
        })?;
        let path = c_name(&text(&path))?;
        // Not `File::open`, which calls `open64` and so passes ibsim by.
        // SAFETY: the path is a valid C string.
        let descriptor = unsafe { libc::open(path.as_ptr(), libc::O_RDWR | libc::O_NONBLOCK | libc::O_CLOEXEC) };
        if descriptor < 0 { Err(io::Error::last_os_error()) } else { Ok(IsSm(descriptor)) }
    }

    fn reserve(&mut self, message_length: usize) {
        let words = (HEADER + message_length).div_ceil(8);
        if words > self.buffer.len() {
            self.buffer.resize(words, 0);
        }
    }

    fn header(&mut self) -> &mut ib_user_mad {
        // SAFETY: the buffer is aligned and never shorter than a header, which is all integers.
        unsafe { &mut *self.buffer.as_mut_ptr().cast() }
    }

    fn message(&mut self) -> &mut [u8] {
        let words = &mut self.buffer[HEADER / 8..];
        // SAFETY: the same memory, and words are valid as bytes.
        unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), size_of_val(words)) }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        // SAFETY: the port is open, and is closed once.
        unsafe { self.library.0.umad_close_port(self.id) };
    }
}

impl Drop for IsSm {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours, and is closed once.
        unsafe { libc::close(self.0) };
    }
}

fn saturate(value: impl TryInto<c_int>) -> c_int {
    value.try_into().unwrap_or(c_int::MAX)
}

fn encode(to: &Destination) -> ib_mad_addr {
    let local = ib_mad_addr {
        qpn: to.qp.to_be(),
        qkey: to.qkey.to_be(),
        lid: to.lid.to_be(),
        sl: to.sl,
        path_bits: to.path_bits,
        pkey_index: to.pkey_index,
        ..Default::default()
    };
    to.grh.map_or(local, |grh| ib_mad_addr {
        grh_present: 1,
        gid_index: grh.gid_index,
        hop_limit: grh.hop_limit,
        traffic_class: grh.traffic_class,
        __bindgen_anon_1: ib_mad_addr__bindgen_ty_1 { gid: grh.gid },
        flow_label: grh.flow_label.to_be(),
        ..local
    })
}

fn decode(raw: &ib_mad_addr) -> Destination {
    Destination {
        lid: u16::from_be(raw.lid),
        qp: u32::from_be(raw.qpn),
        qkey: u32::from_be(raw.qkey),
        sl: raw.sl,
        path_bits: raw.path_bits,
        pkey_index: raw.pkey_index,
        grh: (raw.grh_present != 0).then(|| Grh {
            // SAFETY: every member of the union is 16 plain bytes.
            gid: unsafe { raw.__bindgen_anon_1.gid },
            gid_index: raw.gid_index,
            hop_limit: raw.hop_limit,
            traffic_class: raw.traffic_class,
            flow_label: u32::from_be(raw.flow_label),
        }),
    }
}
