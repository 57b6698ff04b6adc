//! The polling thread of a process that owns cards.
//!
//! A port that is not polled does not answer its subnet manager. So this thread only moves MADs and serves clients;
//! loading, unloading and everything else that takes time happen on the caller's.

mod cards;

use std::io;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use client::Client;
use connectx::Card;
use hw::config::ConfigSpace;
use mad::{DeviceStatus, Time};

use self::cards::Cards;
#[cfg(target_os = "linux")]
use crate::contexts::SharedCard;
use crate::listener::{ListenError, Listener};
use crate::server::{DeferredRequest, Server, ServerEvent, ServerHandle};

/// Linux looks every five seconds (mlx4/catas.c `MLX4_CATAS_POLL_INTERVAL`); a subnet manager notices sooner than that.
const HEALTH_INTERVAL: Duration = Duration::from_secs(1);

type Job = Box<dyn FnOnce(&mut Server<Cards>) + Send>;

/// What the polling thread leaves to the thread that started it.
pub enum PollerEvent {
    /// A client waits for the reply.
    Deferred(DeferredRequest),
    /// The card is of no use until it is [removed](Poller::remove), unloaded and loaded again. One failure may be
    /// reported several times; `at` tells a stale report from one about the card as it is loaded now.
    CardFailed { name: String, cause: String, at: Time },
    /// The thread has ended, and dropped its cards.
    Ended(io::Error),
}

/// What the service tells its clients about itself.
#[derive(Clone, Copy, Default)]
pub struct Features {
    /// The host may have other cards, under the kernel's driver.
    pub kernel_too: bool,
    /// A deferred request to reload the config is handled.
    pub reload: bool,
    /// The cards are models in this process.
    pub is_modelled: bool,
    pub verbs_group: Option<nix::unistd::Gid>,
}

/// The handle of the polling thread. Dropping it ends the thread and unloads the cards that it still has.
pub struct Poller {
    jobs: Option<mpsc::Sender<Job>>,
    handle: ServerHandle,
    thread: Option<JoinHandle<()>>,
}

impl Poller {
    /// `notify` runs on the polling thread, and must not block.
    pub fn start(features: Features, notify: impl Fn(PollerEvent) + Send + 'static) -> io::Result<Self> {
        let mut server = Server::new(Cards::new(features))?;
        let handle = server.handle();
        let (jobs, inbox) = mpsc::channel();
        let thread = std::thread::Builder::new().name("poll".into()).spawn(move || {
            if let Err(error) = poll(&mut server, &inbox, &notify) {
                drop(server);
                notify(PollerEvent::Ended(error));
            }
        })?;
        Ok(Self { jobs: Some(jobs), handle, thread: Some(thread) })
    }

    /// Serves a card's InfiniBand ports. Clients of an earlier card with this name carry on with this one.
    pub fn add(&self, name: &str, mut card: Box<dyn Card>) -> io::Result<()> {
        let name = name.to_owned();
        self.run(move |server| {
            card.interrupt().map(|interrupt| server.watch(interrupt)).transpose()?;
            for port in port_numbers(&*card) {
                if let Some(wire) = card.take_wire(port) {
                    let key = server.backend().key_of(&name, port);
                    server.attach(key, wire);
                }
            }
            #[cfg(target_os = "linux")]
            server.backend().shared.insert(name.clone(), SharedCard::new(card.verbs_device()));
            server.backend().loaded.insert(name, card);
            Ok(())
        })?
    }

    /// Where other processes get their contexts on a card.
    #[cfg(target_os = "linux")]
    pub fn shared(&self, name: &str) -> io::Result<Option<std::sync::Arc<SharedCard>>> {
        let name = name.to_owned();
        self.run(move |server| server.backend().shared.get(&name).cloned())
    }

    /// Ends the contexts of other processes, and takes the card back, to be unloaded.
    pub fn remove(&self, name: &str) -> io::Result<Option<Box<dyn Card>>> {
        #[cfg(target_os = "linux")]
        self.shared(name)?.inspect(|card| card.evict());
        let name = name.to_owned();
        self.run(move |server| {
            #[cfg(target_os = "linux")]
            server.backend().shared.remove(&name);
            let card = server.backend().loaded.remove(&name)?;
            card.interrupt().inspect(|interrupt| server.unwatch(*interrupt));
            for port in port_numbers(&*card) {
                let key = server.backend().key_of(&name, port);
                server.detach(key);
            }
            Some(card)
        })
    }

    /// The cards that work, as they are now.
    pub fn devices(&self) -> io::Result<Vec<DeviceStatus>> {
        self.run(|server| server.backend().statuses())
    }

    /// Lets clients reach a modelled card's flash, as they reach a real one's through the system.
    pub fn show_model(&self, space: Box<dyn ConfigSpace + Send>) -> io::Result<()> {
        self.run(|server| server.backend().model = Some(space))
    }

    pub fn listen(&self, socket: Listener) -> io::Result<Result<(), ListenError>> {
        self.run(|server| server.listen(socket))
    }

    pub fn networks(&self) -> io::Result<crate::network::Networks> {
        self.run(|server| server.networks())
    }

    pub fn connect(&self) -> io::Result<Client> {
        self.handle.connect("")
    }

    /// Every wait on the polling thread has a deadline, so this one ends too.
    fn run<T: Send + 'static>(&self, job: impl FnOnce(&mut Server<Cards>) -> T + Send + 'static) -> io::Result<T> {
        let (done, result) = mpsc::channel();
        if let Some(jobs) = &self.jobs {
            // If the thread is gone, `done` is dropped, which the next step reports.
            let _ = jobs.send(Box::new(move |server| drop(done.send(job(server)))));
        }
        self.handle.wake();
        result.recv().map_err(|_| io::Error::other("the polling thread has ended"))
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.jobs = None;
        self.handle.wake();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn port_numbers(card: &dyn Card) -> Vec<u8> {
    card.facts().ports.iter().map(|port| port.number).collect()
}

fn poll(server: &mut Server<Cards>, jobs: &mpsc::Receiver<Job>, notify: &impl Fn(PollerEvent)) -> io::Result<()> {
    let mut next_check = Time::ZERO;
    loop {
        match jobs.try_recv() {
            Ok(job) => {
                job(server);
                continue;
            }
            Err(mpsc::TryRecvError::Disconnected) => return Ok(()),
            Err(mpsc::TryRecvError::Empty) => {}
        }
        let now = Time::now();
        if now >= next_check {
            next_check = now + HEALTH_INTERVAL;
            server
                .backend()
                .check()
                .into_iter()
                .for_each(|(name, cause)| notify(PollerEvent::CardFailed { name, cause, at: now }));
        }
        for event in server.turn(next_check - now)? {
            notify(match event {
                ServerEvent::Deferred(request) => PollerEvent::Deferred(request),
                ServerEvent::WireFailed(key, error) => {
                    PollerEvent::CardFailed { name: server.backend().name_of(key), cause: error.to_string(), at: now }
                }
            });
        }
    }
}
