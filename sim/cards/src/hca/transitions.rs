//! A QP's changes of state, and the attributes that each takes.
//!
//! A command brings a whole context, but only some fields count: those that its transition requires, and those that
//! its optional-parameter mask names. The tables follow `qp_state_table` in Linux's core/verbs.c and `opt_mask` in
//! mlx5_ib's qp.c.

use super::qp::{Qp, QpState, Service};
use super::qpc::{self, Qpc};
use super::{Hca, Layout, progress};
use crate::field::Field;
use crate::record::{Failure, Rule, require};
use crate::transport::Connection;

/// The bits of the optional-parameter mask that `mlx4_qp_optpar` and `mlx5_qp_optpar` have in common.
pub(crate) mod optpar {
    pub const ALTERNATE_PATH: u32 = 1 << 0;
    pub const REMOTE_READ: u32 = 1 << 1;
    pub const REMOTE_ATOMIC: u32 = 1 << 2;
    pub const REMOTE_WRITE: u32 = 1 << 3;
    pub const PKEY_INDEX: u32 = 1 << 4;
    pub const QKEY: u32 = 1 << 5;
    pub const MIN_RNR_TIMER: u32 = 1 << 6;
    pub const PRIMARY_PATH: u32 = 1 << 7;
    pub const MAX_RD_ATOMIC: u32 = 1 << 8;
    pub const MAX_DEST_RD_ATOMIC: u32 = 1 << 9;
    pub const MIGRATION_STATE: u32 = 1 << 10;
    pub const RETRY_COUNT: u32 = 1 << 12;
    pub const RNR_RETRY: u32 = 1 << 13;
    pub const ACK_TIMEOUT: u32 = 1 << 14;
    pub const PORT: u32 = 1 << 16;
}
use optpar::*;

const RIGHTS: u32 = REMOTE_READ | REMOTE_ATOMIC | REMOTE_WRITE;
const RESPONDER: u32 = MIN_RNR_TIMER | MAX_DEST_RD_ATOMIC;
const REQUESTER: u32 = ACK_TIMEOUT | RETRY_COUNT | RNR_RETRY | MAX_RD_ATOMIC;

/// The status of a command for a QP that has changed state by itself (Linux, `CMD_STAT_BAD_QP_STATE` of mlx4 and
/// `MLX5_CMD_STAT_BAD_QP_STATE_ERR`).
const BAD_QP_STATE: u8 = 0x10;
/// The largest message of both families is 1 GiB.
pub(crate) const LOG_MAX_MESSAGE: u32 = 30;

/// Any state also leads to reset and to the error state, which take no attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transition {
    Rst2Init,
    Init2Init,
    Init2Rtr,
    Rtr2Rts,
    Rts2Rts,
    Sqe2Rts,
    Rts2Sqd { wants_event: bool },
    Sqd2Sqd,
    Sqd2Rts,
}
use Transition::*;

impl Transition {
    fn states(self) -> [QpState; 2] {
        use QpState::*;
        match self {
            Rst2Init => [Reset, Init],
            Init2Init => [Init, Init],
            Init2Rtr => [Init, Rtr],
            Rtr2Rts => [Rtr, Rts],
            Rts2Rts => [Rts, Rts],
            Sqe2Rts => [Sqe, Rts],
            Rts2Sqd { .. } => [Rts, Draining],
            Sqd2Sqd => [Sqd, Sqd],
            Sqd2Rts => [Sqd, Rts],
        }
    }

    /// The parameters that count whatever the mask says.
    pub fn required(self, service: Service, layout: &Layout) -> u32 {
        let port = if self == layout.sets_port { PORT } else { 0 };
        port | match (self, service) {
            (Rst2Init, _) => PKEY_INDEX | QKEY | RIGHTS,
            (Init2Rtr, Service::Connected(_)) => PRIMARY_PATH | PORT | RESPONDER,
            (Rtr2Rts, Service::Connected(_)) => REQUESTER,
            _ => 0,
        }
    }

    /// The parameters that the mask may name.
    fn optional(self, service: Service) -> u32 {
        if !matches!(service, Service::Connected(_)) {
            return match self {
                Rst2Init | Rts2Sqd { .. } => 0,
                Init2Init => PKEY_INDEX | QKEY | PORT,
                Init2Rtr | Sqd2Sqd => PKEY_INDEX | QKEY,
                Rtr2Rts | Rts2Rts | Sqe2Rts | Sqd2Rts => QKEY,
            };
        }
        let reliable = match self {
            Rst2Init | Rts2Sqd { .. } => 0,
            Init2Init => RIGHTS | PKEY_INDEX | PORT,
            Init2Rtr => RIGHTS | PKEY_INDEX | ALTERNATE_PATH,
            Rtr2Rts | Rts2Rts | Sqd2Rts => RIGHTS | ALTERNATE_PATH | MIGRATION_STATE | MIN_RNR_TIMER,
            Sqe2Rts => RIGHTS,
            Sqd2Sqd => {
                RIGHTS | PKEY_INDEX | PRIMARY_PATH | PORT | ALTERNATE_PATH | MIGRATION_STATE | RESPONDER | REQUESTER
            }
        };
        if service == Service::UC {
            reliable & !(REMOTE_READ | REMOTE_ATOMIC | RESPONDER | REQUESTER)
        } else {
            reliable
        }
    }
}

fn fields_of(layout: &Layout) -> [(u32, Field); 15] {
    [
        (REMOTE_READ, qpc::REMOTE_READ),
        (REMOTE_ATOMIC, qpc::REMOTE_ATOMIC),
        (REMOTE_ATOMIC, qpc::ATOMIC_MODE),
        (REMOTE_WRITE, qpc::REMOTE_WRITE),
        (PKEY_INDEX, layout.pkey_index),
        (QKEY, qpc::QKEY),
        (MIN_RNR_TIMER, qpc::MIN_RNR_TIMER),
        (PRIMARY_PATH, layout.service_level),
        (MAX_RD_ATOMIC, qpc::LOG_MAX_RD_ATOMIC),
        (MAX_DEST_RD_ATOMIC, qpc::LOG_MAX_DEST_RD_ATOMIC),
        (MIGRATION_STATE, qpc::MIGRATION_STATE),
        (RETRY_COUNT, qpc::RETRY_COUNT),
        (RNR_RETRY, qpc::RNR_RETRY),
        (ACK_TIMEOUT, qpc::ACK_TIMEOUT),
        (PORT, layout.port),
    ]
}

/// A transition that the shared rules allow. The family adds its own checks before it commits.
pub(crate) struct Planned {
    transition: Transition,
    /// What the QP's context will be.
    pub context: Qpc,
    pub port: u8,
    pub pkey_index: u16,
}

/// Works out what a command would make of the QP, and changes nothing.
pub(crate) fn plan<H: Hca>(
    qp: &Qp<H::Pages>,
    transition: Transition,
    given: &[u8],
    mask: u32,
) -> Result<Planned, Failure> {
    let (layout, number, [from, _]) = (&H::LAYOUT, qp.number, transition.states());
    // A correct driver cannot know of these states in time.
    if qp.state != from && matches!(qp.state, QpState::Sqe | QpState::Error | QpState::Draining) {
        return Err(Failure::Status(BAD_QP_STATE));
    }
    require!(qp.state == from, Rule::OutOfOrder, "QP {number:#x} is in state {:?}", qp.state);
    let extra = mask & !transition.optional(qp.service);
    require!(extra == 0, Rule::BadParameter, "parameters {extra:#x} are not optional here for {:?}", qp.service);

    let (mask, mut context) = (mask | transition.required(qp.service, layout), qp.context);
    let named = fields_of(layout).into_iter().filter(|(bit, _)| mask & bit != 0).map(|(_, field)| field);
    let without_a_bit: &[Field] = match transition {
        Init2Rtr => &[qpc::MTU, qpc::LOG_MAX_MESSAGE, qpc::REMOTE_QPN, qpc::RQ_PSN],
        Rtr2Rts => &[qpc::SQ_PSN],
        _ => &[],
    };
    named.chain(without_a_bit.iter().copied()).for_each(|field| field.put(&mut context, field.of(given)));
    let [first, second] = qpc::PRIMARY_ADDRESS;
    for (bit, bytes) in [(PRIMARY_PATH, first), (PRIMARY_PATH, second), (ALTERNATE_PATH, qpc::ALTERNATE_PATH)] {
        if mask & bit != 0 {
            context[bytes.clone()].copy_from_slice(&given[bytes]);
        }
    }

    let migrates = qp.get(qpc::MIGRATION_STATE) != qpc::MIGRATED && qpc::MIGRATION_STATE.of(given) == qpc::MIGRATED;
    require!(mask & MIGRATION_STATE == 0 || !migrates, Rule::Unmodelled, "migrating to the alternate path");
    if transition == Init2Rtr && matches!(qp.service, Service::Connected(_)) {
        let (mtu, log_message) = (qpc::MTU.of(&context), qpc::LOG_MAX_MESSAGE.of(&context));
        require!((1..=5).contains(&mtu), Rule::BadParameter, "MTU code {mtu}");
        require!(log_message <= LOG_MAX_MESSAGE, Rule::BadParameter, "messages of 2^{log_message} bytes");
    }
    let (port, pkey_index) = (layout.port.of(&context) as u8 + layout.port_bias, layout.pkey_index.of(&context) as u16);
    Ok(Planned { transition, context, port, pkey_index })
}

impl Planned {
    pub fn commit<H: Hca>(self, hca: &mut H, qp: &mut Qp<H::Pages>) {
        (qp.context, qp.port, qp.pkey_index) = (self.context, self.port, self.pkey_index);
        qp.state = self.transition.states()[1];
        qp.owes_event = matches!(self.transition, Init2Rtr | Rts2Sqd { wants_event: true });
        let first_psn = qp.get(qpc::SQ_PSN);
        match (self.transition, qp.service, &mut qp.connection) {
            (Init2Rtr, Service::Connected(transport), _) => {
                let connection = Connection::new(transport, 128 << qp.get(qpc::MTU), qp.get(qpc::RQ_PSN));
                qp.connection = Some(Box::new(connection));
            }
            (Rtr2Rts | Sqe2Rts, _, Some(connection)) => {
                connection.start_sending(connection.send_psn().unwrap_or(first_psn));
            }
            // Requests that were posted during the pause go out without another doorbell.
            (Rts2Sqd { .. } | Sqd2Rts, ..) => {
                let verdict = progress::run(hca, qp);
                hca.board().record.check(verdict);
            }
            _ => {}
        }
    }
}
