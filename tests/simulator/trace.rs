//! What a run did: a digest of its events, and the rare paths that it took.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};

macro_rules! paths {
    ($($path:ident),* $(,)?) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Path { $($path),* }

        impl Path {
            pub const ALL: &[Path] = &[$(Path::$path),*];
        }
    };
}

paths! {
    AppliedFromSpill,
    ChunkFolded,
    CommitsTakenBack,
    DoneRecordsRead,
    Halving,
    KeysReadAgain,
    NewRunDemanded,
    Overtaking,
    ParallelJobs,
    PartUndone,
    Rehearsed,
    RunSwitch,
    StaleRowEvicted,
    Unparked,
}

#[derive(Default)]
struct Trace {
    hasher: DefaultHasher,
    paths: BTreeSet<Path>,
    prints: bool,
}

#[derive(Debug, PartialEq)]
pub struct Summary {
    digest: u64,
    pub paths: BTreeSet<Path>,
}

thread_local! {
    static TRACE: RefCell<Trace> = RefCell::default();
}

pub fn of(prints: bool, run: impl FnOnce()) -> Summary {
    TRACE.set(Trace { prints, ..Trace::default() });
    run();
    let Trace { hasher, paths, .. } = TRACE.take();
    Summary { digest: hasher.finish(), paths }
}

pub fn event(what: &str, detail: impl Debug + Hash) {
    TRACE.with_borrow_mut(|trace| (what, &detail).hash(&mut trace.hasher));
    remark(what, detail);
}

/// Only for a person who reads the trace.
pub fn remark(what: &str, detail: impl Debug) {
    if TRACE.with_borrow(|trace| trace.prints) {
        println!("{what}: {detail:?}");
    }
}

pub fn reach(path: Path) {
    TRACE.with_borrow_mut(|trace| trace.paths.insert(path));
}

pub fn reach_if(condition: bool, path: Path) {
    if condition {
        reach(path);
    }
}
