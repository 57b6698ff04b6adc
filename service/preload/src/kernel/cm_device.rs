//! `/dev/infiniband/rdma_cm`, on the service's connection manager.

use std::ffi::c_int;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use context::RemoteCm;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use protocol::{Reply, Request};
use uverbs::Result;
use uverbs::ucma::{self, Channels};

use super::descriptors::{Commands, OpenDevice, device_file, file_id, give_out};
use super::process::{Process, lock};
use super::program_memory::CheckedMemory;
use super::verbs_device::refused;
use crate::connection::with_connection;

/// What all the channels of a process share.
#[derive(Clone)]
pub struct Manager {
    channels: Arc<Channels>,
    call: ucma::Manager,
    memory: Arc<CheckedMemory>,
}

fn connect() -> Result<Manager> {
    let is_simulated = Process::current().devices().map_err(refused)?.address.is_some();
    let is_done = |reply: Reply| (reply == Reply::Done).then_some(());
    let opened = with_connection(|mut service| service.call_with(&Request::OpenCm, Default::default(), is_done));
    let channels = Arc::new(Channels::default());
    let sink = channels.clone();
    let remote = RemoteCm::new(opened.map_err(refused)?.1, is_simulated, move |event| sink.deliver(event))?;
    let memory = Arc::new(CheckedMemory(Mutex::new(device_file()?)));
    Ok(Manager { channels, call: Arc::new(move |id, call| remote.call(id, call)), memory })
}

pub fn open(flags: c_int) -> Result<c_int> {
    let mut known = lock(&Process::current().manager);
    let Manager { channels, call, memory } = match known.take().filter(|manager| !manager.channels.has_ended()) {
        Some(manager) => known.insert(manager),
        None => known.insert(connect()?),
    }
    .clone();
    drop(known);
    let (channel, file) = channels.open(call)?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::from_bits_retain(flags) & OFlag::O_NONBLOCK))?;
    let device = OpenDevice { id: file_id(file.as_fd())?, memory, commands: Commands::Cm(channel) };
    Ok(give_out(file.into(), device)?)
}
