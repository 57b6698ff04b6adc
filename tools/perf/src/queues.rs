//! What both ends have: a queue pair, its completions, and the data of each message.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use verbs::{Buffer, Completion, CompletionQueue, ProtectionDomain, QueuePair, QueuePairOptions, Status, Transport};

use crate::out_of_band::TIMEOUT;
use crate::plan::Plan;
use crate::port::{Interrupt, TestPort};

/// Far above a card's round trip, so that sleeping never shows in its figures.
const SPIN: Duration = Duration::from_micros(200);

pub struct Queues {
    pub domain: ProtectionDomain,
    pub pair: QueuePair,
    completions: CompletionQueue,
    interrupt: Interrupt,
}

impl Queues {
    pub fn new(port: &TestPort, plan: &Plan) -> anyhow::Result<Self> {
        let domain = port.device.protection_domain()?;
        let completions = port.device.completion_queue(2 * plan.depth)?;
        let mut options = QueuePairOptions::new(Transport::Reliable, port.number);
        (options.send_depth, options.receive_depth) = (plan.depth, plan.depth);
        Ok(Self {
            pair: domain.queue_pair(&options, &completions, &completions)?,
            domain,
            completions,
            interrupt: port.interrupt.clone(),
        })
    }

    /// One for each slot.
    pub fn buffers(&self, plan: &Plan) -> anyhow::Result<Vec<Buffer>> {
        let mut all = self.domain.buffer((plan.size * plan.depth as usize).max(1))?;
        Ok((0..plan.depth).map(|_| all.split_off(all.capacity() - plan.size)).collect())
    }

    /// A completion that has succeeded, if there is one.
    pub fn poll(&mut self) -> anyhow::Result<Option<Completion>> {
        self.interrupt.check()?;
        let completion = self.completions.poll()?;
        if let Some(Completion { status, tag, .. }) = completion {
            ensure!(status == Status::Success, "message {tag} failed: {status}");
        }
        Ok(completion)
    }

    pub fn wait(&mut self) -> anyhow::Result<Completion> {
        let start = Instant::now();
        let mut is_armed = false;
        loop {
            if let Some(completion) = self.poll()? {
                return Ok(completion);
            }
            match start.elapsed() {
                waited if waited < SPIN => continue,
                waited if waited > TIMEOUT => {
                    bail!("nothing completed in {} s", TIMEOUT.as_secs())
                }
                _ if is_armed => _ = poll(&mut [PollFd::new(self.completions.as_fd(), PollFlags::POLLIN)], 1000u16),
                _ => self.completions.arm()?,
            }
            is_armed = !is_armed;
        }
    }
}

/// The seeded random bytes of a message.
pub fn fill(message: u64, bytes: &mut [u8]) {
    fastrand::Rng::with_seed(message).fill(bytes);
}

/// How many bytes are not the message's.
pub fn mismatches(message: u64, bytes: &[u8]) -> u64 {
    let mut expected = vec![0; bytes.len()];
    fill(message, &mut expected);
    if expected == bytes {
        0
    } else {
        expected.iter().zip(bytes).filter(|(expected, found)| expected != found).count() as u64
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn wrong_bytes_and_wrong_messages_are_counted() {
        let mut bytes = [0; 1000];
        super::fill(7, &mut bytes);
        assert_eq!(super::mismatches(7, &bytes), 0);
        assert!(super::mismatches(8, &bytes) > 950);
        (bytes[0], bytes[999]) = (!bytes[0], !bytes[999]);
        assert_eq!(super::mismatches(7, &bytes), 2);
    }
}
