//! The control path of the verbs: what a client asks of whoever owns the card.
//!
//! [`Control`] takes and returns plain data, with the card's numbers for handles, so it can cross a socket unchanged.
//! Rings and registered memory are the client's, and it names them by device address. Posting and polling need none of
//! this: they are the `queues` crate's.
#![allow(unsafe_code, reason = "a context vouches for the memory that it hands out")]

mod attributes;
mod error;
mod event;
mod qp;
mod ring_memory;
mod transitions;

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

pub use attributes::{
    Access, CqInit, CqRing, DeviceAttr, DeviceIdentity, LinkAttr, MrInit, MwType, PortAttr, Quotas, SrqInit, XrcSrq,
    XrcdFile,
};
pub use error::{Error, ErrorKind, Result};
pub use event::{Event, EventSink, PortChanges, PortEvent, QpEvent};
use hw::{Dma, RegisterPage, SharedPage, UserPages};
pub use qp::{AhAttr, CreatedQp, MigrationState, QpAttr, QpAttrMask, QpInit, QpState, QpType};
pub use ring_memory::RingMemory;
pub use transitions::check_transition;

/// The verbs of one context. A handle means something only to the context that it came from, and an object that others
/// still use is not destroyed ([`ErrorKind::Busy`]).
///
/// A call that fails changes nothing, and harms no other context. Once the card has failed, every call fails with
/// [`ErrorKind::Fatal`], but for those that reset or destroy: these stop the card's DMA, and succeed.
pub trait Control: Send + Sync {
    fn query_device(&self) -> Result<DeviceAttr>;
    fn query_port(&self, port: u8) -> Result<PortAttr>;
    fn query_gids(&self, port: u8) -> Result<Vec<u128>>;
    fn query_pkeys(&self, port: u8) -> Result<Vec<u16>>;

    /// A page of doorbells, which stays until the context is closed.
    fn alloc_uar(&self) -> Result<u32>;

    fn alloc_pd(&self) -> Result<u32>;
    fn dealloc_pd(&self, pd: u32) -> Result<()>;

    /// Returns the region's key, which serves as L_Key and R_Key.
    fn reg_mr(&self, init: &MrInit) -> Result<u32>;
    fn dereg_mr(&self, key: u32) -> Result<()>;

    /// Returns the window's first key. Work requests bind it.
    fn alloc_mw(&self, pd: u32, mw_type: MwType) -> Result<u32>;
    fn dealloc_mw(&self, key: u32) -> Result<()>;

    fn create_cq(&self, init: &CqInit) -> Result<u32>;
    /// The card ends the old ring with a marker, and goes on in the new one.
    fn resize_cq(&self, cq: u32, ring: &CqRing) -> Result<()>;
    /// None of its events comes afterwards.
    fn destroy_cq(&self, cq: u32) -> Result<()>;

    fn create_srq(&self, init: &SrqInit) -> Result<u32>;
    /// Asks for one event when fewer than `limit` receives are left.
    fn arm_srq(&self, srq: u32, limit: u16) -> Result<()>;
    /// Returns the limit, which is zero unless the queue is armed.
    fn query_srq(&self, srq: u32) -> Result<u16>;
    fn destroy_srq(&self, srq: u32) -> Result<()>;

    /// Contexts that name one file get one domain. It lasts until the last has closed it, and nothing uses it.
    fn open_xrcd(&self, file: Option<XrcdFile>) -> Result<u32>;
    fn close_xrcd(&self, xrcd: u32) -> Result<()>;
    /// It has no rings. It lasts until every context that has created or opened it has destroyed it.
    fn create_xrc_target(&self, xrcd: u32) -> Result<u32>;
    fn open_xrc_target(&self, xrcd: u32, qp: u32) -> Result<()>;

    /// It starts in the reset state.
    fn create_qp(&self, init: &QpInit) -> Result<CreatedQp>;
    /// As ibv_modify_qp(3). After a reset, the client cleans its completion queues and starts its rings afresh.
    fn modify_qp(&self, qp: u32, attr: &QpAttr, mask: QpAttrMask) -> Result<()>;
    /// As the card has it now.
    fn query_qp(&self, qp: u32) -> Result<QpAttr>;
    /// Resets it first. None of its events comes afterwards.
    fn destroy_qp(&self, qp: u32) -> Result<()>;

    /// Gives a datagram queue pair the packets of a multicast group. It is not destroyed until it is detached.
    fn attach_mcast(&self, qp: u32, gid: u128) -> Result<()>;
    fn detach_mcast(&self, qp: u32, gid: u128) -> Result<()>;

    /// Gives a raw packet queue pair a copy of every frame of its port, until it is reset.
    fn receive_all_frames(&self, qp: u32) -> Result<()>;
}

/// A client's share of a card: its verbs, and the two things that cannot be plain data. Dropping it destroys whatever
/// it still has.
///
/// # Safety
///
/// Clients lend registered memory to programs as slices, so they rely on these:
///
/// - Allocated memory is zeroed, starts a page, and is as long as was asked. Nothing touches it but the client, and the
///   card through the rings and regions that this context has made of it. It stays while the card may reach it.
/// - Peers reach a region only as its access allows.
/// - The card touches a request's memory only until a completion has ended that request, or resetting or destroying its
///   queue pair has succeeded.
pub unsafe trait Context: Control {
    /// Memory for rings or regions. Only such memory, and what is mapped, may be named to this context.
    fn allocate(&self, size: usize) -> Result<Dma>;

    /// The doorbells of a page from [`Control::alloc_uar`].
    fn map_uar(&self, uar: u32) -> Result<RegisterPage>;

    /// Lends pages of this process to the card, and returns the device address of the first.
    ///
    /// # Safety
    ///
    /// If they are writable, whoever uses them must expect the card's writes until they are unmapped.
    unsafe fn map(&self, pages: &UserPages) -> Result<u64>;

    fn unmap(&self, address: u64) -> Result<()>;
}

/// A context that the card's owner keeps for another process. Dropping it destroys whatever it still has, and then takes
/// that process's memory from the card.
pub trait ServedContext: Send {
    fn control(&self) -> &dyn Control;

    /// VFIO's container, if the client has to pin its own pages there after [`map`](Self::map).
    fn container(&self) -> Option<BorrowedFd<'_>>;

    /// Gives pages of the client their device addresses, and returns the first. Only these may be named to this context.
    fn map(&self, pages: &UserPages) -> Result<u64>;

    /// Fails with [`ErrorKind::Busy`] while a ring or a region is made of them.
    fn unmap(&self, address: u64) -> Result<()>;

    /// Where the client finds a page from [`Control::alloc_uar`].
    fn share_uar(&self, uar: u32) -> Result<SharedPage>;
}

/// The way to a card's verbs. It does not keep the card loaded.
pub trait VerbsDevice: Send + Sync {
    /// A new context, whose events go to `sink`.
    fn open(&self, quotas: Quotas, sink: Arc<dyn EventSink>) -> Result<Box<dyn Context>>;

    /// The same for another process. See [`hw::PciDevice::admit`] for `memory`.
    fn serve(&self, quotas: Quotas, sink: Arc<dyn EventSink>, memory: Option<File>) -> Result<Box<dyn ServedContext>>;
}
