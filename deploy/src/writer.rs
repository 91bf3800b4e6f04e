//! An application that keeps writing while something else is tried.

use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::{Connection, Error};

/// Stops when dropped.
pub struct Writer {
    keep_going: Sender<()>,
    thread: JoinHandle<Result<u32, Error>>,
}

impl Writer {
    /// Commits `transaction(1)`, `transaction(2)` and so on, one each `interval` if the server keeps up.
    pub fn start(
        mut connection: Connection,
        interval: Duration,
        transaction: impl Fn(u32) -> String + Send + 'static,
    ) -> Self {
        let (keep_going, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let (began, mut committed) = (Instant::now(), 0);
            loop {
                committed += 1;
                connection.run(&transaction(committed))?;
                let pause = (interval * committed).saturating_sub(began.elapsed());
                if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                    return Ok(committed);
                }
            }
        });
        Self { keep_going, thread }
    }

    /// Returns the number of transactions committed, or the error that ended the writing early.
    pub fn stop(self) -> Result<u32, Error> {
        drop(self.keep_going);
        self.thread.join().unwrap_or_else(|panic| resume_unwind(panic))
    }
}
