//! A process's event channels, its ids and groups, and the events that wait for it.

use std::collections::{HashMap, VecDeque};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cm::{Answer, Call, Event, EventKind};
use nix::errno::Errno;

use super::layouts::event_out;
use crate::Result;
use crate::abi::rdma_ucm_event_resp;
use crate::pipe::EventPipe;

/// Carries out a call on an id. The error is an errno value.
pub type Manager = Arc<dyn Fn(u32, Call) -> std::result::Result<Answer, i32> + Send + Sync>;

/// An id or a group.
pub(super) struct Subject {
    /// The program's name for it. An id has none until its request is accepted.
    pub uid: u64,
    /// The channel of an id, or the id of a group.
    pub owner: u32,
    /// The program waits until it has acknowledged as many events.
    pub reported: u32,
}

struct Queue {
    events: VecDeque<Event>,
    pipe: EventPipe,
}

#[derive(Default)]
pub(super) struct State {
    pub ids: HashMap<u32, Subject>,
    pub groups: HashMap<u32, Subject>,
    queues: HashMap<u32, Queue>,
    last_number: u32,
    has_ended: bool,
}

/// All the channels that share a connection to the service. An id can move between them.
#[derive(Default)]
pub struct Channels(Mutex<State>);

/// The id on which an event counts: the listener of a request, and otherwise its own.
fn counted_on(event: &Event) -> u32 {
    event.subject.filter(|_| event.kind == EventKind::ConnectRequest).unwrap_or(event.id)
}

fn group_of(event: &Event) -> Option<u32> {
    event.subject.filter(|_| event.kind != EventKind::ConnectRequest)
}

impl State {
    pub fn new_number(&mut self) -> u32 {
        self.last_number = self.last_number % i32::MAX as u32 + 1;
        self.last_number
    }

    fn push(&mut self, channel: u32, event: Event) {
        if event.kind == EventKind::ConnectRequest {
            self.ids.insert(event.id, Subject { uid: 0, owner: channel, reported: 0 });
        }
        if let Some(queue) = self.queues.get_mut(&channel) {
            queue.events.push_back(event);
            queue.pipe.set_readable(true);
        }
    }

    fn withdraw(&mut self, channel: u32, is_meant: impl Fn(&Event) -> bool) -> VecDeque<Event> {
        let Some(queue) = self.queues.get_mut(&channel) else { return VecDeque::new() };
        let (gone, kept) = std::mem::take(&mut queue.events).into_iter().partition(is_meant);
        queue.events = kept;
        queue.pipe.set_readable(!queue.events.is_empty());
        gone
    }
}

impl Channels {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` says that the service has gone.
    pub fn deliver(&self, event: Option<Event>) {
        let mut state = self.state();
        state.has_ended = event.is_none();
        let removals = || state.ids.keys().map(|id| Event::new(*id, EventKind::DeviceRemoval, 0)).collect();
        for event in event.map_or_else(removals, |event| vec![event]) {
            if let Some(&Subject { uid: 1.., owner, .. }) = state.ids.get(&counted_on(&event)) {
                state.push(owner, event);
            }
        }
    }

    pub fn has_ended(&self) -> bool {
        self.state().has_ended
    }

    /// Also returns the program's descriptor, which has a byte to read while an event waits.
    pub fn open(self: &Arc<Self>, manager: Manager) -> Result<(Channel, OwnedFd)> {
        let ((pipe, theirs), mut state) = (EventPipe::new(1)?, self.state());
        let number = state.new_number();
        state.queues.insert(number, Queue { events: VecDeque::new(), pipe });
        Ok((Channel { all: self.clone(), manager, number }, theirs))
    }
}

/// One open file. Dropping it destroys its ids.
pub struct Channel {
    all: Arc<Channels>,
    manager: Manager,
    pub(super) number: u32,
}

impl Channel {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.all.state()
    }

    fn require_own(&self, id: u32) -> Result<()> {
        let owner = self.state().ids.get(&id).ok_or(Errno::ENOENT)?.owner;
        if owner == self.number { Ok(()) } else { Err(Errno::EINVAL.into()) }
    }

    pub(super) fn call(&self, id: u32, call: Call) -> Result<Answer> {
        if !matches!(call, Call::CreateId { .. }) {
            self.require_own(id)?;
        }
        Ok((self.manager)(id, call).map_err(Errno::from_raw)?)
    }

    /// Fails with EAGAIN if there is none, and leaves the event where it is if `give` fails.
    pub(super) fn next_event(&self, give: impl FnOnce(&rdma_ucm_event_resp) -> Result<()>) -> Result<()> {
        let State { ids, groups, queues, .. } = &mut *self.state();
        let queue = queues.get_mut(&self.number).ok_or(Errno::EBADF)?;
        let event = queue.events.front().ok_or(Errno::EAGAIN)?;
        let id = ids.get_mut(&counted_on(event)).ok_or(Errno::ENOENT)?;
        let group = group_of(event).and_then(|number| Some((number, groups.get_mut(&number)?)));
        let (uid, number) = group.as_ref().map_or((id.uid, event.id), |(number, group)| (group.uid, *number));
        let given = give(&event_out(event, uid, number));
        if given.is_ok() {
            id.reported += 1;
            group.into_iter().for_each(|(_, group)| group.reported += 1);
            queue.events.pop_front();
        }
        queue.pipe.set_readable(!queue.events.is_empty());
        given
    }

    /// Returns how many of its events were reported, as the next two do. The requests that it has not reported go too.
    pub(super) fn destroy(&self, id: u32) -> Result<u32> {
        self.require_own(id)?;
        // If the service has gone, so has the id.
        let _ = self.call(id, Call::DestroyId);
        let mut state = self.state();
        let unread = state.withdraw(self.number, |event| counted_on(event) == id);
        state.groups.retain(|_, group| group.owner != id);
        let reported = state.ids.remove(&id).ok_or(Errno::ENOENT)?.reported;
        drop(state);
        unread.iter().filter(|event| event.id != id).for_each(|request| drop(self.destroy(request.id)));
        Ok(reported)
    }

    pub(super) fn leave(&self, group: u32) -> Result<u32> {
        let id = self.state().groups.get(&group).ok_or(Errno::ENOENT)?.owner;
        self.require_own(id)?;
        let _ = self.call(id, Call::Leave { group });
        let mut state = self.state();
        state.withdraw(self.number, |event| group_of(event) == Some(group));
        Ok(state.groups.remove(&group).ok_or(Errno::ENOENT)?.reported)
    }

    /// Moves an id here from the channel that has this descriptor.
    pub(super) fn adopt(&self, id: u32, descriptor: i32) -> Result<u32> {
        let mut state = self.state();
        let &Subject { uid, owner, reported } = state.ids.get(&id).ok_or(Errno::ENOENT)?;
        state.queues.get(&owner).filter(|queue| queue.pipe.is_at(descriptor)).ok_or(Errno::EINVAL)?;
        state.ids.insert(id, Subject { uid, owner: self.number, reported });
        state
            .withdraw(owner, |event| counted_on(event) == id)
            .into_iter()
            .for_each(|event| state.push(self.number, event));
        Ok(reported)
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let own: Vec<u32> =
            self.state().ids.iter().filter(|(_, id)| id.owner == self.number).map(|(id, _)| *id).collect();
        own.into_iter().for_each(|id| drop(self.destroy(id)));
        self.state().queues.remove(&self.number);
    }
}
