//! The API over a provider that fails as libibverbs may: it posts a list up to its `bad_wr` (ibv_post_send(3)).
#![allow(unsafe_code, reason = "a provider is an unsafe trait")]

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use super::provider::{self, *};
use super::{
    Access, Buffers, CompletionQueue, Data, Error, ErrorKind, Event, PortAddress, PortInfo, QueuePairOptions, Result,
    Status, Transport, Work,
};

const NUMBER: u32 = 7;
/// How many requests of one list it takes.
const LONGEST_LIST: usize = 2;

/// Every request that it takes succeeds at once. It has no memory.
#[derive(Clone, Default)]
struct Library {
    completions: Arc<Mutex<VecDeque<WorkCompletion>>>,
    /// For each request of the next list, its completion if it asks for one.
    list: Vec<Option<Finished>>,
    sequence: u16,
}

impl Library {
    fn post_list(&mut self) -> Result<()> {
        let list = std::mem::take(&mut self.list);
        let entry =
            |finished: &Finished| WorkCompletion { queue_pair: NUMBER, status: Status::Success, finished: *finished };
        self.completions.lock().unwrap().extend(list.iter().take(LONGEST_LIST).flatten().map(entry));
        if list.len() > LONGEST_LIST { Err(Error::failed("ENOMEM")) } else { Ok(()) }
    }
}

struct OpenDevice(Identity, Library);

// SAFETY: it has no memory.
unsafe impl Provider for OpenDevice {
    fn identity(&self) -> &Identity {
        &self.0
    }

    fn port(&self, _: u8) -> Result<PortInfo> {
        Ok(PortInfo { address: PortAddress { lid: 1, gid: 1 }, mtu: 2048, ..PortInfo::default() })
    }

    fn gids(&self, _: u8) -> Result<Vec<u128>> {
        Ok(Vec::new())
    }

    fn pkeys(&self, _: u8) -> Result<Vec<u16>> {
        Ok(Vec::new())
    }

    fn path(&self, _: &Route) -> Result<Path> {
        Ok(Path::default())
    }

    fn next_event(&self) -> Result<Option<Event>> {
        Ok(None)
    }

    fn event_descriptor(&self) -> BorrowedFd<'_> {
        unreachable!("these tests never sleep")
    }

    fn domain(&self) -> Result<Box<dyn Domain>> {
        Ok(Box::new(self.1.clone()))
    }

    fn completion_queue(
        &self,
        _: u32,
        _: &Arc<AtomicBool>,
    ) -> Result<(Handle, Ring<crate::direct::Completions, dyn CompletionRing>)> {
        Ok((Box::new(()), Ring::Other(Box::new(self.1.clone()))))
    }
}

impl Domain for Library {
    fn allocate(&self, _: usize, _: Access) -> Result<Box<dyn Region>> {
        Err(Error::refused("no memory"))
    }

    unsafe fn register(&self, _: std::ptr::NonNull<[u8]>, _: control::Access) -> Result<Box<dyn Region>> {
        Err(Error::refused("no memory"))
    }

    fn shared_queue(&self, _: u32, _: usize) -> Result<(Handle, Box<dyn SharedRing>)> {
        Err(Error::refused("no memory"))
    }

    fn address_handle(&self, _: &Path) -> Result<(Handle, AddressVector)> {
        Ok((Box::new(()), AddressVector::default()))
    }

    fn queue_pair(&self, _: &QpInitAttr) -> Result<NewQueuePair> {
        let part = || Box::new(self.clone());
        Ok(NewQueuePair { queue_pair: part(), sends: Ring::Other(part()), receives: Ring::Other(part()) })
    }
}

impl provider::QueuePair for Library {
    fn number(&self) -> u32 {
        NUMBER
    }

    fn modify(&self, _: &control::QpAttr, _: control::QpAttrMask) -> Result<()> {
        Ok(())
    }

    fn set_attached(&self, _: PortAddress, _: bool) -> Result<()> {
        Ok(())
    }

    fn receive_all_frames(&self) -> Result<()> {
        Ok(())
    }
}

impl SendRing for Library {
    fn sequence(&self) -> u16 {
        self.sequence
    }

    unsafe fn post(&mut self, request: &Request) {
        self.list.push(request.signalled.then_some(Finished::Send { sequence: self.sequence }));
        self.sequence += 1;
    }

    fn ring_doorbell(&mut self) -> Result<()> {
        self.post_list()
    }
}

impl ReceiveRing for Library {
    unsafe fn post(&mut self, _: &[Sge]) {
        self.list.push(Some(Finished::Receive {
            number: 0,
            length: 0,
            immediate: None,
            was_write: false,
            sender: None,
        }));
    }

    fn ring_doorbell(&mut self) -> Result<()> {
        self.post_list()
    }
}

impl CompletionRing for Library {
    fn peek(&mut self) -> Result<Option<WorkCompletion>> {
        Ok(self.completions.lock().unwrap().front().copied())
    }

    fn consume(&mut self) {
        self.completions.lock().unwrap().pop_front();
    }

    fn arm(&mut self) -> Result<()> {
        Ok(())
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        unreachable!("these tests never sleep")
    }
}

fn connected() -> (super::QueuePair, CompletionQueue) {
    let identity = Identity {
        name: "test".into(),
        provider: "test",
        ports: 1,
        limits: crate::Limits { pieces: 4, ..Default::default() },
    };
    let device = super::Device::new(OpenDevice(identity, Library::default()), ());
    let (domain, queue) = (device.protection_domain().unwrap(), device.completion_queue(256).unwrap());
    let mut pair = domain.queue_pair(&QueuePairOptions::new(Transport::Reliable, 1), &queue, &queue).unwrap();
    pair.connect(&pair.endpoint().unwrap()).unwrap();
    (pair, queue)
}

fn drain(queue: &mut CompletionQueue) -> Vec<(u64, Status)> {
    std::iter::from_fn(|| queue.poll().unwrap()).map(|completion| (completion.tag, completion.status)).collect()
}

#[test]
fn sends_that_were_never_posted_end_as_flushed() {
    let (mut pair, mut queue) = connected();
    let send = |tag| Work::send(Data::inline(b"x")).tag(tag);
    assert_eq!(pair.sends().post_all((0..4).map(send)).unwrap_err().error.kind(), ErrorKind::Failed);
    let later = pair.sends().post(send(4));
    assert_eq!(drain(&mut queue), [(0, Status::Success), (1, Status::Success)]);
    assert_eq!(later.unwrap_err().error.kind(), ErrorKind::Failed);
    drop(pair);
    assert_eq!(drain(&mut queue), [(2, Status::Flushed), (3, Status::Flushed)]);
}

#[test]
fn receives_that_were_never_posted_end_as_flushed() {
    let (mut pair, mut queue) = connected();
    let refused = pair.receives().post_all((0..4).map(|tag| (Buffers::default(), tag)));
    assert_eq!(refused.unwrap_err().error.kind(), ErrorKind::Failed);
    let later = pair.receives().post(Buffers::default(), 4);
    assert_eq!(drain(&mut queue), [(0, Status::Success), (1, Status::Success)]);
    assert_eq!(later.unwrap_err().error.kind(), ErrorKind::Failed);
    drop(pair);
    assert_eq!(drain(&mut queue), [(2, Status::Flushed), (3, Status::Flushed)]);
}
