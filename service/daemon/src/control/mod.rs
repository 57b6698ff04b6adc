//! The manager's side of the control socket. Each client has a thread, so none can hold up the manager or another.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use daemon::service::{Socket, SocketError};
use nix::poll::{PollFd, PollFlags, poll};
use sm::supervisor::Roster;

use super::commands;
use super::messages::{self, LONGEST_REQUEST, Reply, SENDING};
use super::place::Places;

const MOST_CLIENTS: usize = 64;
/// How often to look whether the socket's name is free, or still ours.
const RECHECK_MS: u16 = 1000;
/// How long a manager that stops waits for its last replies to be written.
const FAREWELL: Duration = Duration::from_millis(500);
/// For a connection that cannot be accepted, as without free descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Serves until it is dropped.
pub struct Server {
    /// Closing it ends the thread.
    leash: Option<io::PipeWriter>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    /// Only a place that the user named can fail it: a subnet is not left down for want of a default.
    pub fn start(socket: Option<&Path>, roster: Roster) -> anyhow::Result<Self> {
        let mut door = Door { places: Places::new(socket), socket: None, complaint: None };
        match (door.open(), &door.places.named) {
            (Err(Obstacle::Failed(cause)), Some(_)) => return Err(anyhow!("{}", Obstacle::Failed(cause))),
            (opened, _) => door.note(opened),
        }
        let (dropped, leash) = io::pipe()?;
        let log = tracing::dispatcher::get_default(Clone::clone);
        let serve = move || tracing::dispatcher::with_default(&log, || serve(door, &dropped, &roster));
        Ok(Self { leash: Some(leash), thread: Some(thread::Builder::new().name("control".into()).spawn(serve)?) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.leash = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum Obstacle {
    #[error(
        "another manager has the control socket {}, so `qpzero ctl` reaches that one; this one runs on, \
         and QPZERO_CONTROL would give it its own",
        .0.display()
    )]
    Taken(PathBuf),
    #[error("cannot create the control socket {0}; set QPZERO_CONTROL to a short path in a writable folder")]
    Failed(String),
}

/// The socket, while we have it.
struct Door {
    places: Places,
    socket: Option<Socket>,
    /// What has been logged.
    complaint: Option<Obstacle>,
}

impl Door {
    fn open(&self) -> Result<Socket, Obstacle> {
        if let Some(named) = &self.places.named {
            return listen(named);
        }
        let usual = &self.places.usual[0];
        // Binding tells what is wrong with the folder.
        let _ = usual.parent().map(std::fs::create_dir_all);
        match listen(usual) {
            Err(failed @ Obstacle::Failed(_)) => {
                self.places.stand_in(usual).map_err(|_| failed).and_then(|it| listen(&it))
            }
            opened => opened,
        }
    }

    fn note(&mut self, opened: Result<Socket, Obstacle>) {
        match &opened {
            Ok(socket) if self.complaint.is_some() => {
                tracing::info!("this manager has the control socket {} now", socket.path().display());
            }
            Ok(socket) => tracing::debug!("the control socket is {}", socket.path().display()),
            Err(obstacle) if self.complaint.as_ref() != Some(obstacle) => tracing::warn!("{obstacle}"),
            Err(_) => {}
        }
        (self.socket, self.complaint) = opened.map_or_else(|obstacle| (None, Some(obstacle)), |it| (Some(it), None));
    }
}

fn listen(path: &Path) -> Result<Socket, Obstacle> {
    let published = Socket::bind(path, None).and_then(|socket| socket.publish().map(|()| socket));
    published.map_err(|error| match error {
        SocketError::Served(path) => Obstacle::Taken(path),
        SocketError::Create { path, cause } => Obstacle::Failed(format!("{}: {cause}", path.display())),
        _ => Obstacle::Failed(format!("{}: it exists and is not a socket", path.display())),
    })
}

struct Client {
    stream: Arc<UnixStream>,
    has_asked: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

fn serve(mut door: Door, dropped: &io::PipeReader, roster: &Roster) {
    let mut clients = VecDeque::new();
    loop {
        let descriptors = [dropped.as_fd()].into_iter().chain(door.socket.as_ref().map(Socket::as_fd));
        let mut watched: Vec<_> = descriptors.map(|it| PollFd::new(it, PollFlags::POLLIN)).collect();
        if poll(&mut watched, RECHECK_MS).is_ok() && watched[0].any() == Some(true) {
            break;
        }
        clients.retain(|client: &Client| !client.thread.is_finished());
        match door.socket.as_ref().filter(|socket| socket.is_published()).map(Socket::accept) {
            Some(Ok(stream)) => drop(admit(stream, &mut clients, roster)),
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
            Some(Err(_)) => thread::sleep(ACCEPT_RETRY),
            None => door.note(door.open()),
        }
    }
    drop(door);
    let end = Instant::now() + FAREWELL;
    while Instant::now() < end
        && clients.iter().any(|it| it.has_asked.load(Ordering::SeqCst) && !it.thread.is_finished())
    {
        thread::sleep(sm::supervisor::GLANCE);
    }
}

/// When there is no room, the oldest client that has yet to ask makes some.
fn admit(stream: UnixStream, clients: &mut VecDeque<Client>, roster: &Roster) -> io::Result<()> {
    stream.set_nonblocking(false)?;
    if clients.len() >= MOST_CLIENTS {
        let stalled = clients.iter().position(|client| !client.has_asked.load(Ordering::SeqCst));
        let Some(stalled) = stalled.and_then(|index| clients.remove(index)) else {
            return messages::send(
                &stream,
                &Reply::Refused(format!("{MOST_CLIENTS} commands wait already; try later")),
            );
        };
        let _ = stalled.stream.shutdown(Shutdown::Both);
    }
    let (stream, has_asked) = (Arc::new(stream), Arc::new(AtomicBool::new(false)));
    let (theirs, asked, roster) = (Arc::clone(&stream), Arc::clone(&has_asked), roster.clone());
    let thread = thread::Builder::new().name("control client".into()).spawn(move || {
        let reply = match messages::receive(&theirs, LONGEST_REQUEST, SENDING) {
            Ok(request) => {
                asked.store(true, Ordering::SeqCst);
                commands::carry_out(&request, &roster)
            }
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                Reply::Refused("the manager does not know that request; if qpzero was upgraded, restart it".into())
            }
            Err(error) => Reply::Refused(format!("no request arrived: {error}")),
        };
        // A client that has left needs no reply.
        let _ = messages::send(&theirs, &reply);
        let _ = theirs.shutdown(Shutdown::Both);
    })?;
    clients.push_back(Client { stream, has_asked, thread });
    Ok(())
}
