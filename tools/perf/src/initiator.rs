//! The end that posts the messages and holds the clock.

use std::time::{Duration, Instant};

use serde::Serialize;
use verbs::{Buffer, RemoteAddress, Work};

use crate::out_of_band::{EndAddress, OutOfBand, Round, TIMEOUT};
use crate::plan::{Operation, Plan};
use crate::port::TestPort;
use crate::queues::{Queues, fill, mismatches};

/// Round trips are sampled this often at most, and no longer than this.
const SAMPLES: u64 = 1000;
const SAMPLING: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Serialize)]
pub struct Latency {
    pub min: f64,
    pub median: f64,
    pub p99: f64,
}

pub struct Measured {
    pub elapsed: Duration,
    pub latency: Latency,
    pub mismatches: u64,
}

struct Initiator<'a> {
    queues: Queues,
    peer: OutOfBand,
    plan: &'a Plan,
    remote: RemoteAddress,
    /// With the message that each last held.
    idle: Vec<(Buffer, u64)>,
    mismatches: u64,
}

/// Times `iterations` messages to the target at the other end of `peer`.
pub fn measure(port: &TestPort, mut peer: OutOfBand, plan: &Plan, iterations: u64) -> anyhow::Result<Measured> {
    let mut queues = Queues::new(port, plan)?;
    let idle = queues.buffers(plan)?.into_iter().map(|buffer| (buffer, 0)).collect();
    let ours = EndAddress::new(port, queues.pair.endpoint()?, RemoteAddress::default());
    peer.send(&(plan, &ours))?;
    let theirs = peer.receive()?;
    peer.check_fabric(&ours, &theirs)?;
    let (endpoint, remote) = theirs.into_parts();
    queues.pair.connect(&endpoint)?;
    let mut initiator = Initiator { queues, peer, plan, remote, idle, mismatches: 0 };

    // With a check, a slot is used once in a round. Filling and comparing happen between rounds, off the clock.
    let per_round = if plan.check { plan.depth.into() } else { iterations };
    let mut elapsed = Duration::ZERO;
    for first in (0..iterations).step_by(per_round as usize) {
        let round = Round { first, count: per_round.min(iterations - first) };
        elapsed += initiator.round(round, usize::MAX, |_| {})?;
    }
    let (mut samples, start) = (Vec::new(), Instant::now());
    while (samples.len() as u64) < iterations.min(SAMPLES) && (samples.is_empty() || start.elapsed() < SAMPLING) {
        let round = Round { first: iterations + samples.len() as u64, count: plan.depth.into() };
        initiator.round(round, 1, |taken| samples.push(taken.as_secs_f64() * 1e6))?;
    }
    initiator.peer.send(&None::<Round>)?;
    samples.sort_by(f64::total_cmp);
    let at = |percent: usize| samples[(samples.len() - 1) * percent / 100];
    Ok(Measured {
        elapsed,
        latency: Latency { min: at(0), median: at(50), p99: at(99) },
        mismatches: initiator.mismatches,
    })
}

impl Initiator<'_> {
    /// Moves a round's messages, `window` at a time, and returns how long that took. `sample` gets the time from each
    /// doorbell to the next completion.
    fn round(&mut self, round: Round, window: usize, mut sample: impl FnMut(Duration)) -> anyhow::Result<Duration> {
        let Plan { operation, check, depth, .. } = *self.plan;
        if check && operation != Operation::Read {
            round.messages().zip(self.idle.iter_mut().rev()).for_each(|(message, (buffer, _))| fill(message, buffer));
        }
        self.peer.send(&Some(round))?;
        self.peer.receive::<()>()?;

        let (mut messages, mut done, mut in_flight) = (round.messages(), Vec::with_capacity(depth as usize), 0);
        let (start, mut last_keep_alive) = (Instant::now(), Instant::now());
        while !messages.is_empty() || in_flight > 0 {
            let count = self.idle.len().min(window - in_flight).min((messages.end - messages.start) as usize);
            let batch =
                self.idle.drain(self.idle.len() - count..).rev().zip(&mut messages).map(|((buffer, _), message)| {
                    let slot = self.remote.offset(self.plan.slot_of(message) as u64);
                    let work = match operation {
                        Operation::Write => Work::write(buffer, slot),
                        Operation::Read => Work::read(buffer, slot),
                        Operation::Send => Work::send(buffer),
                    };
                    work.tag(message)
                });
            let posted = Instant::now();
            self.queues.pair.sends().post_all(batch)?;
            in_flight += count;
            let mut next = Some(self.queues.wait()?);
            sample(posted.elapsed());
            while let Some(mut completion) = next {
                in_flight -= 1;
                let back = if check { &mut done } else { &mut self.idle };
                back.extend(completion.buffers.pop().map(|buffer| (buffer, completion.tag)));
                next = self.queues.poll()?;
            }
            if posted.duration_since(last_keep_alive) > TIMEOUT / 4 {
                last_keep_alive = posted;
                self.peer.keep_alive()?;
            }
        }
        let elapsed = start.elapsed();

        if operation == Operation::Read {
            self.mismatches += done.iter().map(|(buffer, message)| mismatches(*message, buffer)).sum::<u64>();
        }
        self.idle.append(&mut done);
        self.peer.send(&())?;
        self.mismatches = self.mismatches.saturating_add(self.peer.receive()?);
        Ok(elapsed)
    }
}
