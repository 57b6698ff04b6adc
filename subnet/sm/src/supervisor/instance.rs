//! One subnet's manager: its thread, its files, and what it hands on when it moves to another port.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread::JoinHandle;

use mad::{MadPort, PortError, Time};

use super::{LocalPort, Wake, spawn};
use crate::{Control, Outcome, Role, Setup};

pub(super) struct Instance {
    /// Where the manager runs, or last ran.
    pub port: LocalPort,
    /// The GUID that names its subfolder. `None` is the main folder.
    pub subfolder: Option<u64>,
    pub control: Control,
    pub has_had_link: bool,
    /// From when on its outcomes have named another manager's port, if they do.
    pub joined_since: Option<Time>,
    /// Ports that its outcome names and that were found on another subnet since.
    pub split_from: BTreeSet<u64>,
    thread: Option<JoinHandle<Result<Outcome, PortError>>>,
    /// The final outcome of a manager that has finished or was stopped.
    pub last_outcome: Option<Outcome>,
}

impl Instance {
    /// `predecessor` has had this subnet, or a part of it.
    pub fn start(
        port: &LocalPort,
        mut opened: Box<dyn MadPort>,
        mut setup: Setup,
        (subfolder, predecessor): (Option<u64>, Option<&Instance>),
        wake: &Wake,
    ) -> Result<Self, PortError> {
        for folder in [&mut setup.cache, &mut setup.dumps].into_iter().flatten() {
            folder.extend(subfolder.map(subfolder_name));
        }
        let control = predecessor.map(|instance| instance.control.successor()).unwrap_or_default();
        // `reassign_lids` applies only when the program starts. A predecessor's LIDs are in service.
        setup.policy.config.reassign_lids &= predecessor.is_none_or(|instance| !instance.has_had_link);
        let span = subfolder.map(|_| tracing::error_span!("sm", on = %port));
        let steering = control.clone();
        let thread = spawn("sm", Arc::clone(wake), move || {
            let _span = span.map(tracing::Span::entered);
            crate::run(&mut *opened, &setup, &steering)
        })?;
        Ok(Self {
            port: port.clone(),
            subfolder,
            control,
            has_had_link: port.has_link(),
            joined_since: None,
            split_from: BTreeSet::new(),
            thread: Some(thread),
            last_outcome: None,
        })
    }

    pub fn is_running(&self) -> bool {
        self.thread.is_some()
    }

    /// Whether its manager runs, on a port with link.
    pub fn is_serving(&self) -> bool {
        self.is_running() && self.port.has_link()
    }

    pub fn has_ended(&self) -> bool {
        self.thread.as_ref().is_some_and(JoinHandle::is_finished)
    }

    pub fn is_master(&self) -> bool {
        self.control.outcome_is(|outcome| outcome.role == Role::Master)
    }

    /// Whether its last sweep found this port.
    pub fn has_seen(&self, guid: u64) -> bool {
        self.control.outcome_is(|outcome| outcome.has_port(guid))
    }

    /// Ends its manager, and returns the failure if that had ended by itself.
    pub fn stop(&mut self) -> Option<PortError> {
        self.control.stop();
        let result = self.thread.take()?.join();
        self.control.note_end();
        let result = result.unwrap_or_else(|_| Err(PortError::Failed("the subnet manager crashed".into())));
        result.map(|outcome| self.last_outcome = Some(outcome)).err()
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.stop();
    }
}

pub(crate) fn subfolder_name(guid: u64) -> String {
    format!("{guid:#018x}")
}
