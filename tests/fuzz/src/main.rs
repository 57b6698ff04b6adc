//! The fuzz targets. Under libFuzzer, `QPZERO_FUZZ_TARGET` chooses one; tests/fuzz/run sees to that.
//!
//! In an ordinary build, `fuzz TARGET FILE...` replays inputs, and `fuzz TARGET` the target's seeds.
//! Without a target, both list them all.
#![cfg_attr(fuzzing, no_main)]

mod input;
mod lab;
mod liar;
mod tamper;
mod targets;

// The preload library replaces `open`, so it cannot be linked. These are its other parts.
#[allow(unsafe_code, dead_code, clippy::missing_safety_doc)]
#[path = "../../../service/preload/src"]
mod preload {
    pub mod connection;
    pub mod devices;
    pub mod os;
    pub mod ports;
    pub mod user_mad;
}
use targets::{ALL, Target};

fn target_named(name: Option<String>) -> &'static Target {
    ALL.iter().find(|target| Some(target.name) == name.as_deref()).unwrap_or_else(|| {
        ALL.iter().for_each(|target| println!("{}", target.name));
        std::process::exit(name.is_some().into())
    })
}

#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    let target = target_named(std::env::args().nth(1));
    if std::env::args().len() == 2 {
        for (number, seed) in (target.seeds)().iter().enumerate() {
            assert!((target.run)(seed), "seed {number} of {} is not accepted", target.name);
        }
    }
    for file in std::env::args_os().skip(2) {
        (target.run)(&std::fs::read(file)?);
    }
    Ok(())
}

#[cfg(fuzzing)]
static TARGET: std::sync::LazyLock<&Target> =
    std::sync::LazyLock::new(|| target_named(std::env::var("QPZERO_FUZZ_TARGET").ok()));

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(
    init: {
        let seeds = TARGET.seeds;
        if let Some(corpus) = std::env::var_os("QPZERO_FUZZ_CORPUS").map(std::path::PathBuf::from) {
            for (number, seed) in seeds().iter().enumerate() {
                std::fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus is writable");
            }
        }
    },
    |input: &[u8]| {
        (TARGET.run)(input);
    }
);
