//! Moving data between two queue pairs of one Active port, and comparing it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use verbs::{Access, Buffer, Completion, CompletionQueue, Data, Device, ProtectionDomain, QueuePair, QueuePairOptions};
use verbs::{SharedRegion, Status, Transport, Work};

use super::checks::Verdict;

const DEPTH: u32 = 8;
/// Enough to go round every ring, with the room that mlx4 keeps for its prefetcher.
const ROUNDS: usize = 80;
/// The first two go inline. The others cross a packet, a page and many of both.
const SIZES: [usize; 5] = [1, 60, 257, 4097, 70_001];
const INLINE: usize = 60;
const LARGEST: usize = SIZES[SIZES.len() - 1];
/// Where the peer's data goes in its region: neither on a word nor on a page.
const OFFSET: usize = 4093;
/// What precedes a datagram in its buffer.
const GRH: usize = 40;
const QKEY: u32 = 0x1122_3344;
const FULL_MEMBER: u16 = 0x8000;
const TIMEOUT: Duration = Duration::from_secs(10);

struct End {
    pair: QueuePair,
    completions: CompletionQueue,
}

impl End {
    /// The next completion, which must be a success, and must wake us.
    fn done(&mut self) -> Result<Completion> {
        let start = Instant::now();
        let completion = self.completions.wait(TIMEOUT)?.context("no completion came")?;
        ensure!(completion.status == Status::Success, "{}", completion.status);
        ensure!(start.elapsed() < TIMEOUT, "its completion came without an event");
        Ok(completion)
    }

    fn run(&mut self, work: Work) -> Result<Completion> {
        self.pair.sends().post(work).map_err(verbs::Error::from)?;
        self.done()
    }
}

struct Loopback {
    domain: ProtectionDomain,
    near: End,
    far: End,
    /// These two are `None` while a request has them.
    outgoing: Option<Buffer>,
    incoming: Option<Buffer>,
    /// How many bytes have been compared.
    compared: usize,
}

/// Bytes that differ from round to round, and do not repeat from page to page.
fn pattern(round: usize, size: usize) -> Vec<u8> {
    (0..size)
        .map(|index| ((index + round * LARGEST + 1) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()[0])
        .collect()
}

fn holding(buffer: &mut Option<Buffer>, bytes: &[u8]) -> Result<Buffer> {
    let mut buffer = buffer.take().context("a completion came without its buffer")?;
    buffer.set_len(bytes.len());
    buffer.copy_from_slice(bytes);
    Ok(buffer)
}

impl Loopback {
    fn new(device: &Device, options: &QueuePairOptions) -> Result<Self> {
        let domain = device.protection_domain()?;
        let end = || -> Result<End> {
            let completions = device.completion_queue(2 * DEPTH)?;
            Ok(End { pair: domain.queue_pair(options, &completions, &completions)?, completions })
        };
        let (near, far, outgoing, incoming) = (end()?, end()?, domain.buffer(LARGEST)?, domain.buffer(LARGEST)?);
        Ok(Self { domain, near, far, outgoing: Some(outgoing), incoming: Some(incoming), compared: 0 })
    }

    fn compare(&mut self, found: &[u8], expected: &[u8]) -> Result<()> {
        ensure!(found.len() == expected.len(), "{} bytes arrived", found.len());
        let wrong = found.iter().zip(expected).position(|(found, expected)| found != expected);
        wrong
            .map_or(Ok(()), |at| Err(anyhow::anyhow!("byte {at} is {:#04x}, not {:#04x}", found[at], expected[at])))?;
        self.compared += found.len();
        Ok(())
    }

    /// Runs the request that `make` builds around these bytes.
    fn transmit<'a>(&mut self, bytes: &'a [u8], make: impl FnOnce(Data<'a>) -> Work<'a>) -> Result<()> {
        let data = if bytes.len() <= INLINE { Data::inline(bytes) } else { holding(&mut self.outgoing, bytes)?.into() };
        self.outgoing = self.near.run(make(data))?.buffers.pop().or(self.outgoing.take());
        Ok(())
    }

    /// The message starts `skipped` bytes into the receive's buffer.
    fn send<'a>(&mut self, bytes: &'a [u8], skipped: usize, address: impl FnOnce(Work<'a>) -> Work<'a>) -> Result<()> {
        let (empty, immediate) = (holding(&mut self.incoming, &vec![0; skipped + bytes.len()])?, self.compared as u32);
        self.far.pair.receives().post(empty, 0).map_err(verbs::Error::from)?;
        self.transmit(bytes, |data| address(Work::send(data).immediate(immediate)))?;
        let mut received = self.far.done().context("its receive")?;
        ensure!(
            received.immediate == Some(immediate),
            "the immediate data is {:?}, not {immediate}",
            received.immediate
        );
        self.compare(received.buffers[0].get(skipped..received.length).unwrap_or_default(), bytes)?;
        self.incoming = received.buffers.pop();
        Ok(())
    }

    /// Runs a request that fills a buffer, which must then have these bytes.
    fn fetch(&mut self, expected: &[u8], make: impl FnOnce(Buffer) -> Work<'static>) -> Result<()> {
        let empty = holding(&mut self.incoming, &vec![0; expected.len()])?;
        let mut fetched = self.near.run(make(empty))?;
        self.compare(&fetched.buffers[0], expected)?;
        self.incoming = fetched.buffers.pop();
        Ok(())
    }

    fn write_and_read(&mut self, region: &SharedRegion, bytes: &[u8]) -> Result<()> {
        let remote = region.remote_address().offset(OFFSET as u64);
        self.transmit(bytes, |data| Work::write(data, remote)).context("the write")?;
        // The read follows the write in order, so the bytes are in memory once it completes.
        self.fetch(bytes, |into| Work::read(into, remote)).context("the read")?;
        let mut found = vec![0; bytes.len()];
        region.read(OFFSET, &mut found);
        self.compare(&found, bytes).context("the write")
    }
}

/// `None` if the port is a full member of no partition. Two limited members cannot talk, even on one port.
fn options(device: &Device, port: u8, transport: Transport) -> Result<Option<QueuePairOptions>> {
    let index = device.pkeys(port)?.iter().position(|&pkey| pkey > FULL_MEMBER);
    Ok(index.map(|index| {
        let mut options = QueuePairOptions::new(transport, port);
        (options.send_depth, options.receive_depth) = (DEPTH, DEPTH);
        (options.pkey_index, options.qkey) = (index as u16, QKEY);
        options
    }))
}

const LIMITED: &str = "the subnet manager has made the port a full member of no partition";

pub fn reliable(device: &Device, port: u8) -> Result<Verdict> {
    let Some(options) = options(device, port, Transport::Reliable)? else { return Ok(Verdict::Skipped(LIMITED)) };
    let mut test = Loopback::new(device, &options)?;
    let (near, far) = (test.near.pair.endpoint()?, test.far.pair.endpoint()?);
    test.near.pair.connect(&far)?;
    test.far.pair.connect(&near)?;
    let has_atomics = device.limits().has_atomics;
    let access = Access::READ | Access::WRITE | if has_atomics { Access::ATOMIC } else { Access::default() };
    let region = test.domain.shared_region(OFFSET + LARGEST, access)?;
    for (round, size) in SIZES.into_iter().cycle().take(ROUNDS).enumerate() {
        test.send(&pattern(2 * round, size), 0, |work| work).with_context(|| format!("sending {size} bytes"))?;
        let bytes = pattern(2 * round + 1, size);
        test.write_and_read(&region, &bytes).with_context(|| format!("writing and reading {size} bytes"))?;
        if has_atomics {
            let add = |into| Work::fetch_add(into, region.remote_address(), 1);
            test.fetch(&(round as u64).to_ne_bytes(), add).context("fetch-and-add")?;
        }
    }
    let kinds = if has_atomics { "sends, writes, reads and atomics" } else { "sends, writes and reads" };
    Ok(Verdict::Passed(format!("{ROUNDS} each of {kinds}; all {} bytes are right", test.compared)))
}

pub fn datagrams(device: &Device, port: u8) -> Result<Verdict> {
    let Some(options) = options(device, port, Transport::Datagram)? else { return Ok(Verdict::Skipped(LIMITED)) };
    let mut test = Loopback::new(device, &options)?;
    let far = test.far.pair.endpoint()?;
    let handle = test.domain.address_handle(port, far.address, 0)?;
    for (round, size) in SIZES.map(|size| size.min(far.mtu as usize)).into_iter().cycle().take(ROUNDS).enumerate() {
        let bytes = pattern(round, size);
        test.send(&bytes, GRH, |work| work.to(&handle, far.number, QKEY))
            .with_context(|| format!("sending {size} bytes"))?;
    }
    Ok(Verdict::Passed(format!("{ROUNDS} datagrams; all {} bytes are right", test.compared)))
}
