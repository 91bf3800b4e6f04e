//! What a process and its descendants have cost so far, from `/proc`.

use std::io;

use procfs::process::{Process, Stat, all_processes};

use crate::Error;
use crate::error::Attempt;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// User and system time, including that of descendants that have ended.
    pub cpu_seconds: f64,
    /// The highest resident size of any one living process. A sum would count shared memory many times.
    pub peak_bytes: u64,
}

impl Usage {
    pub(crate) fn of_family(root: i32) -> Result<Self, Error> {
        let everyone = all_processes().map_err(io::Error::other).attempting("read /proc")?;
        // A process that ends while we look is left out.
        let everyone: Vec<Stat> = everyone.filter_map(|process| process.ok()?.stat().ok()).collect();

        let (mut ticks, mut peak_kilobytes) = (0, 0);
        let mut unvisited: Vec<&Stat> = everyone.iter().filter(|stat| stat.pid == root).collect();
        while let Some(member) = unvisited.pop() {
            ticks += member.utime + member.stime + (member.cutime + member.cstime).unsigned_abs();
            let peak = Process::new(member.pid).and_then(|process| process.status()).ok().and_then(|s| s.vmhwm);
            peak_kilobytes = peak_kilobytes.max(peak.unwrap_or(0));
            unvisited.extend(everyone.iter().filter(|stat| stat.ppid == member.pid));
        }
        Ok(Self { cpu_seconds: ticks as f64 / procfs::ticks_per_second() as f64, peak_bytes: peak_kilobytes * 1024 })
    }
}
