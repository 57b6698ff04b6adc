//! The requests that lead to verbs, and to the connection manager.

use std::os::fd::AsFd;

use nix::libc::{EACCES, ENODEV};
use protocol::{Descriptors, Refusal, Request};

use super::Server;
use super::backend::Backend;
use super::connection::Connection;
use super::requests::refused_with;
use crate::contexts::is_trusted;

impl<B: Backend> Server<B> {
    /// Returns the sockets of a new context, or else one to the connection manager.
    pub(super) fn open_verbs(
        &mut self,
        client: &Connection,
        request: &Request,
        mut memory: Descriptors,
    ) -> Result<Descriptors, Refusal> {
        let host = client.host.as_deref().unwrap_or_default();
        if !self.backend.is_modelled() && !is_trusted(client.socket.as_fd(), self.backend.verbs_group()) {
            let reason =
                "verbs on a card are for root, the service's user and the config's verbs_group; join that group";
            return Err(Refusal::new(EACCES, reason));
        }
        let most = self.socket.as_ref().map_or(usize::MAX, |(_, limit)| limit.contexts());
        let Request::OpenVerbs(device) = request else {
            return self.networks.admit(self.backend.simulated_host(host).map_err(refused_with(ENODEV))?, most);
        };
        let source = self.backend.verbs_card(host, device).map_err(refused_with(ENODEV))?;
        self.contexts.start(source, memory.pop().map(Into::into), most)
    }
}
