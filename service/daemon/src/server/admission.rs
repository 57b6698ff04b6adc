//! How many clients the service takes. Each costs a descriptor. Without a free one, a client could not even be accepted
//! and refused, and would wait for ever.

use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};

const MOST_CLIENTS: rlim_t = 4096;
/// For the process's cards, subnet managers and files, and for telling a further client that it is refused.
const KEPT_BACK: rlim_t = 256;
/// A verbs context takes four: two sockets, and VFIO's device or the client's memory and doorbells.
const FOR_CONTEXTS: rlim_t = 4 * 1024;

/// Clients may pass descriptors, and must not use up those that are kept back. So many may wait in the buffers of all
/// connections, as with an unfinished frame or an unread reply.
pub(super) const MOST_BUFFERED_DESCRIPTORS: usize = 64;
/// So many more may be with deferred requests.
pub(super) const MOST_DEFERRED_DESCRIPTORS: usize = 64;

pub(super) struct ClientLimit {
    clients: rlim_t,
    descriptors: rlim_t,
}

impl ClientLimit {
    /// Raises the soft limit on open files, which is 1,024 on most systems, as far as is needed and allowed.
    pub fn new() -> Self {
        let needed = MOST_CLIENTS + KEPT_BACK + FOR_CONTEXTS;
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(needed, |(soft, hard)| {
            let wanted = needed.min(hard).max(soft);
            setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).map_or(soft, |()| wanted)
        });
        Self { clients: MOST_CLIENTS.min(descriptors - KEPT_BACK.min(descriptors / 2)), descriptors }
    }

    /// How many verbs contexts there may be. Under a low limit they share the clients' descriptors.
    #[cfg(target_os = "linux")]
    pub fn contexts(&self) -> usize {
        ((self.descriptors - self.clients).saturating_sub(KEPT_BACK).clamp(self.clients / 8, FOR_CONTEXTS) / 4) as usize
    }

    /// The reason to refuse another client, if there is no room for it.
    pub fn refusal(&self, present: usize) -> Option<String> {
        let Self { clients, descriptors } = self;
        (present as rlim_t >= *clients).then(|| match *clients {
            MOST_CLIENTS => format!("the service already has {clients} clients; close some"),
            _ => format!(
                "the service already has {clients} clients, and may open only {descriptors} files; \
                 close some, or raise its hard limit with `ulimit -Hn` or LimitNOFILE="
            ),
        })
    }
}
