//! A table that clients look keys up in by RDMA reads, without the server's processor: `key_value serve ADDRESS:PORT`
//! on one host, `key_value connect ADDRESS:PORT [KEY...]` on others. `examples/run key_value` does both on the simulator.

use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;

use qpzero::verbs::{self, Device, QueuePairOptions, RemoteAddress, Status, Transport, Work};

const PATIENCE: Duration = Duration::from_secs(60);
const SLOTS: usize = 1024;
/// A slot holds `KEY=VALUE` and then zeros, or only zeros.
const SLOT: usize = 64;
const ENTRIES: [(&str, &str); 3] =
    [("qp0", "subnet management"), ("qp1", "general services"), ("lid", "local identifier")];

/// Where a key may be, in the order of looking. The hash is FNV-1a.
fn places(key: &str) -> impl Iterator<Item = usize> {
    let hash = key.bytes().fold(0x811c_9dc5u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    (0..SLOTS).map(move |step| (hash as usize % SLOTS + step) % SLOTS * SLOT)
}

fn serve(device: &Device, address: SocketAddr) -> Result<(), Box<dyn Error>> {
    let mut table = vec![0; SLOTS * SLOT];
    for (key, value) in ENTRIES {
        let (place, entry) =
            (places(key).find(|place| table[*place] == 0).ok_or("the table is full")?, format!("{key}={value}"));
        table[place..][..entry.len()].copy_from_slice(entry.as_bytes());
    }
    let domain = device.protection_domain()?;
    let table = domain.share_read_only(table)?;
    let RemoteAddress { address: start, key } = table.remote_address();
    let welcome = [&start.to_be_bytes()[..], &key.to_be_bytes()].concat();

    let (mut listener, mut clients) = (device.listen(address)?, Vec::new());
    println!("listening on {}", listener.address());
    loop {
        if let Some(request) = listener.accept(Duration::from_secs(1))? {
            let completions = device.completion_queue(256)?;
            let options = QueuePairOptions::new(Transport::Reliable, request.port());
            let mut pair = domain.queue_pair(&options, &completions, &completions)?;
            // A client that has given up is no reason to stop.
            clients.extend(request.accept(&mut pair, &welcome).map(|connection| (connection, pair)));
        }
        clients.retain_mut(|(connection, _)| connection.is_open());
    }
}

fn look_up(device: &Device, address: SocketAddr, keys: &[&str]) -> Result<(), Box<dyn Error>> {
    let (domain, mut completions, route) =
        (device.protection_domain()?, device.completion_queue(256)?, device.resolve(address, PATIENCE)?);
    let mut pair =
        domain.queue_pair(&QueuePairOptions::new(Transport::Reliable, route.port()), &completions, &completions)?;
    let connection = route.connect(&mut pair, b"", PATIENCE)?;
    let welcome = connection.private_data();
    let table = RemoteAddress {
        address: u64::from_be_bytes(welcome[..8].try_into()?),
        key: u32::from_be_bytes(welcome[8..12].try_into()?),
    };

    let mut slot = domain.buffer(SLOT)?;
    for key in keys {
        let mut value = None;
        for place in places(key) {
            pair.sends().post(Work::read(slot, table.offset(place as u64)))?;
            let mut read = completions
                .wait(PATIENCE)?
                .filter(|read| read.status == Status::Success)
                .ok_or("the server has gone")?;
            slot = read.buffers.pop().ok_or("a read has its buffer")?;
            let entry = String::from_utf8_lossy(&slot);
            value = entry.trim_end_matches('\0').strip_prefix(&format!("{key}=")).map(String::from);
            if value.is_some() || slot[0] == 0 {
                break;
            }
        }
        println!("{key}: {}", value.as_deref().unwrap_or("not found"));
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", address] => serve(&verbs::open(None, None)?, address.parse()?),
        ["connect", address] => look_up(&verbs::open(None, None)?, address.parse()?, &["qp1", "qp9"]),
        ["connect", address, keys @ ..] => look_up(&verbs::open(None, None)?, address.parse()?, keys),
        _ => Err("usage: key_value serve ADDRESS:PORT, or key_value connect ADDRESS:PORT [KEY...]".into()),
    }
}
