//! Waiting for something that sends no notice.

use std::thread;
use std::time::{Duration, Instant};

use crate::Error;

/// Short, because the benchmark's timings end at a poll.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// Calls `look` until it finds something or fails. `what` completes the sentence "gave up waiting for …".
pub fn poll<T>(what: &str, patience: Duration, mut look: impl FnMut() -> Result<Option<T>, Error>) -> Result<T, Error> {
    let began = Instant::now();
    loop {
        if let Some(found) = look()? {
            return Ok(found);
        }
        let waited = began.elapsed();
        if waited > patience {
            return Err(Error::Timeout { what: what.to_owned(), patience });
        }
        thread::sleep((waited / 10).clamp(Duration::from_micros(200), LONGEST_PAUSE));
    }
}
