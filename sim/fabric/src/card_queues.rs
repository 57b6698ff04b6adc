//! The packets and port events that wait for an adapter model.

use std::collections::VecDeque;

use crate::Frame;

/// What happened to a card's port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The link has trained, and the port is in Init.
    Up,
    Down,
    Active,
    /// The LID or the LMC.
    Lid,
    /// The subnet manager's LID or service level.
    MasterSm,
    GidPrefix,
    PKeys,
    Guids,
    SlToVl,
    Reregister,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortEvent {
    pub port: u8,
    pub change: Change,
}

#[derive(Default)]
pub(crate) struct CardQueues {
    pub ports: u8,
    /// See [`Simulator::overlay_card`](crate::Simulator::overlay_card).
    pub is_overlay: bool,
    pub frames: VecDeque<Box<Frame>>,
    pub events: VecDeque<PortEvent>,
    pub waker: Option<Box<dyn Fn() + Send>>,
    /// It was woken since its driver last [waited](Simulator::wait_for_card).
    pub woken: bool,
}

impl CardQueues {
    pub fn wake(&mut self) {
        self.woken = true;
        if let Some(waker) = &self.waker {
            waker();
        }
    }
}
