//! Completion queues, each with a channel of its own.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::bindings::*;
use super::{Context, Object, checked, set_nonblocking};

pub struct WorkCompletion {
    pub fields: ibv_wc,
    /// In the host's byte order.
    pub immediate: Option<u32>,
}

struct Channel {
    object: Object<ibv_comp_channel>,
    context: Arc<Context>,
}

impl Channel {
    fn descriptor(&self) -> i32 {
        // SAFETY: the channel is live, and the field does not change.
        unsafe { (*self.object.get()).fd }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: its one queue is gone.
        unsafe { self.context.library.ibv_destroy_comp_channel(self.object.get()) };
    }
}

pub struct CompletionQueue {
    pub(super) object: Object<ibv_cq>,
    channel: Channel,
    /// The queue's `cq_context` points here, so that its IBV_EVENT_CQ_ERR can find it.
    has_failed: Arc<AtomicBool>,
}

impl CompletionQueue {
    pub fn new(context: &Arc<Context>, depth: i32) -> io::Result<Arc<Self>> {
        let (library, device) = (context.library, context.object.get());
        // SAFETY: the context is open.
        let object = Object::new(unsafe { library.ibv_create_comp_channel(device) })?;
        let channel = Channel { object, context: context.clone() };
        set_nonblocking(channel.descriptor())?;
        let has_failed = Arc::new(AtomicBool::new(false));
        let cq_context = Arc::as_ptr(&has_failed).cast_mut().cast();
        // SAFETY: the channel is of this context. It and the flag outlive the queue.
        let object = Object::new(unsafe { library.ibv_create_cq(device, depth, cq_context, channel.object.get(), 0) })?;
        Ok(Arc::new(Self { object, channel, has_failed }))
    }

    /// Whether [`Context::next_event`] has returned its IBV_EVENT_CQ_ERR.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Acquire)
    }

    pub fn poll(&self) -> io::Result<Option<WorkCompletion>> {
        let poll = self.channel.context.operations().poll_cq.ok_or(io::ErrorKind::Unsupported)?;
        let mut fields = ibv_wc::default();
        // SAFETY: the queue is live, there is room for one entry, and both members of its union are integers.
        let (count, immediate) = unsafe { (poll(self.object.get(), 1, &mut fields), fields.__bindgen_anon_1.imm_data) };
        let immediate = (fields.wc_flags & IBV_WC_WITH_IMM != 0).then(|| u32::from_be(immediate));
        match count {
            ..0 => Err(io::Error::other("the provider could not read the completion queue")),
            _ => Ok((count > 0).then_some(WorkCompletion { fields, immediate })),
        }
    }

    /// Takes the channel's events, and asks for one at the next completion.
    pub fn arm(&self) -> io::Result<()> {
        let Channel { object: channel, context } = &self.channel;
        let notify = context.operations().req_notify_cq.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the queue and its channel are live, and every event is of this queue.
        unsafe {
            while context.library.ibv_get_cq_event(channel.get(), &mut null_mut(), &mut null_mut()) == 0 {
                context.library.ibv_ack_cq_events(self.object.get(), 1);
            }
            checked(notify(self.object.get(), 0))
        }
    }
}

impl AsFd for CompletionQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw(self.channel.descriptor()) }
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs hold it, so they are gone, and `arm` acknowledged every event that it took.
        if unsafe { self.channel.context.library.ibv_destroy_cq(self.object.get()) } != 0 {
            // The queue lives on, and may yet have an event.
            std::mem::forget(self.has_failed.clone());
        }
    }
}
