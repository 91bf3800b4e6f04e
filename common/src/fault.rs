//! Named points at which tests make a program die. Release builds have none.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

/// With `QREP_FAULT=<name>:<n>`, kills the process the n-th time that it gets here.
pub fn point(name: &str) {
    static ARMED: LazyLock<Option<(String, AtomicU64)>> = LazyLock::new(|| {
        let setting = std::env::var("QREP_FAULT").ok()?;
        let (name, count) = setting.split_once(':')?;
        Some((name.to_owned(), AtomicU64::new(count.parse().ok()?)))
    });
    if cfg!(debug_assertions)
        && let Some((armed, passes_left)) = &*ARMED
        && armed == name
        && passes_left.fetch_sub(1, Ordering::Relaxed) == 1
    {
        eprintln!("fault point {name} reached");
        std::process::abort();
    }
}
