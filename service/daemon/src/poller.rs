//! The polling thread of a process that owns cards.
//!
//! A port that is not polled does not answer its subnet manager. So this thread only moves MADs and serves clients;
//! loading, unloading and everything else that takes time happen on the caller's.

mod cards;

use std::io;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use connectx::Card;
use mad::{DeviceStatus, Time};

use self::cards::Cards;
use crate::service::{Event, Handle, Service, Socket, SocketError, Ticket};
use client::Client;
use hw::config::ConfigSpace;

/// Linux looks every five seconds (mlx4/catas.c `MLX4_CATAS_POLL_INTERVAL`); a subnet manager notices sooner than that.
const HEALTH_INTERVAL: Duration = Duration::from_secs(1);

type Job = Box<dyn FnOnce(&mut Service<Cards>) + Send>;

/// What the polling thread needs its owner for.
pub enum News {
    /// A client waits for [`Poller::reloaded`].
    Reload(Ticket),
    /// The card is of no use until it is [removed](Poller::remove), unloaded and loaded again. It may be said
    /// several times, so `at` tells whether it is about the card's latest load.
    CardFailed { name: String, cause: String, at: Time },
    /// The thread has ended, and dropped its cards.
    Ended(io::Error),
}

/// What the service tells its clients about itself.
#[derive(Clone, Copy, Default)]
pub struct Offers {
    /// The host may have other cards, under the kernel's driver.
    pub kernel_too: bool,
    /// [`News::Reload`] is handled.
    pub reload: bool,
}

/// The handle of the polling thread. Dropping it ends the thread and unloads the cards that it still has.
pub struct Poller {
    jobs: Option<mpsc::Sender<Job>>,
    handle: Handle,
    thread: Option<JoinHandle<()>>,
}

impl Poller {
    /// `tell` runs on the polling thread, and must not block.
    pub fn start(offers: Offers, tell: impl Fn(News) + Send + 'static) -> io::Result<Self> {
        let mut service = Service::new(Cards::new(offers))?;
        let handle = service.handle();
        let (jobs, inbox) = mpsc::channel();
        let thread = std::thread::Builder::new().name("poll".into()).spawn(move || {
            if let Err(error) = poll(&mut service, &inbox, &tell) {
                drop(service);
                tell(News::Ended(error));
            }
        })?;
        Ok(Self { jobs: Some(jobs), handle, thread: Some(thread) })
    }

    /// Serves a card's InfiniBand ports. Clients of an earlier card with this name carry on with this one.
    pub fn add(&self, name: &str, mut card: Box<dyn Card>) -> io::Result<()> {
        let name = name.to_owned();
        self.run(move |service| {
            card.interrupt().map(|interrupt| service.watch(interrupt)).transpose()?;
            for port in port_numbers(&*card) {
                if let Some(wire) = card.take_wire(port) {
                    let key = service.backend().key_of(&name, port);
                    service.attach(key, wire);
                }
            }
            service.backend().loaded.insert(name, card);
            Ok(())
        })?
    }

    /// Takes a card back, to be unloaded.
    pub fn remove(&self, name: &str) -> io::Result<Option<Box<dyn Card>>> {
        let name = name.to_owned();
        self.run(move |service| {
            let card = service.backend().loaded.remove(&name)?;
            card.interrupt().inspect(|interrupt| service.unwatch(*interrupt));
            for port in port_numbers(&*card) {
                let key = service.backend().key_of(&name, port);
                service.detach(key);
            }
            Some(card)
        })
    }

    /// The cards that work, as they are now.
    pub fn devices(&self) -> io::Result<Vec<DeviceStatus>> {
        self.run(|service| service.backend().statuses())
    }

    /// Lets clients reach a modelled card's flash, as they reach a real one's through the system.
    pub fn show_model(&self, space: Box<dyn ConfigSpace + Send>) -> io::Result<()> {
        self.run(|service| service.backend().model = Some(space))
    }

    pub fn listen(&self, socket: Socket) -> io::Result<Result<(), SocketError>> {
        self.run(|service| service.listen(socket))
    }

    pub fn connect(&self) -> io::Result<Client> {
        self.handle.connect("")
    }

    pub fn reloaded(&self, ticket: Ticket, result: Result<(), String>) -> io::Result<()> {
        self.run(|service| service.reloaded(ticket, result))
    }

    /// Every wait on the polling thread has a deadline, so this one ends too.
    fn run<T: Send + 'static>(&self, job: impl FnOnce(&mut Service<Cards>) -> T + Send + 'static) -> io::Result<T> {
        let (done, result) = mpsc::channel();
        if let Some(jobs) = &self.jobs {
            // If the thread is gone, `done` is dropped, which the next step reports.
            let _ = jobs.send(Box::new(move |service| drop(done.send(job(service)))));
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

fn poll(service: &mut Service<Cards>, jobs: &mpsc::Receiver<Job>, tell: &impl Fn(News)) -> io::Result<()> {
    let mut next_check = Time::ZERO;
    loop {
        match jobs.try_recv() {
            Ok(job) => {
                job(service);
                continue;
            }
            Err(mpsc::TryRecvError::Disconnected) => return Ok(()),
            Err(mpsc::TryRecvError::Empty) => {}
        }
        let now = Time::now();
        if now >= next_check {
            next_check = now + HEALTH_INTERVAL;
            service
                .backend()
                .check()
                .into_iter()
                .for_each(|(name, cause)| tell(News::CardFailed { name, cause, at: now }));
        }
        for event in service.turn(next_check - now)? {
            tell(match event {
                Event::Reload(ticket) => News::Reload(ticket),
                Event::WireFailed(key, error) => {
                    News::CardFailed { name: service.backend().name_of(key), cause: error.to_string(), at: now }
                }
            });
        }
    }
}
