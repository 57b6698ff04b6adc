//! Answering Get(SMInfo), and obeying the commands of Set(SMInfo).

use mad::{Address, Layout, Packet, Patience, Time, method, status};

use super::async_smps::AsyncSmp;
use super::remote_sm::{ACKNOWLEDGE, DISABLE, DISCOVER, HANDOVER, STANDBY};
use super::shared_drains::{FIRST_PAGE, LAST_PAGE};
use super::sm_info::{ExtendedSmInfo, Extension};
use super::{Action, Manager};
use crate::outcome::Role;

impl Manager {
    /// The M_Key and the protection level that guard our SMInfo: the configured ones, or those that our port keeps.
    fn local_m_key(&self) -> (u64, u8) {
        let config = &self.policy.config;
        match self.local_port.filter(|_| config.keeps_m_keys()) {
            Some(info) => (info.m_key(), info.m_key_protect_bits()),
            None => (config.m_key, config.m_key_protection_level),
        }
    }

    /// Whether the subnet seems to have this M_Key, which a request carries, and we do not. As master we could then
    /// write nothing.
    fn lacks_m_key(&self, m_key: u64) -> bool {
        let is_hidden = self.local_port.is_none_or(|info| info.m_key() == 0 && info.m_key_protect_bits() != 0);
        is_hidden && m_key != 0 && !self.port_db.m_keys_to_try(&self.policy.config).contains(&m_key)
    }

    pub(super) fn serve_sm_info(&mut self, now: Time, from: Address, request: Packet) {
        // The port's agent passes SMInfo on unchecked, so its M_Key is ours to check.
        let (m_key, protection) = self.local_m_key();
        let wrong_key = m_key != 0 && request.m_key() != m_key;
        let is_set = request.method() == method::SET;
        if wrong_key && (is_set || protection > 1) {
            return;
        }
        let (theirs, mut ours) = (ExtendedSmInfo::read(&request), self.extended_sm_info());
        let cannot_take_over =
            self.lacks_m_key(request.m_key()) || self.polled_sm.as_ref().is_some_and(|it| it.is_keyless_stranger);
        if cannot_take_over {
            ours = ours.as_if(Role::Inactive);
        }
        if wrong_key && protection == 1 || is_set && !self.shares_our_key(theirs) {
            ours.info.set_sm_key(0);
        }
        let extension = Extension::of(&request);
        if let Some(master) = self.yielded_to.filter(|master| !master.is_qpzero) {
            ours = ours.below(master.info);
        }
        let is_refused = cannot_take_over && request.modifier() == HANDOVER;
        let obeyed =
            !is_set || !is_refused && self.obey(now, request.modifier(), theirs, &extension.unwrap_or_default());
        let status = if obeyed { 0 } else { status::INVALID_VALUE };
        // The response goes before any SMP that the command has caused.
        let response = if extension.is_some() { ours.extension() } else { Extension::from_bytes(&ours.plain().0) };
        let response = request.into_response(status).with_payload(&response);
        self.actions.push_front(Action::Smp(from, response, Patience::NO_RESPONSE));
    }

    fn obey(&mut self, now: Time, command: u32, sender: ExtendedSmInfo, extension: &Extension) -> bool {
        if !self.shares_our_key(sender) {
            return false;
        } else if command == ACKNOWLEDGE {
            // It can overtake the response to our HANDOVER.
            return matches!(self.role, Role::Standby | Role::Master);
        } else if !sender.is(Role::Master) {
            return false;
        }
        // An unconfigured manager takes a handover only when two such masters meet, or one is told to hand over.
        let accepts_handover =
            !self.policy.unconfigured || sender.unconfigured && (self.role == Role::Master || extension.is_ordered());
        let has_another_policy = || extension.policy_digest() != 0 && extension.policy_digest() != self.policy.digest();
        match (self.role, command) {
            (Role::Standby, FIRST_PAGE..=LAST_PAGE) if sender.is_qpzero => self.take_page_of_drains(command, extension),
            (Role::Standby, HANDOVER) if has_another_policy() => {
                tracing::warn!(
                    "the master is stopping, and its policy is not ours; ours takes over only once it is missed"
                );
                return false;
            }
            (_, HANDOVER) if !accepts_handover => {
                // OpenSM steps down all the same. A sweep finds it, and hands the subnet back.
                if self.role == Role::Master {
                    self.enter(Role::Master, now);
                }
                return false;
            }
            (Role::Standby | Role::Discovering, HANDOVER) => {
                tracing::info!("the manager {:#018x} hands over", sender.guid());
                let old_master = self.polled_sm.as_ref().map(|polled_sm| polled_sm.peer);
                if let Some(peer) = old_master.filter(|peer| peer.guid == sender.guid()) {
                    self.async_smps.push(AsyncSmp::Acknowledge(peer));
                }
                self.enter(Role::Master, now);
            }
            // The other master may have written to any switch, so we start over.
            (Role::Master, HANDOVER) => self.enter(Role::Master, now),
            (Role::Standby, DISABLE) => self.enter(Role::Inactive, now),
            // Discovery finds the master to stand by for.
            (Role::Standby | Role::Master, DISCOVER) | (Role::Inactive, STANDBY) => {
                self.enter(Role::Discovering, now);
            }
            _ => return false,
        }
        true
    }
}
