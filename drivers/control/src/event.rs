//! What a context hears from its card.

/// A context hears of its own queues, and of every port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The completion queue with this number was armed, and has an entry.
    Completion(u32),
    /// The completion queue with this number has failed. So will each queue pair that goes on to use it.
    CqError(u32),
    Qp(u32, QpEvent),
    Port(PortEvent),
    /// The card has failed or was unloaded. Its doorbells must be left alone from now on. This is the last event.
    DeviceFatal,
}

/// The affiliated events of a queue pair, by the names of ibv_get_async_event(3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpEvent {
    PathMigrated,
    CommunicationEstablished,
    SqDrained,
    PathMigrationError,
    Fatal,
    RequestError,
    AccessError,
}

impl QpEvent {
    /// Whether the queue pair is now in the error state.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Fatal | Self::RequestError | Self::AccessError)
    }
}

/// Of the port with this number. Some firmware is silent when a link reaches Init, so look at the port too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortEvent {
    Active(u8),
    Down(u8),
    /// A subnet manager changed the port's LID, SM, GUIDs, P_Keys or SL-to-VL table.
    Changed(u8),
}

impl PortEvent {
    pub fn port(self) -> u8 {
        let (Self::Active(port) | Self::Down(port) | Self::Changed(port)) = self;
        port
    }
}

/// Where a context's events go.
pub trait EventSink: Send + Sync {
    /// Runs on the thread that answers the subnet manager, so it must neither block nor call the context.
    fn deliver(&self, event: Event);
}
