//! A limit on the tests that hold servers of their own, so that a machine with many cores does not run out of memory.

use std::sync::{Condvar, Mutex, PoisonError};

static FREE: Mutex<u32> = Mutex::new(4);
static FREED: Condvar = Condvar::new();

pub struct Seat(());

impl Seat {
    pub fn take() -> Self {
        let free = FREE.lock().unwrap_or_else(PoisonError::into_inner);
        *FREED.wait_while(free, |free| *free == 0).unwrap_or_else(PoisonError::into_inner) -= 1;
        Self(())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        *FREE.lock().unwrap_or_else(PoisonError::into_inner) += 1;
        FREED.notify_one();
    }
}
