//! The preload library's reading of replies into its callers' C structures.
#![allow(unsafe_code, reason = "the preload library is a C interface")]

use std::io::Write;
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::unix::net::UnixListener;
use std::ptr::null;
use std::sync::{Mutex, Once};

use mad::Address;
use protocol::Reply;

use super::sockets::{device, replies_of};
use crate::lab;
use crate::preload::devices::*;
use crate::preload::ports::*;
use crate::preload::user_mad::UserMad;

/// What the next connections are told. The last stays for all further ones.
static SCRIPTS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
const UNTOUCHED: u64 = 0xa5a5_a5a5_a5a5_a5a5;

fn serve() {
    let listener = UnixListener::bind(lab::path("preload")).unwrap();
    // SAFETY: no other thread that reads the environment has started.
    unsafe { std::env::set_var("QPZERO_SOCKET", lab::path("preload")) };
    std::thread::spawn(move || {
        let mut recent = std::collections::VecDeque::new();
        for mut client in listener.incoming().flatten() {
            let mut scripts = SCRIPTS.lock().unwrap();
            let script = if scripts.len() > 1 { scripts.remove(0) } else { scripts[0].clone() };
            let _ = client.write_all(&script).and_then(|()| client.shutdown(Shutdown::Write));
            // It stays open for its requests.
            recent.push_front(client);
            recent.truncate(4);
        }
    });
}

fn opened() -> Reply<'static> {
    Reply::Port { device: device(), port: 1, session: 1 }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let peer = Address { global: Some(Default::default()), ..Address::default() };
    let delivery = Reply::Delivery { agent: 0, timed_out: false, peer, mad: &[1; 60] };
    let devices = Reply::Devices { devices: vec![device()], kernel_too: false };
    [devices, opened(), delivery].map(|reply| replies_of(&[reply]).split_off(4)).into()
}

/// The input is the body of one reply. Nothing may be written beyond the room that the caller states.
pub fn replies(input: &[u8]) -> bool {
    static SERVING: Once = Once::new();
    SERVING.call_once(serve);
    let frame = [&(input.len() as u32).to_le_bytes(), input].concat();
    if let Some(Reply::Delivery { .. }) = Reply::read(input) {
        *SCRIPTS.lock().unwrap() = vec![replies_of(&[opened()]), [replies_of(&[Reply::Done]), frame].concat()];
        return receive();
    }
    *SCRIPTS.lock().unwrap() = vec![frame];
    let (name, mut names, mut guids) = (c"mlx4_0".as_ptr(), [[0xa5; 20]; 3], [UNTOUCHED; 4]);
    let (mut adapter, mut port) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each call gets a C string or null, and at least the room that it is told. What a call filled is released.
    let (has_adapter, has_port) = unsafe {
        umad_get_cas_names(names.as_mut_ptr(), 2);
        umad_get_ca_portguids(name, guids.as_mut_ptr(), 3);
        umad_free_ca_device_list(umad_get_ca_device_list());
        (
            umad_get_ca(name, adapter.as_mut_ptr()) == 0 && umad_release_ca(Some(adapter.assume_init_mut())) == 0,
            umad_get_port(null(), 0, port.as_mut_ptr()) == 0 && umad_release_port(Some(port.assume_init_mut())) == 0,
        )
    };
    assert_eq!((names[2], guids[3]), ([0xa5; 20], UNTOUCHED));
    has_adapter || has_port
}

fn receive() -> bool {
    const WORDS: usize = size_of::<UserMad>() / 8 + 8;
    let (mut buffer, mut length) = ([UNTOUCHED; WORDS + 1], 64);
    // SAFETY: the name may be null, and the buffer holds a header and `length` bytes.
    let agent = unsafe {
        let port = umad_open_port(null(), 0);
        let agent = umad_recv(port, buffer.as_mut_ptr().cast(), Some(&mut length), 60_000);
        umad_close_port(port);
        agent
    };
    assert_eq!(buffer[WORDS], UNTOUCHED);
    agent >= 0
}
