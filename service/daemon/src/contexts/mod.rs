//! Verbs for other processes. Each context has a thread, so that its firmware commands delay nobody's MADs.

mod notices;
mod session;
mod shared_card;
mod trust;

use std::any::Any;
use std::fs::File;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nix::libc::{EIO, EMFILE};
use protocol::{Descriptors, Refusal};

pub use self::shared_card::SharedCard;
pub use self::trust::is_trusted;

/// A card, and whatever keeps it loaded.
pub struct Lease {
    pub card: Arc<SharedCard>,
    pub keeper: Box<dyn Any + Send>,
}

/// Gives a context its card. It runs on the context's thread, and may take time.
pub type CardSource = Box<dyn FnOnce() -> ::control::Result<Lease> + Send>;

/// Counts a server's contexts.
#[derive(Default)]
pub struct Contexts(Arc<()>);

impl Contexts {
    /// Starts a context, and returns the client's ends of its sockets. It does not block.
    pub fn start(&self, source: CardSource, memory: Option<File>, most: usize) -> Result<Descriptors, Refusal> {
        if Arc::strong_count(&self.0) > most {
            return Err(Refusal::new(EMFILE, format!("the service has {most} verbs contexts; close some")));
        }
        let counted = self.0.clone();
        let start = || {
            let ((calls, their_calls), (notices, their_notices)) = (UnixStream::pair()?, UnixStream::pair()?);
            std::thread::Builder::new().name("context".into()).spawn(move || {
                let lease = session::run(source, memory, calls, notices);
                drop((counted, lease));
            })?;
            Ok([their_calls.into(), their_notices.into()].into_iter().collect())
        };
        start().map_err(|error: std::io::Error| {
            Refusal::new(error.raw_os_error().unwrap_or(EIO), format!("the service cannot start a context: {error}"))
        })
    }
}
