//! The requests that lead to verbs.

use std::os::fd::AsFd;

use nix::libc::{EACCES, ENODEV};
use protocol::{Descriptors, Refusal};

use super::Server;
use super::backend::Backend;
use super::connection::Connection;
use crate::contexts::is_trusted;

impl<B: Backend> Server<B> {
    /// Returns the sockets of a new context.
    pub(super) fn open_verbs(
        &mut self,
        client: &Connection,
        device: &str,
        mut memory: Descriptors,
    ) -> Result<Descriptors, Refusal> {
        let host = client.host.as_deref().unwrap_or_default();
        if !self.backend.is_modelled() && !is_trusted(client.socket.as_fd(), self.backend.verbs_group()) {
            let reason = format!(
                "verbs on {device} are for root, the service's user and the config's verbs_group; join that group"
            );
            return Err(Refusal::new(EACCES, reason));
        }
        let source = self.backend.verbs_card(host, device).map_err(|error| Refusal::new(ENODEV, error.to_string()))?;
        let most = self.socket.as_ref().map_or(usize::MAX, |(_, limit)| limit.contexts());
        self.contexts.start(source, memory.pop().map(Into::into), most)
    }
}
