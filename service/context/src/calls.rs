//! [`Control`] as messages. A change here, or in a type that they hold, needs a new [`protocol::VERSION`].

use control::{
    Control, CqInit, CqRing, CreatedQp, DeviceAttr, Event, MrInit, MwType, PortAttr, QpAttr, QpAttrMask, QpInit,
    Result, ServedContext, SrqInit, XrcdFile,
};
use hw::UserPages;
use protocol::{Coded, Descriptors, FrameWriter};
use serde::{Deserialize, Serialize};

use crate::RemoteContext;

/// The first comes unasked, and says whether the context was opened. It brings VFIO's container, if there is one.
#[derive(Serialize, Deserialize)]
pub struct Answer<T> {
    /// How many events the service has queued so far. The client delivers those first, so that none follows the
    /// destruction of its queue.
    pub events: u64,
    pub result: Result<T>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Notice {
    Event(Event),
    /// The context is destroyed, and the card has let go of the client's memory.
    Closed,
}

/// Where the service puts what came of a call.
pub struct Outcome<'a> {
    pub out: &'a mut FrameWriter,
    /// Gives [`Answer::events`].
    pub events: &'a dyn Fn() -> u64,
}

impl Outcome<'_> {
    pub fn is(self, result: Result<impl Serialize>, descriptors: Descriptors) {
        self.out.push_with(&Coded(Answer { events: (self.events)(), result }), descriptors);
    }
}

/// Each line is a method of [`Control`]: how the client calls it, its message, and its signature. `[&]` marks
/// an argument that is borrowed.
macro_rules! verbs {
    ($($how:ident $Message:ident $verb:ident($($([$borrow:tt])? $name:ident: $type:ty),*) -> $result:ty;)*) => {
        #[derive(Serialize, Deserialize)]
        pub enum Call {
            Map(UserPages),
            Unmap(u64),
            /// The answer is an offset in the file that comes with it.
            ShareUar(u32),
            $($Message($($type),*),)*
        }

        impl Call {
            pub fn carry_out(self, context: &dyn ServedContext, outcome: Outcome) {
                let none = Descriptors::new();
                match self {
                    Self::Map(pages) => outcome.is(context.map(&pages), none),
                    Self::Unmap(address) => outcome.is(context.unmap(address), none),
                    Self::ShareUar(uar) => match context.share_uar(uar) {
                        Ok(page) => outcome.is(Ok(page.offset), [page.file].into_iter().collect()),
                        Err(error) => outcome.is(Err::<u64, _>(error), none),
                    },
                    $(Self::$Message($($name),*) => outcome.is(context.control().$verb($($($borrow)? $name),*), none),)*
                }
            }
        }

        impl Control for RemoteContext {
            $(fn $verb(&self, $($name: $($borrow)? $type),*) -> Result<$result> {
                self.connection.$how(Call::$Message($($name.to_owned()),*))
            })*
        }
    };
}

verbs! {
    call QueryDevice query_device() -> DeviceAttr;
    call QueryPort query_port(port: u8) -> PortAttr;
    call QueryGids query_gids(port: u8) -> Vec<u128>;
    call QueryPkeys query_pkeys(port: u8) -> Vec<u16>;
    call AllocUar alloc_uar() -> u32;
    call AllocPd alloc_pd() -> u32;
    undo DeallocPd dealloc_pd(pd: u32) -> ();
    call RegMr reg_mr([&] init: MrInit) -> u32;
    undo DeregMr dereg_mr(key: u32) -> ();
    call AllocMw alloc_mw(pd: u32, mw_type: MwType) -> u32;
    undo DeallocMw dealloc_mw(key: u32) -> ();
    call CreateCq create_cq([&] init: CqInit) -> u32;
    call ResizeCq resize_cq(cq: u32, [&] ring: CqRing) -> ();
    undo DestroyCq destroy_cq(cq: u32) -> ();
    call CreateSrq create_srq([&] init: SrqInit) -> u32;
    call ArmSrq arm_srq(srq: u32, limit: u16) -> ();
    call QuerySrq query_srq(srq: u32) -> u16;
    undo DestroySrq destroy_srq(srq: u32) -> ();
    call OpenXrcd open_xrcd(file: Option<XrcdFile>) -> u32;
    undo CloseXrcd close_xrcd(xrcd: u32) -> ();
    call CreateXrcTarget create_xrc_target(xrcd: u32) -> u32;
    call OpenXrcTarget open_xrc_target(xrcd: u32, qp: u32) -> ();
    call CreateQp create_qp([&] init: QpInit) -> CreatedQp;
    undo_if_reset ModifyQp modify_qp(qp: u32, [&] attr: QpAttr, mask: QpAttrMask) -> ();
    call QueryQp query_qp(qp: u32) -> QpAttr;
    undo DestroyQp destroy_qp(qp: u32) -> ();
    call AttachMcast attach_mcast(qp: u32, gid: u128) -> ();
    undo DetachMcast detach_mcast(qp: u32, gid: u128) -> ();
    call ReceiveAllFrames receive_all_frames(qp: u32) -> ();
}
