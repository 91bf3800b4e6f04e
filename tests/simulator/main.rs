//! Runs capture's and apply's real decisions over a simulated source, queue and target, with faults, from a seed.
//!
//! ```text
//! cargo test --test simulator                             # the fixed seeds
//! QREP_SIM_SECONDS=3600 cargo test --test simulator seeds # fresh seeds for an hour
//! QREP_SIM_SEED=7 cargo test --test simulator seeds       # one seed, with its trace if it fails
//! ```

mod apply;
mod capture;
mod catalog;
mod log_reader;
mod oracle;
mod queue;
mod settings;
mod simulation;
mod source;
mod table_reader;
mod tables;
mod target;
mod tasks;
mod trace;
mod workload;
mod writer;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use trace::{Path, Summary};

const FIXED_SEEDS: u64 = 120;
const REPEATED_SEEDS: u64 = 10;

fn setting(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

fn run(seed: u64, prints: bool) -> Summary {
    std::panic::catch_unwind(|| trace::of(prints, || simulation::run(seed))).unwrap_or_else(|_| {
        panic!("seed {seed} failed. To repeat it: QREP_SIM_SEED={seed} cargo test --test simulator seeds")
    })
}

#[test]
fn seeds_keep_the_promises() {
    if let Some(seed) = setting("QREP_SIM_SEED") {
        run(seed, true);
    } else if let Some(seconds) = setting("QREP_SIM_SECONDS") {
        let (first, end) = (u64::from(fastrand::u32(..)), Instant::now() + Duration::from_secs(seconds));
        let count = (first..).take_while(|_| Instant::now() < end).inspect(|&seed| _ = run(seed, false)).count();
        println!("{count} seeds passed, from {first}");
    } else {
        let reached: BTreeSet<Path> = (0..FIXED_SEEDS).flat_map(|seed| run(seed, false).paths).collect();
        let missed: Vec<_> = Path::ALL.iter().filter(|path| !reached.contains(path)).collect();
        assert!(missed.is_empty(), "no fixed seed reaches {missed:?}");
    }
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for seed in 0..REPEATED_SEEDS {
        assert_eq!(run(seed, false), run(seed, false), "seed {seed} gave two different runs");
    }
}
