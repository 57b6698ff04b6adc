//! What a simulator is started with.

/// How time passes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    /// Time jumps to the next event whenever every program waits, so a run is quick and repeats exactly.
    #[default]
    Jumping,
    /// The process's clock, for outside programs and cards. A packet arrives before the call that sent it returns.
    Real,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub clock: Clock,
    /// Decides which packets are lost or delayed.
    pub seed: u64,
    /// The number of LIDs in each switch's unicast forwarding table.
    pub unicast_capacity: u16,
    /// The number of LIDs in each switch's multicast forwarding table.
    pub multicast_capacity: u16,
}

impl Default for Options {
    fn default() -> Self {
        Self { clock: Clock::Jumping, seed: 0, unicast_capacity: 0xc000, multicast_capacity: 1024 }
    }
}
