//! How `qpzero ctl reload` reaches the main thread, which owns the configuration.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use sm::Policy;

use super::MOST_CLIENTS;

/// What the files say now.
pub struct Reloaded {
    pub changes: Vec<String>,
    /// `None` if no manager is to run.
    pub policy: Option<Policy>,
}

pub struct ReloadRequest {
    /// The files are read and checked, and nothing is applied.
    pub is_dry_run: bool,
    reply: mpsc::Sender<Result<Reloaded, String>>,
}

impl ReloadRequest {
    pub fn answer(self, answer: Result<Reloaded, String>) {
        // A client that has left needs no reply.
        let _ = self.reply.send(answer);
    }
}

#[derive(Clone)]
pub struct Reloader {
    requests: SyncSender<ReloadRequest>,
    wake: Arc<dyn Fn() + Send + Sync>,
}

impl Reloader {
    /// `wake` tells the main thread to look for requests.
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> (Self, Receiver<ReloadRequest>) {
        let (requests, asked) = mpsc::sync_channel(MOST_CLIENTS);
        (Self { requests, wake: Arc::new(wake) }, asked)
    }

    /// The outer error is that the main thread has not answered.
    pub(super) fn ask(&self, is_dry_run: bool, longest: Duration) -> Result<Result<Reloaded, String>, String> {
        let (reply, answer) = mpsc::channel();
        self.requests
            .try_send(ReloadRequest { is_dry_run, reply })
            .map_err(|_| "the manager is too busy to reload; try later")?;
        (self.wake)();
        answer.recv_timeout(longest).map_err(|_| "the manager has not read its files yet; see its log".into())
    }
}
