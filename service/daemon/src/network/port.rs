//! One InfiniBand port's MADs: those of the connection manager, and those for the SA.

use std::os::fd::{AsFd, BorrowedFd};

use client::Client;
use mad::sa::SaClient;
use mad::{Address, AgentId, MadPort, Message, Packet, Patience, PortError, Registration, Time, class, method};

use crate::server::ServerHandle;

/// On whose behalf the SA is asked.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Asker {
    Cm(cm::SaUser),
    /// With the number of the interface.
    Ipoib(u64, ipoib::User),
}

/// In the order of their devices.
pub(super) type Ports = Vec<Port>;

pub(super) struct Port {
    pub shown: cm::Port,
    pub sa: SaClient<Asker>,
    /// MADs may have been read from the socket and not yet taken.
    pub has_more: bool,
    client: Client,
    cm_agent: AgentId,
    sa_agent: AgentId,
}

impl Port {
    pub fn open(server: &ServerHandle, host: &str, shown: cm::Port) -> anyhow::Result<Self> {
        let mut client = server.connect(host)?.open(Some(&shown.device), Some(shown.status.number))?;
        let cm_agent = client.register(&Registration::server(class::CONNECTION, &[method::SEND]))?;
        let sa_agent = client.register(&Registration::client(class::SUBNET_ADMIN))?;
        Ok(Self { sa: SaClient::new(shown.gid()), shown, has_more: true, client, cm_agent, sa_agent })
    }

    pub fn guid(&self) -> u64 {
        self.shown.status.guid
    }

    /// The connection manager repeats what is lost, so a full queue may lose it too.
    pub fn send(&mut self, to: &Address, packet: &Packet) {
        let _ = self.client.send(self.cm_agent, to, &packet.0, Patience::NO_RESPONSE);
    }

    /// Sends what waits.
    pub fn flush(&mut self) -> Result<(), PortError> {
        let status = &self.shown.status;
        let pkey_index = status.pkeys.iter().position(|key| key & 0x7fff == 0x7fff).unwrap_or(0) as u16;
        let manager = Address { sl: status.sm_sl, pkey_index, ..Address::qp1(status.sm_lid) };
        while let Some(request) = self.sa.next_request() {
            self.client.send(self.sa_agent, &manager, &request.0, SaClient::<Asker>::PATIENCE)?;
        }
        self.client.flush()
    }

    /// The next MAD for the connection manager. The SA's answers are taken on the way.
    pub fn receive(&mut self) -> Result<Option<Message>, PortError> {
        let mut message = Message::default();
        while self.client.receive(&mut message, Time::ZERO)? {
            if message.agent == self.cm_agent {
                return Ok(Some(message));
            }
            self.sa.receive(&message);
        }
        self.has_more = false;
        Ok(None)
    }
}

impl AsFd for Port {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.client.as_fd()
    }
}
