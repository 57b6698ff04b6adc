//! The whole stack on fabrics that misbehave, in simulated time.
//!
//! `QPZERO_STORM_SEEDS=FIRST..END` chooses the storms. A single number runs that one, and shows its log.

#![cfg(test)]

mod drills;
mod faults;
mod files;
mod host;
mod judge;
mod log;
mod operations;
mod referee;
mod regressions;
mod site;
mod window;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;

use site::{Design, Site};

const USUAL_SEEDS: Range<u64> = 0..200;

/// How often each kind of fault took effect.
type Tally = BTreeMap<&'static str, u64>;

/// Builds a site, drills it, lets a storm loose on it, and judges what is left.
fn storm(seed: u64, logged: bool) -> Result<Tally, String> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut site = Site::new(Design::random(&mut random), seed, logged);
    let before = site.settle(None).map_err(|cause| format!("before the storm: {cause}"))?;
    drills::run(&mut site, &before, &mut random)?;
    faults::inject(&mut site, &mut random);
    site.settle(Some(&before))?;
    Ok(site.tally())
}

fn chosen_seeds() -> Range<u64> {
    let Ok(text) = std::env::var("QPZERO_STORM_SEEDS") else { return USUAL_SEEDS };
    let number = |text: &str| text.trim().parse::<u64>().expect("QPZERO_STORM_SEEDS is a number or FIRST..END");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end))
}

#[test]
fn the_fabric_recovers_from_every_storm() {
    let seeds = chosen_seeds();
    let count = seeds.clone().count();
    assert_ne!(count, 0, "QPZERO_STORM_SEEDS names no seed");
    let (seeds, results) = (Mutex::new(seeds), Mutex::new(BTreeMap::new()));
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                let next = || seeds.lock().unwrap().next();
                while let Some(seed) = next() {
                    let result = catch_unwind(|| storm(seed, count == 1)).unwrap_or_else(|_| Err("it panicked".into()));
                    results.lock().unwrap().insert(seed, result);
                }
            });
        }
    });
    let (mut total, mut failures) = (Tally::new(), Vec::new());
    for (seed, result) in results.into_inner().unwrap() {
        match result {
            Ok(tally) => tally.into_iter().for_each(|(kind, count)| *total.entry(kind).or_default() += count),
            Err(cause) => failures.push(format!("seed {seed}: {cause}")),
        }
    }
    println!("{} of {count} storms passed, with", count - failures.len());
    total.iter().for_each(|(kind, count)| println!("{count:>12} {kind}"));
    assert!(failures.is_empty(), "QPZERO_STORM_SEEDS=SEED shows the log of one of these:\n{}", failures.join("\n"));
    assert!(count < 100 || total.values().all(|&count| count != 0), "a kind of fault never took effect");
}

#[test]
fn a_seed_repeats_exactly() {
    for seed in 0..5 {
        assert_eq!(storm(seed, false), storm(seed, false));
    }
}
