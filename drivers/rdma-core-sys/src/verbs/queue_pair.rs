//! Queue pairs, and the lists of requests that are posted to them.

use std::io;
use std::ptr::null_mut;
use std::sync::Arc;

use super::bindings::*;
use super::{AddressHandle, CompletionQueue, Domain, Object, checked};

const SEGMENTS: usize = 4;
const INLINE: usize = 64;

pub struct QueuePair {
    object: Object<ibv_qp>,
    _completions: [Arc<CompletionQueue>; 2],
    domain: Arc<Domain>,
}

impl QueuePair {
    /// The send queue's completion queue and depth come first. Requests may have four segments, or 64 bytes inline.
    pub fn new(
        domain: &Arc<Domain>,
        qp_type: ibv_qp_type,
        completions: [Arc<CompletionQueue>; 2],
        [max_send_wr, max_recv_wr]: [u32; 2],
    ) -> io::Result<Arc<Self>> {
        let (segments, max_inline_data) = (SEGMENTS as u32, INLINE as u32);
        let cap =
            ibv_qp_cap { max_send_wr, max_recv_wr, max_send_sge: segments, max_recv_sge: segments, max_inline_data };
        let [send_cq, recv_cq] = completions.each_ref().map(|queue| queue.object.get());
        let mut attributes = ibv_qp_init_attr { send_cq, recv_cq, cap, qp_type, ..Default::default() };
        // SAFETY: the domain and the queues are live, and outlive the pair.
        let object =
            Object::new(unsafe { domain.context.library.ibv_create_qp(domain.object.get(), &mut attributes) })?;
        Ok(Arc::new(Self { object, _completions: completions, domain: domain.clone() }))
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the pair is live, and the field does not change.
        unsafe { (*self.object.get()).qp_num }
    }

    pub fn modify(&self, mut attributes: ibv_qp_attr, mask: ibv_qp_attr_mask) -> io::Result<()> {
        // SAFETY: the pair is live, and the attributes hold no pointer.
        checked(unsafe { self.domain.context.library.ibv_modify_qp(self.object.get(), &mut attributes, mask as i32) })
    }

    /// To a multicast group.
    pub fn set_attached(&self, gid: u128, lid: u16, is_attached: bool) -> io::Result<()> {
        let (library, gid) = (&self.domain.context.library, ibv_gid { raw: gid.to_be_bytes() });
        let change = if is_attached { Libibverbs::ibv_attach_mcast } else { Libibverbs::ibv_detach_mcast };
        // SAFETY: the pair is live.
        checked(unsafe { change(library, self.object.get(), &gid, lid) })
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: its batches hold it, so nothing is being posted.
        unsafe { self.domain.context.library.ibv_destroy_qp(self.object.get()) };
    }
}

/// What a send request acts on.
pub enum Target<'a> {
    Peer,
    Datagram { port: &'a Arc<AddressHandle>, remote_qpn: u32, remote_qkey: u32 },
    Memory { remote_addr: u64, rkey: u32 },
    Word { remote_addr: u64, rkey: u32, compare_add: u64, swap: u64 },
}

/// A request with all that it points to. The pointers are set only while it is posted.
struct Listed<R> {
    request: R,
    segments: [ibv_sge; SEGMENTS],
    inline: [u8; INLINE],
    port: Option<Arc<AddressHandle>>,
}

// SAFETY: the request's pointers are into the same list, or to a handle that it holds.
unsafe impl<R> Send for Listed<R> {}

impl<R> Listed<R> {
    /// Returns how many segments there are too.
    fn new(request: R, given: impl Iterator<Item = ibv_sge>) -> (Self, i32) {
        let mut segments = [ibv_sge::default(); SEGMENTS];
        let count = segments.iter_mut().zip(given).map(|(slot, segment)| *slot = segment).count();
        (Self { request, segments, inline: [0; INLINE], port: None }, count as i32)
    }
}

/// Send requests that go to the library in one call.
pub struct SendBatch {
    list: Vec<Listed<ibv_send_wr>>,
    pair: Arc<QueuePair>,
}

impl SendBatch {
    /// It allocates nothing while it holds no more than `depth` requests.
    pub fn new(pair: &Arc<QueuePair>, depth: usize) -> Self {
        Self { list: Vec::with_capacity(depth), pair: pair.clone() }
    }

    /// `inline` counts instead of `segments` unless it is empty. `immediate` is in the host's byte order.
    ///
    /// # Safety
    /// As for [`ReceiveBatch::push`]. A datagram's address handle must live as long, and `target` must suit `opcode`.
    pub unsafe fn push(
        &mut self,
        (wr_id, opcode, signalled): (u64, ibv_wr_opcode, bool),
        segments: impl Iterator<Item = ibv_sge>,
        inline: &[u8],
        immediate: u32,
        target: Target,
    ) {
        let send_flags = if signalled { IBV_SEND_SIGNALED } else { 0 };
        let (mut listed, count) =
            Listed::new(ibv_send_wr { wr_id, opcode, send_flags, ..Default::default() }, segments);
        let request = &mut listed.request;
        (request.num_sge, request.__bindgen_anon_1.imm_data) = (count, immediate.to_be());
        if !inline.is_empty() {
            listed.inline[..inline.len()].copy_from_slice(inline);
            listed.segments[0].length = inline.len() as u32;
            (request.num_sge, request.send_flags) = (1, send_flags | IBV_SEND_INLINE);
        }
        match target {
            Target::Peer => {}
            Target::Datagram { port, remote_qpn, remote_qkey } => {
                request.wr.ud =
                    ibv_send_wr__bindgen_ty_2__bindgen_ty_3 { ah: port.object.get(), remote_qpn, remote_qkey };
                listed.port = Some(port.clone());
            }
            Target::Memory { remote_addr, rkey } => {
                request.wr.rdma = ibv_send_wr__bindgen_ty_2__bindgen_ty_1 { remote_addr, rkey };
            }
            Target::Word { remote_addr, rkey, compare_add, swap } => {
                request.wr.atomic = ibv_send_wr__bindgen_ty_2__bindgen_ty_2 { remote_addr, compare_add, swap, rkey };
            }
        }
        self.list.push(listed);
    }

    /// # Safety
    /// On a datagram pair every request must have [`Target::Datagram`], since the library follows its pointer.
    unsafe fn post_unchecked(&mut self) -> io::Result<()> {
        let post = self.pair.domain.context.operations().post_send.ok_or(io::ErrorKind::Unsupported)?;
        let first = self.list.iter_mut().rev().fold(null_mut(), |next, listed| {
            if listed.request.send_flags & IBV_SEND_INLINE != 0 {
                listed.segments[0].addr = listed.inline.as_ptr().expose_provenance() as u64;
            }
            (listed.request.next, listed.request.sg_list) = (next, listed.segments.as_mut_ptr());
            &raw mut listed.request
        });
        // SAFETY: the list stays put during the call. Whoever pushed a request vouched for its memory.
        checked(unsafe { post(self.pair.object.get(), first, &mut null_mut()) })
    }

    /// Posts the requests and forgets them.
    pub fn post(&mut self) -> io::Result<()> {
        // SAFETY: the pair is live, and its type does not change.
        let is_datagram = unsafe { (*self.pair.object.get()).qp_type } == IBV_QPT_UD;
        let result = if is_datagram && self.list.iter().any(|listed| listed.port.is_none()) {
            Err(io::ErrorKind::InvalidInput.into())
        } else {
            // SAFETY: checked just above.
            unsafe { self.post_unchecked() }
        };
        self.list.clear();
        result
    }
}

/// Receive requests that go to the library in one call.
pub struct ReceiveBatch {
    list: Vec<Listed<ibv_recv_wr>>,
    pair: Arc<QueuePair>,
}

impl ReceiveBatch {
    /// It allocates nothing while it holds no more than `depth` requests.
    pub fn new(pair: &Arc<QueuePair>, depth: usize) -> Self {
        Self { list: Vec::with_capacity(depth), pair: pair.clone() }
    }

    /// # Safety
    /// The card may use the segments' bytes until the request completes or the pair is reset. Until then they must stay
    /// registered, and nothing else may touch them.
    ///
    /// ```compile_fail,E0133
    /// fn offer(batch: &mut qpzero_rdma_core_sys::verbs::ReceiveBatch) {
    ///     batch.push(0, std::iter::empty());
    /// }
    /// ```
    pub unsafe fn push(&mut self, wr_id: u64, segments: impl Iterator<Item = ibv_sge>) {
        let (mut listed, count) = Listed::new(ibv_recv_wr { wr_id, ..Default::default() }, segments);
        listed.request.num_sge = count;
        self.list.push(listed);
    }

    /// Posts the requests and forgets them.
    pub fn post(&mut self) -> io::Result<()> {
        let post = self.pair.domain.context.operations().post_recv.ok_or(io::ErrorKind::Unsupported)?;
        let first = self.list.iter_mut().rev().fold(null_mut(), |next, listed| {
            (listed.request.next, listed.request.sg_list) = (next, listed.segments.as_mut_ptr());
            &raw mut listed.request
        });
        // SAFETY: the list stays put during the call. Whoever pushed a request vouched for its memory.
        let result = checked(unsafe { post(self.pair.object.get(), first, &mut null_mut()) });
        self.list.clear();
        result
    }
}
