//! How many requests a fabric takes at once, learnt from what it drops.
//!
//! VL15 has no flow control: an agent, or a switch that relays directed routes, drops what it has no room for. Until
//! that happens the window is fully open and timeouts are the caller's. A drop shows how many requests were too many,
//! and the window closes to just below that. It then opens by probing, and while drops go on they are noticed after a
//! few round trips instead of a whole timeout.

use std::time::Duration;

use crate::Time;

/// After this many tries a request is probably for a node that will not answer.
const QUICK_TRIES: u16 = 3;
/// Linux counts a MAD's timeout in jiffies (core/mad.c `ib_post_send_mad`), commonly of 4 ms.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(5);
/// A limit grows once this many requests that filled it have been answered.
const ANSWERS_TO_GROW: u32 = 128;
/// Timeouts stay short for this many answers after a drop, and for as long as the window is not fully open.
const QUICK_ANSWERS: u32 = 4096;

/// How many requests were outstanding when one was sent, itself included.
#[derive(Clone, Copy, Debug)]
pub struct Outstanding {
    pub in_all: usize,
    pub at_node: usize,
}

impl Outstanding {
    /// For a straggler, which is outside the window.
    pub const NONE: Self = Self { in_all: 0, at_node: 0 };
}

/// What one loss took from the window.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cut {
    in_all: u8,
    at_node: u8,
}

#[derive(Clone, Copy, Debug)]
struct Limit {
    size: usize,
    least: usize,
    most: usize,
    /// The next growth. It doubles while nothing is lost.
    step: usize,
    answers: u32,
    changed_at: Time,
}

impl Limit {
    fn new(least: usize, most: usize) -> Self {
        Self { size: most, least: least.min(most), most, step: 1, answers: 0, changed_at: Time::ZERO }
    }

    /// Shrinks to one less than were outstanding, but by half at most: a single loss may be a bad cable's.
    fn cut(&mut self, now: Time, outstanding: usize) -> u8 {
        let fits = (outstanding - 1).max(self.size / 2).max(self.least);
        let cut = u8::try_from(self.size.saturating_sub(fits)).unwrap_or(u8::MAX);
        (self.size, self.step, self.answers, self.changed_at) = (self.size - usize::from(cut), 1, 0, now);
        cut
    }

    fn widen(&mut self, by: usize) {
        self.size = (self.size + by).min(self.most);
    }

    /// Grows if the limit has proved too low. It first waits for `pause`, in which a drop from its last growth shows.
    fn answered(&mut self, now: Time, outstanding: usize, pause: Duration) {
        if self.size < self.most && outstanding >= self.size {
            self.answers = self.answers.saturating_add(1);
            if self.answers >= ANSWERS_TO_GROW && now - self.changed_at >= pause {
                self.widen(self.step);
                (self.step, self.answers, self.changed_at) = ((self.step * 2).min(self.most), 0, now);
            }
        }
    }
}

/// The limits on requests outstanding, in all and to one node, and the timeouts that go with them.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    in_all: Limit,
    at_node: Limit,
    /// The longest recent round trip.
    slowest: Option<Duration>,
    /// How many more answers it takes until timeouts are the caller's again.
    quick_answers_left: u32,
}

impl Window {
    /// Loss never takes the limit for all nodes below `least`.
    pub fn new(least: usize, most: usize, most_at_node: usize) -> Self {
        let (in_all, at_node) = (Limit::new(least.max(1), most.max(1)), Limit::new(1, most_at_node.max(1)));
        Self { in_all, at_node, slowest: None, quick_answers_left: 0 }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.in_all.size
    }

    /// The size of the window when it is fully open.
    #[inline]
    pub fn most(&self) -> usize {
        self.in_all.most
    }

    #[inline]
    pub fn size_at_node(&self) -> usize {
        self.at_node.size
    }

    /// Changes the most that may be outstanding. What loss has taught is kept.
    pub fn set_most(&mut self, most: usize) {
        let (limit, most) = (&mut self.in_all, most.max(1));
        limit.size = if limit.size == limit.most && self.quick_answers_left == 0 { most } else { limit.size.min(most) };
        limit.most = most;
    }

    /// The timeout for a request that has had so many tries, or `None` once it is a straggler. A straggler is probably
    /// for a silent node, so it waits outside the window, where it holds up nobody.
    pub fn timeout(&self, tries: u16, whole: Duration) -> Option<Duration> {
        match tries {
            0 if self.quick_answers_left == 0 => Some(whole),
            ..QUICK_TRIES => Some(self.quick_timeout().min(whole)),
            _ => None,
        }
    }

    fn quick_timeout(&self) -> Duration {
        self.slowest.map_or(Duration::MAX, |slowest| slowest.saturating_mul(3).max(SHORTEST_TIMEOUT))
    }

    /// Notes an answer to a request that the port sent just once.
    pub fn answered(&mut self, now: Time, sent: Time, outstanding: Outstanding) {
        let faded = self.slowest.map_or(0, |slowest| slowest.as_nanos() as u64);
        self.slowest = Some(Duration::from_nanos(faded - faded / 256).max(now - sent));
        if self.in_all.size == self.in_all.most && self.at_node.size == self.at_node.most {
            self.quick_answers_left = self.quick_answers_left.saturating_sub(1);
        } else {
            let pause = self.quick_timeout().saturating_mul(2);
            self.in_all.answered(now, outstanding.in_all, pause);
            self.at_node.answered(now, outstanding.at_node, pause);
        }
    }

    /// Notes that a first try was lost. If it shared its node, the node's limit shrinks; else the whole window.
    pub fn lost(&mut self, now: Time, outstanding: Outstanding) -> Cut {
        match outstanding {
            Outstanding { at_node: 2.., .. } => Cut { in_all: 0, at_node: self.at_node.cut(now, outstanding.at_node) },
            Outstanding { in_all: 2.., .. } => Cut { in_all: self.in_all.cut(now, outstanding.in_all), at_node: 0 },
            _ => Cut::default(),
        }
    }

    /// Notes that the same request was answered when it was sent again, so it had really been dropped.
    pub fn confirm_drop(&mut self) {
        self.quick_answers_left = QUICK_ANSWERS;
    }

    /// Undoes a cut whose loss had another cause: the node is silent, or wanted another key.
    pub fn restore(&mut self, cut: Cut) {
        self.in_all.widen(cut.in_all.into());
        self.at_node.widen(cut.at_node.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: Duration = Duration::from_millis(200);

    fn among(in_all: usize) -> Outstanding {
        Outstanding { in_all, at_node: 1 }
    }

    #[test]
    fn a_burst_of_drops_closes_it_to_about_what_got_through() {
        let mut window = Window::new(4, 64, 4);
        let cuts: Vec<_> = (11..=64).map(|place| window.lost(Time::ZERO, among(place))).collect();
        // The first two can only halve it, and the third was the thirteenth outstanding.
        assert_eq!((window.size(), window.size_at_node()), (12, 4));
        cuts.into_iter().for_each(|cut| window.restore(cut));
        assert_eq!(window.size(), 64);
    }

    #[test]
    fn a_request_that_was_alone_says_nothing_about_room() {
        let mut window = Window::new(4, 64, 4);
        window.lost(Time::ZERO, among(1));
        assert_eq!(window.size(), 64);
    }

    #[test]
    fn it_opens_again_and_timeouts_become_whole() {
        let mut window = Window::new(4, 64, 4);
        (2..=64).for_each(|place| _ = window.lost(Time::ZERO, among(place)));
        window.confirm_drop();
        let mut now = Time::ZERO;
        let mut answer = |window: &mut Window, count| {
            for _ in 0..count {
                let sent = now;
                now = now + Duration::from_micros(100);
                window.answered(now, sent, among(window.size()));
            }
        };
        answer(&mut window, 1);
        assert_eq!((window.size(), window.timeout(0, WHOLE)), (4, Some(SHORTEST_TIMEOUT)));
        answer(&mut window, 6 * ANSWERS_TO_GROW);
        assert_eq!(window.size(), 64);
        answer(&mut window, QUICK_ANSWERS);
        assert_eq!(window.timeout(0, WHOLE), Some(WHOLE));
    }
}
