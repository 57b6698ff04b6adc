//! Queue pairs, and the lists of requests that are posted to them.

use std::io;
use std::ptr::null_mut;
use std::sync::Arc;

use super::bindings::*;
use super::{AddressHandle, CompletionQueue, Domain, Object, SharedQueue, checked};

pub struct QueuePair {
    object: Object<ibv_qp>,
    _completions: [Arc<CompletionQueue>; 2],
    _shared: Option<Arc<SharedQueue>>,
    domain: Arc<Domain>,
}

impl QueuePair {
    /// The send queue's completion queue comes first.
    pub fn new(
        domain: &Arc<Domain>,
        qp_type: ibv_qp_type,
        completions: [Arc<CompletionQueue>; 2],
        cap: ibv_qp_cap,
        shared: Option<Arc<SharedQueue>>,
    ) -> io::Result<Arc<Self>> {
        let srq = shared.as_ref().map_or(null_mut(), |queue| queue.object.get());
        let [send_cq, recv_cq] = completions.each_ref().map(|queue| queue.object.get());
        let mut attributes = ibv_qp_init_attr { send_cq, recv_cq, srq, cap, qp_type, ..Default::default() };
        // SAFETY: the domain and the queues are live, and outlive the pair.
        let object =
            Object::new(unsafe { domain.context.library.ibv_create_qp(domain.object.get(), &mut attributes) })?;
        Ok(Arc::new(Self { object, _completions: completions, _shared: shared, domain: domain.clone() }))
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
#[derive(Default)]
struct Listed<R> {
    request: R,
    segments: Vec<ibv_sge>,
    inline: Vec<u8>,
    port: Option<Arc<AddressHandle>>,
}

/// Its entries are reused, so it allocates only when a batch is larger than all before it.
#[derive(Default)]
struct List<R> {
    entries: Vec<Listed<R>>,
    length: usize,
}

// SAFETY: a request's pointers are into the same list, or to a handle that it holds.
unsafe impl<R> Send for List<R> {}

impl<R: Default> List<R> {
    fn push(&mut self, request: R, segments: impl Iterator<Item = ibv_sge>) -> &mut Listed<R> {
        self.length += 1;
        self.entries.resize_with(self.entries.len().max(self.length), Listed::default);
        let listed = &mut self.entries[self.length - 1];
        (listed.request, listed.port) = (request, None);
        listed.segments.splice(.., segments);
        listed
    }

    /// The requests, of which it then has none.
    fn take(&mut self) -> &mut [Listed<R>] {
        &mut self.entries[..std::mem::take(&mut self.length)]
    }
}

/// Send requests that go to the library in one call.
pub struct SendBatch {
    list: List<ibv_send_wr>,
    pair: Arc<QueuePair>,
}

impl SendBatch {
    pub fn new(pair: &Arc<QueuePair>) -> Self {
        Self { list: List::default(), pair: pair.clone() }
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
        let listed = self.list.push(ibv_send_wr { wr_id, opcode, send_flags, ..Default::default() }, segments);
        let request = &mut listed.request;
        (request.num_sge, request.__bindgen_anon_1.imm_data) = (listed.segments.len() as i32, immediate.to_be());
        if !inline.is_empty() {
            inline.clone_into(&mut listed.inline);
            listed.segments.splice(.., [ibv_sge { length: inline.len() as u32, ..Default::default() }]);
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
    }

    /// Posts the requests and forgets them.
    pub fn post(&mut self) -> io::Result<()> {
        let list = self.list.take();
        let post = self.pair.domain.context.operations().post_send.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the pair is live, and its type does not change.
        let is_datagram = unsafe { (*self.pair.object.get()).qp_type } == IBV_QPT_UD;
        if is_datagram && list.iter().any(|listed| listed.port.is_none()) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let first = list.iter_mut().rev().fold(null_mut(), |next, listed| {
            if listed.request.send_flags & IBV_SEND_INLINE != 0 {
                listed.segments[0].addr = listed.inline.as_ptr().expose_provenance() as u64;
            }
            (listed.request.next, listed.request.sg_list) = (next, listed.segments.as_mut_ptr());
            &raw mut listed.request
        });
        // SAFETY: the list stays put during the call, and each datagram has its handle. Whoever pushed a request vouched
        // for its memory.
        checked(unsafe { post(self.pair.object.get(), first, &mut null_mut()) })
    }
}

/// Receive requests that go to the library in one call.
pub struct ReceiveBatch {
    list: List<ibv_recv_wr>,
    pair: Arc<QueuePair>,
}

impl ReceiveBatch {
    pub fn new(pair: &Arc<QueuePair>) -> Self {
        Self { list: List::default(), pair: pair.clone() }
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
        let listed = self.list.push(ibv_recv_wr { wr_id, ..Default::default() }, segments);
        listed.request.num_sge = listed.segments.len() as i32;
    }

    /// Posts the requests and forgets them.
    pub fn post(&mut self) -> io::Result<()> {
        let first = self.list.take().iter_mut().rev().fold(null_mut(), |next, listed| {
            (listed.request.next, listed.request.sg_list) = (next, listed.segments.as_mut_ptr());
            &raw mut listed.request
        });
        let post = self.pair.domain.context.operations().post_recv.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the list stays put during the call. Whoever pushed a request vouched for its memory.
        checked(unsafe { post(self.pair.object.get(), first, &mut null_mut()) })
    }
}
