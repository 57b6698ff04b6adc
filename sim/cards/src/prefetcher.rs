//! The thread that notices the doorbells of other processes.
//!
//! A store to shared memory wakes nobody, so it looks, and less often the longer nothing has happened. It never spins:
//! a thread that sleeps gets a core at once, even when polling programs have them all.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use hw::HostMemory;

use crate::Shared;
use crate::config::Shape;
use crate::shared::IS_PREFETCHER;

const SHORTEST_PAUSE: Duration = Duration::from_micros(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(5);
/// A doorbell waits for this part of the quiet time before it, at most.
const PAUSE_DIVISOR: u32 = 16;

/// `None` while the thread does not run.
static PAGES: Mutex<Option<Vec<Weak<DoorbellPage>>>> = Mutex::new(None);

fn pages() -> MutexGuard<'static, Option<Vec<Weak<DoorbellPage>>>> {
    PAGES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A UAR page that a client has mapped. It is watched until it is dropped.
pub(crate) struct DoorbellPage {
    card: Arc<Shared>,
    shape: &'static Shape,
    uar: u32,
    memory: HostMemory,
}

impl DoorbellPage {
    pub fn watch(card: Arc<Shared>, shape: &'static Shape, uar: u32, memory: HostMemory) -> io::Result<Arc<Self>> {
        card.watchers().fetch_add(1, SeqCst);
        let page = Arc::new(Self { card, shape, uar, memory });
        let mut pages = pages();
        if pages.is_none() {
            std::thread::Builder::new().name("prefetcher".into()).spawn(run)?;
        }
        pages.get_or_insert_default().push(Arc::downgrade(&page));
        Ok(page)
    }

    /// Returns whether there was work.
    fn serve(&self) -> bool {
        let Shape { send_words, arm_words, .. } = self.shape;
        let is_rung = send_words.iter().chain(*arm_words).any(|&word| self.memory.holds_word(word));
        let has_work = is_rung || self.card.is_pending();
        if has_work {
            self.card.with(|device| {
                // The words are cleared before the queues are read, so a doorbell that comes meanwhile is not lost.
                let take = |words: &[usize]| words.iter().filter(|&&word| self.memory.take_word(word)).count() > 0;
                if take(arm_words) && device.board().is_live() {
                    device.find_armings(self.uar);
                }
                if take(send_words) && device.board().is_live() {
                    device.find_sends(self.uar);
                }
            });
        }
        has_work
    }
}

/// Serves a card's doorbells now. On a real bus, a firmware command cannot overtake them.
pub(crate) fn catch_up(card: &Arc<Shared>) {
    if card.watchers().load(SeqCst) > 0 {
        let watched: Vec<_> = pages().iter().flatten().filter_map(Weak::upgrade).collect();
        watched.iter().filter(|page| Arc::ptr_eq(&page.card, card)).for_each(|page| _ = page.serve());
    }
}

impl Drop for DoorbellPage {
    fn drop(&mut self) {
        self.card.watchers().fetch_sub(1, SeqCst);
        self.card.catch_up();
    }
}

fn run() {
    IS_PREFETCHER.set(true);
    // By default a sleep may last 50 µs longer. If this is refused, doorbells are only slower.
    let _ = nix::sys::prctl::set_timerslack(1000);
    let (mut watched, mut last_work) = (Vec::new(), Instant::now());
    while list_pages(&mut watched) {
        if watched.drain(..).filter(|page| page.serve()).count() > 0 {
            last_work = Instant::now();
        } else {
            std::thread::sleep((last_work.elapsed() / PAUSE_DIVISOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
    }
}

/// Returns whether any are left.
fn list_pages(watched: &mut Vec<Arc<DoorbellPage>>) -> bool {
    let mut pages = pages();
    pages.get_or_insert_default().retain(|page| page.upgrade().map(|page| watched.push(page)).is_some());
    pages.take_if(|pages| pages.is_empty()).is_none()
}
