//! One open `uverbsN`: its state, and which function serves each command.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use control::{Control, DeviceAttr};
use nix::errno::Errno;
use queues::Family;

use crate::abi::*;
use crate::command::{self, Command, Sizes};
use crate::error::{Result, refuse, require};
use crate::memory::Pinned;
use crate::objects::Objects;
use crate::pipe::EventPipe;
use crate::{Card, Events, ProgramMemory};

/// Dropping it destroys the context.
pub struct CommandFile(Mutex<File>);

pub(crate) struct File {
    /// It is dropped first, which frees everything at once.
    pub card: Arc<dyn Card>,
    pub events: Arc<Events>,
    pub device: DeviceAttr,
    /// The length of a port's P_Key table in sysfs.
    pub pkeys: u16,
    /// After GET_CONTEXT.
    pub uar: Option<u32>,
    pub has_doorbells: bool,
    /// Whether completions name a queue by the provider's index for it.
    pub uses_user_index: bool,
    pub objects: Objects,
    /// By the program's descriptor.
    pub channels: HashMap<i32, Arc<EventPipe>>,
    /// Doorbell records share pages.
    pub record_pages: HashMap<u64, Weak<Pinned>>,
}

type Handler = fn(&mut File, &mut Command) -> Result<()>;

fn method(number: u32) -> Option<(Sizes, Handler)> {
    const EX: u32 = IB_USER_VERBS_CMD_FLAG_EXTENDED;
    macro_rules! sizes {
        ($request:ty $(, $response:ty)?) => { Sizes { request: size_of::<$request>(), response: 0 $(+ size_of::<$response>())? } };
    }
    // An extended structure may end after its first version's last field.
    let up_to = |request, response| Sizes { request, response };
    Some(match (number & !EX, number & EX != 0) {
        (IB_USER_VERBS_CMD_GET_CONTEXT, false) => {
            (sizes!(ib_uverbs_get_context, ib_uverbs_get_context_resp), File::get_context)
        }
        (IB_USER_VERBS_CMD_QUERY_DEVICE, false) => {
            (sizes!(ib_uverbs_query_device, ib_uverbs_query_device_resp), File::query_device)
        }
        (IB_USER_VERBS_CMD_QUERY_DEVICE, true) => {
            (up_to(8, size_of::<ib_uverbs_query_device_resp>() + 8), File::query_device_ex)
        }
        (IB_USER_VERBS_CMD_QUERY_PORT, false) => {
            (sizes!(ib_uverbs_query_port, ib_uverbs_query_port_resp), File::query_port)
        }
        (IB_USER_VERBS_CMD_ALLOC_PD, false) => (sizes!(ib_uverbs_alloc_pd, ib_uverbs_alloc_pd_resp), File::alloc_pd),
        (IB_USER_VERBS_CMD_DEALLOC_PD, false) => (sizes!(ib_uverbs_dealloc_pd), File::dealloc_pd),
        (IB_USER_VERBS_CMD_REG_MR, false) => (sizes!(ib_uverbs_reg_mr, ib_uverbs_reg_mr_resp), File::reg_mr),
        (IB_USER_VERBS_CMD_REREG_MR, false) => (sizes!(ib_uverbs_rereg_mr, ib_uverbs_rereg_mr_resp), File::rereg_mr),
        (IB_USER_VERBS_CMD_DEREG_MR, false) => (sizes!(ib_uverbs_dereg_mr), File::dereg_mr),
        (IB_USER_VERBS_CMD_ALLOC_MW, false) => (sizes!(ib_uverbs_alloc_mw, ib_uverbs_alloc_mw_resp), File::alloc_mw),
        (IB_USER_VERBS_CMD_DEALLOC_MW, false) => (sizes!(ib_uverbs_dealloc_mw), File::dealloc_mw),
        (IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, false) => {
            (sizes!(ib_uverbs_create_comp_channel, ib_uverbs_create_comp_channel_resp), File::create_comp_channel)
        }
        (IB_USER_VERBS_CMD_CREATE_CQ, false) => {
            (sizes!(ib_uverbs_create_cq, ib_uverbs_create_cq_resp), File::create_cq)
        }
        (IB_USER_VERBS_CMD_CREATE_CQ, true) => {
            (sizes!(ib_uverbs_ex_create_cq, ib_uverbs_ex_create_cq_resp), File::create_cq_ex)
        }
        (IB_USER_VERBS_CMD_RESIZE_CQ, false) => {
            (sizes!(ib_uverbs_resize_cq, ib_uverbs_resize_cq_resp), File::resize_cq)
        }
        (IB_USER_VERBS_CMD_DESTROY_CQ, false) => {
            (sizes!(ib_uverbs_destroy_cq, ib_uverbs_destroy_cq_resp), File::destroy_cq)
        }
        (IB_USER_VERBS_CMD_CREATE_QP, false) => {
            (sizes!(ib_uverbs_create_qp, ib_uverbs_create_qp_resp), File::create_qp)
        }
        (IB_USER_VERBS_CMD_CREATE_QP, true) => {
            (up_to(52, size_of::<ib_uverbs_ex_create_qp_resp>()), File::create_qp_ex)
        }
        (IB_USER_VERBS_CMD_QUERY_QP, false) => (sizes!(ib_uverbs_query_qp, ib_uverbs_query_qp_resp), File::query_qp),
        (IB_USER_VERBS_CMD_MODIFY_QP, false) => (sizes!(ib_uverbs_modify_qp), File::modify_qp),
        (IB_USER_VERBS_CMD_MODIFY_QP, true) => (sizes!(ib_uverbs_modify_qp), File::modify_qp_ex),
        (IB_USER_VERBS_CMD_DESTROY_QP, false) => {
            (sizes!(ib_uverbs_destroy_qp, ib_uverbs_destroy_qp_resp), File::destroy_qp)
        }
        (IB_USER_VERBS_CMD_ATTACH_MCAST, false) => (sizes!(ib_uverbs_attach_mcast), File::attach_mcast),
        (IB_USER_VERBS_CMD_DETACH_MCAST, false) => (sizes!(ib_uverbs_attach_mcast), File::detach_mcast),
        (IB_USER_VERBS_CMD_CREATE_SRQ, false) => {
            (sizes!(ib_uverbs_create_srq, ib_uverbs_create_srq_resp), File::create_srq)
        }
        (IB_USER_VERBS_CMD_CREATE_XSRQ, false) => {
            (sizes!(ib_uverbs_create_xsrq, ib_uverbs_create_srq_resp), File::create_xsrq)
        }
        (IB_USER_VERBS_CMD_MODIFY_SRQ, false) => (sizes!(ib_uverbs_modify_srq), File::modify_srq),
        (IB_USER_VERBS_CMD_QUERY_SRQ, false) => {
            (sizes!(ib_uverbs_query_srq, ib_uverbs_query_srq_resp), File::query_srq)
        }
        (IB_USER_VERBS_CMD_DESTROY_SRQ, false) => {
            (sizes!(ib_uverbs_destroy_srq, ib_uverbs_destroy_srq_resp), File::destroy_srq)
        }
        (IB_USER_VERBS_CMD_OPEN_XRCD, false) => {
            (sizes!(ib_uverbs_open_xrcd, ib_uverbs_open_xrcd_resp), File::open_xrcd)
        }
        (IB_USER_VERBS_CMD_CLOSE_XRCD, false) => (sizes!(ib_uverbs_close_xrcd), File::close_xrcd),
        (IB_USER_VERBS_CMD_OPEN_QP, false) => (sizes!(ib_uverbs_open_qp, ib_uverbs_create_qp_resp), File::open_qp),
        _ => return None,
    })
}

impl CommandFile {
    /// `events` is the sink of the card's context. `pkeys` is the length of a port's P_Key table in sysfs.
    pub fn new(card: Arc<dyn Card>, events: Arc<Events>, pkeys: u16) -> Result<Self> {
        let device = card.control().query_device()?;
        let (uar, has_doorbells, uses_user_index, objects, channels, record_pages) = Default::default();
        Ok(Self(Mutex::new(File {
            card,
            events,
            device,
            pkeys,
            uar,
            has_doorbells,
            uses_user_index,
            objects,
            channels,
            record_pages,
        })))
    }

    /// Carries out one command. If it fails, nothing has changed.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        let number = command::number(bytes)?;
        let Some((sizes, handler)) = method(number) else {
            return refuse(Errno::EOPNOTSUPP, "our driver lacks that verb");
        };
        let mut command = Command::parse(bytes, sizes)?;
        let mut file = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        require(file.uar.is_some() != (number == IB_USER_VERBS_CMD_GET_CONTEXT), "GET_CONTEXT comes first, and once")?;
        // Zeros go first, so that a wrong address is found before anything is made.
        file.memory().write(command.response_address, &command.response)?;
        handler(&mut file, &mut command)?;
        file.memory().write(command.response_address, &command.response)
    }
}

impl File {
    pub fn control(&self) -> &dyn Control {
        self.card.control()
    }

    pub fn memory(&self) -> &dyn ProgramMemory {
        self.events.memory()
    }

    pub fn is_mlx5(&self) -> bool {
        self.device.family == Family::Mlx5
    }

    /// The page that all the context's queues ring. The provider maps the file after GET_CONTEXT, and on mlx5 again for
    /// a thread domain, which is what `is_mapped_anew` says.
    pub fn doorbells(&mut self, is_mapped_anew: bool) -> Result<u32> {
        let uar = self.uar.ok_or(Errno::EINVAL)?;
        if is_mapped_anew || !self.has_doorbells {
            self.card.install_doorbells(uar)?;
            self.has_doorbells = true;
        }
        Ok(uar)
    }
}
