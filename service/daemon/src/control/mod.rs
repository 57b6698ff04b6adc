//! The manager's side of the control socket. Each client has a thread, so none can hold up the manager or another.

mod commands;
mod reload;
mod status;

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
use client::control::ControlPaths;
use client::control::lines::{self, LONGEST_REQUEST, SEND_TIMEOUT};
use nix::poll::{PollFd, PollFlags, poll};
use protocol::control::Reply;
use sm::supervisor::Roster;

pub use self::commands::result_of_forecast;
pub use self::reload::{ReloadRequest, Reloaded, Reloader};
use crate::listener::{ListenError, Listener};

const MOST_CLIENTS: usize = 64;
/// How often to look whether the socket's name is free, or still ours.
const RECHECK_MS: u16 = 1000;
/// How long a manager that stops waits for its last replies to be written.
const LINGER: Duration = Duration::from_millis(500);
/// For a connection that cannot be accepted, as without free descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// What the commands act on.
#[derive(Clone)]
pub struct Managers {
    pub roster: Roster,
    pub reloader: Reloader,
}

/// Serves until it is dropped.
pub struct ControlServer {
    /// Closing it ends the thread.
    stop: Option<io::PipeWriter>,
    thread: Option<JoinHandle<()>>,
}

impl ControlServer {
    /// Fails only if the path in `QPZERO_CONTROL` is unusable. A default path's failure is logged, and the manager runs on.
    pub fn start(socket: Option<&Path>, managers: Managers) -> anyhow::Result<Self> {
        let mut control = ControlSocket { paths: ControlPaths::new(socket), socket: None, failure: None };
        match (control.open(), &control.paths.named) {
            (Err(OpenError::Failed(cause)), Some(_)) => return Err(anyhow!("{}", OpenError::Failed(cause))),
            (opened, _) => control.note(opened),
        }
        let (stopped, stop) = io::pipe()?;
        let log = tracing::dispatcher::get_default(Clone::clone);
        let serve = move || tracing::dispatcher::with_default(&log, || serve(control, &stopped, &managers));
        Ok(Self { stop: Some(stop), thread: Some(thread::Builder::new().name("control".into()).spawn(serve)?) })
    }
}

impl Drop for ControlServer {
    fn drop(&mut self) {
        self.stop = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum OpenError {
    #[error(
        "another manager has the control socket {}, so `qpzero ctl` reaches that one; this one runs on, \
         and QPZERO_CONTROL would give it its own",
        .0.display()
    )]
    Taken(PathBuf),
    #[error("cannot create the control socket {0}; set QPZERO_CONTROL to a short path in a writable folder")]
    Failed(String),
}

/// Our claim on the control socket, which another manager may hold for now.
struct ControlSocket {
    paths: ControlPaths,
    socket: Option<Listener>,
    /// The last failure, so that it is logged only once.
    failure: Option<OpenError>,
}

impl ControlSocket {
    fn open(&self) -> Result<Listener, OpenError> {
        if let Some(named) = &self.paths.named {
            return listen(named);
        }
        let default = &self.paths.defaults[0];
        // If this fails, binding reports why.
        let _ = default.parent().map(std::fs::create_dir_all);
        match listen(default) {
            Err(failed @ OpenError::Failed(_)) => {
                self.paths.fallback(default).map_err(|_| failed).and_then(|it| listen(&it))
            }
            opened => opened,
        }
    }

    fn note(&mut self, opened: Result<Listener, OpenError>) {
        match &opened {
            Ok(socket) if self.failure.is_some() => {
                tracing::info!("this manager has the control socket {} now", socket.path().display());
            }
            Ok(socket) => tracing::debug!("the control socket is {}", socket.path().display()),
            Err(error) if self.failure.as_ref() != Some(error) => tracing::warn!("{error}"),
            Err(_) => {}
        }
        (self.socket, self.failure) = opened.map_or_else(|error| (None, Some(error)), |it| (Some(it), None));
    }
}

fn listen(path: &Path) -> Result<Listener, OpenError> {
    let published = Listener::bind(path, &[]).and_then(|socket| socket.publish().map(|()| socket));
    published.map_err(|error| match error {
        ListenError::Served(path) => OpenError::Taken(path),
        ListenError::Create { path, cause } => OpenError::Failed(format!("{}: {cause}", path.display())),
        _ => OpenError::Failed(format!("{}: it exists and is not a socket", path.display())),
    })
}

struct ClientThread {
    stream: Arc<UnixStream>,
    has_asked: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

fn serve(mut control: ControlSocket, stopped: &io::PipeReader, managers: &Managers) {
    let mut clients = VecDeque::new();
    loop {
        let descriptors = [stopped.as_fd()].into_iter().chain(control.socket.as_ref().map(Listener::as_fd));
        let mut watched: Vec<_> = descriptors.map(|it| PollFd::new(it, PollFlags::POLLIN)).collect();
        if poll(&mut watched, RECHECK_MS).is_ok() && watched[0].any() == Some(true) {
            break;
        }
        clients.retain(|client: &ClientThread| !client.thread.is_finished());
        match control.socket.as_ref().filter(|socket| socket.is_published()).map(Listener::accept) {
            Some(Ok(stream)) => drop(admit(stream, &mut clients, managers)),
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
            Some(Err(_)) => thread::sleep(ACCEPT_RETRY),
            None => control.note(control.open()),
        }
    }
    drop(control);
    let end = Instant::now() + LINGER;
    while Instant::now() < end
        && clients.iter().any(|it| it.has_asked.load(Ordering::SeqCst) && !it.thread.is_finished())
    {
        thread::sleep(sm::supervisor::GLANCE);
    }
}

/// When there are too many clients, the oldest that has not sent its request is disconnected.
fn admit(stream: UnixStream, clients: &mut VecDeque<ClientThread>, managers: &Managers) -> io::Result<()> {
    stream.set_nonblocking(false)?;
    if clients.len() >= MOST_CLIENTS {
        let stalled = clients.iter().position(|client| !client.has_asked.load(Ordering::SeqCst));
        let Some(stalled) = stalled.and_then(|index| clients.remove(index)) else {
            return lines::send(&stream, &Reply::Refused(format!("{MOST_CLIENTS} commands wait already; try later")));
        };
        let _ = stalled.stream.shutdown(Shutdown::Both);
    }
    let (stream, has_asked) = (Arc::new(stream), Arc::new(AtomicBool::new(false)));
    let (theirs, asked, managers) = (Arc::clone(&stream), Arc::clone(&has_asked), managers.clone());
    let thread = thread::Builder::new().name("control client".into()).spawn(move || {
        let reply = match lines::receive(&theirs, LONGEST_REQUEST, SEND_TIMEOUT) {
            Ok(request) => {
                asked.store(true, Ordering::SeqCst);
                commands::carry_out(&request, &managers)
            }
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                Reply::Refused("the manager does not know that request; if qpzero was upgraded, restart it".into())
            }
            Err(error) => Reply::Refused(format!("no request arrived: {error}")),
        };
        // A client that has left needs no reply.
        let _ = lines::send(&theirs, &reply);
        let _ = theirs.shutdown(Shutdown::Both);
    })?;
    clients.push_back(ClientThread { stream, has_asked, thread });
    Ok(())
}
