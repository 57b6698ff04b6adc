//! The ports under test. Those that are not being tested must still answer: a subnet manager asks them, and so does the
//! other port if the cable joins the two.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use connectx::Card;
use mad::{MadPort, Mux, Wire};

const POLL: Duration = Duration::from_millis(1);

pub type TestedPort = Mux<Box<dyn Wire>>;

/// A card's InfiniBand ports.
pub struct Ports(Vec<TestedPort>);

impl Ports {
    pub fn of(card: &mut dyn Card) -> Self {
        let numbers: Vec<_> = card.facts().ports.iter().map(|port| port.number).collect();
        Self(numbers.into_iter().filter_map(|number| card.take_wire(number)).map(Mux::new).collect())
    }

    /// Lends each port in turn, while the others answer.
    pub fn each(&mut self, mut test: impl FnMut(&mut TestedPort)) {
        for index in 0..self.0.len() {
            let mut port = self.0.remove(index);
            self.answering(|| test(&mut port));
            self.0.insert(index, port);
        }
    }

    /// Polls every port while `work` runs. That also hands completion events to verbs.
    pub fn answering<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let (working, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            let _working = working;
            scope.spawn(move || {
                while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                    // A port that has failed fails its own checks.
                    self.0.iter_mut().for_each(|port| _ = port.poll(port.now()));
                }
            });
            work()
        })
    }
}
