//! Shared receive queues.

use std::io;
use std::ptr::null_mut;
use std::sync::Arc;

use super::bindings::*;
use super::{Domain, Object, checked};

pub struct SharedQueue {
    pub(super) object: Object<ibv_srq>,
    domain: Arc<Domain>,
}

impl SharedQueue {
    pub fn new(domain: &Arc<Domain>, max_wr: u32, max_sge: u32) -> io::Result<Arc<Self>> {
        let mut attributes =
            ibv_srq_init_attr { attr: ibv_srq_attr { max_wr, max_sge, srq_limit: 0 }, ..Default::default() };
        // SAFETY: the domain is live, and outlives the queue.
        let object =
            Object::new(unsafe { domain.context.library.ibv_create_srq(domain.object.get(), &mut attributes) })?;
        Ok(Arc::new(Self { object, domain: domain.clone() }))
    }

    /// # Safety
    /// As for [`ReceiveBatch::push`](super::ReceiveBatch::push), where the queue's end stands for the pair's reset.
    pub unsafe fn post(&self, wr_id: u64, segments: &mut [ibv_sge]) -> io::Result<()> {
        let post = self.domain.context.operations().post_srq_recv.ok_or(io::ErrorKind::Unsupported)?;
        let (sg_list, num_sge) = (segments.as_mut_ptr(), segments.len() as i32);
        // SAFETY: the queue is live, and our caller vouches for the memory.
        checked(unsafe {
            post(self.object.get(), &mut ibv_recv_wr { wr_id, next: null_mut(), sg_list, num_sge }, &mut null_mut())
        })
    }
}

impl Drop for SharedQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs hold it, so they are gone.
        unsafe { self.domain.context.library.ibv_destroy_srq(self.object.get()) };
    }
}
