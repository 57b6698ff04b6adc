//! `/dev/infiniband/uverbsN`, on a context of the service's.

use std::ffi::c_int;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, Once};

use context::memory_map::{Mapping, mappings};
use context::{RemoteContext, Revocation, own_memory};
use control::{Context, Control, ErrorKind};
use hw::{PAGE_SIZE, SharedPage, UserPages};
use nix::errno::Errno;
use nix::unistd::{SysconfVar, sysconf};
use protocol::{Refusal, Reply, Request};
use uverbs::{Card, CommandFile, Error, Events, Result};

use super::descriptors::{Commands, OpenDevice, device_file, file_id, give_out};
use super::process::Process;
use super::program_memory::CheckedMemory;
use crate::connection::with_connection;

struct ServedCard {
    context: RemoteContext,
    /// The file that the provider maps.
    file: (u64, u64),
}

fn pages_of(mapping: Mapping) -> impl Iterator<Item = NonZeroUsize> {
    mapping.addresses.step_by(PAGE_SIZE).filter_map(|address| NonZeroUsize::new(address as usize))
}

impl Card for ServedCard {
    fn control(&self) -> &dyn Control {
        &self.context
    }

    fn map(&self, pages: &UserPages) -> control::Result<u64> {
        // SAFETY: the program has asked for the card to have them.
        unsafe { self.context.map(pages) }
    }

    fn unmap(&self, address: u64) -> control::Result<()> {
        self.context.unmap(address)
    }

    fn install_doorbells(&self, uar: u32) -> control::Result<()> {
        let failed =
            |error: std::io::Error| ErrorKind::Exhausted.because(format!("cannot map the card's doorbells: {error}"));
        self.context.lend_uar(uar, |page| {
            let doorbells = file_id(page.file.as_fd()).map_err(failed)?;
            let places: Vec<_> = mappings().filter(|mapping| mapping.file == self.file).flat_map(pages_of).collect();
            // SAFETY: a provider maps the device's file for its doorbells.
            places.iter().try_for_each(|&place| unsafe { page.map_at(place) }).map_err(|errno| failed(errno.into()))?;
            Ok(((), revocation(places, doorbells)))
        })
    }
}

/// The provider unmaps its doorbells before it closes the device, so each place is checked first.
fn revocation(places: Vec<NonZeroUsize>, doorbells: (u64, u64)) -> Revocation {
    Box::new(move || {
        let mapped: Vec<_> = mappings().filter(|mapping| mapping.file == doorbells).flat_map(pages_of).collect();
        for place in places.into_iter().filter(|place| mapped.contains(place)) {
            // SAFETY: the doorbells were there a moment ago.
            let _ = unsafe { SharedPage::blank(place) };
        }
    })
}

pub fn refused(refusal: Refusal) -> Error {
    Error { errno: Errno::from_raw(refusal.errno()), reason: refusal.reason.into() }
}

/// A program that polls a modelled card only takes time from the simulator that it waits for. Seven steps leave it a
/// sixth of a core that the two share (Linux kernel/sched/core.c `sched_prio_to_weight`).
fn give_way_to_the_simulator() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| _ = rustix::process::nice(7));
}

pub fn open(name: &str) -> Result<c_int> {
    // rustix would read the vDSO for this, which valgrind has unmapped.
    if sysconf(SysconfVar::PAGE_SIZE) != Ok(Some(PAGE_SIZE as _)) {
        return Err(Error {
            errno: Errno::EOPNOTSUPP,
            reason: "our driver shares cards only on hosts with pages of 4 KiB".into(),
        });
    }
    let list = Process::current().devices().map_err(refused)?;
    let status = &list.devices.iter().find(|device| device.status.name == name).ok_or(Errno::ENODEV)?.status;
    let (request, ours) = (Request::OpenVerbs(status.name.clone()), own_memory(list.are_modelled)?);
    let opened =
        with_connection(|mut service| service.call_with(&request, ours, |reply| (reply == Reply::Done).then_some(())));
    let ((), sockets) = opened.map_err(refused)?;
    if list.are_modelled {
        give_way_to_the_simulator();
    }
    let file = device_file()?;
    let (id, memory) = (file_id(file.as_fd())?, Arc::new(CheckedMemory(Mutex::new(file.try_clone()?))));
    let events = Events::new(memory.clone());
    let card = ServedCard { context: RemoteContext::new(sockets, events.clone())?, file: id };
    let pkeys = status.ports.iter().map(|port| port.pkeys.len()).max().unwrap_or(0);
    let commands = Commands::Verbs(CommandFile::new(Arc::new(card), events, pkeys as u16)?.into());
    Ok(give_out(file, OpenDevice { id, memory, commands })?)
}
