//! How far a target is behind its source.
//!
//! Heartbeats go through the log, so on a working queue the newest applied commit is never much older than their
//! interval, however idle the tables are.

use qrep_common::position::Micros;

pub const SECOND: Micros = 1_000_000;
const SOONEST_STALE: Micros = 15 * SECOND;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lag {
    pub micros: Micros,
    pub is_stale: bool,
}

impl Lag {
    /// `age` is that of the newest applied commit, and `latency` is how long that one took to be applied.
    pub fn of(age: Micros, latency: Micros, heartbeat_seconds: u32) -> Self {
        let (heartbeat, latency) = (Micros::from(heartbeat_seconds) * SECOND, latency.max(0));
        let is_keeping_up = age <= latency.saturating_add(heartbeat + SECOND);
        Self { micros: if is_keeping_up { latency } else { age }, is_stale: age > SOONEST_STALE.max(3 * heartbeat) }
    }

    pub fn seconds(self) -> f64 {
        self.micros as f64 / SECOND as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lag_is_the_latency_until_a_heartbeat_is_overdue() {
        // In milliseconds, apart from the heartbeat.
        for (age, latency, heartbeat, lag, is_stale) in [
            (4_000, 10, 5, 10, false),
            (6_010, 10, 5, 10, false),
            (6_011, 10, 5, 6_011, false),
            (15_000, 10, 1, 15_000, false),
            (15_001, 10, 1, 15_001, true),
            (100_000, 10, 60, 100_000, false),
            (180_001, 10, 60, 180_001, true),
            (40_500, 40_000, 5, 40_000, true),
            (-500, -20, 5, 0, false),
        ] {
            assert_eq!(Lag::of(age * 1000, latency * 1000, heartbeat), Lag { micros: lag * 1000, is_stale }, "{age}");
        }
    }
}
