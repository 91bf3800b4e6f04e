//! Waiting for other sessions.

use std::time::{Duration, Instant};

/// Pauses between looks at something, and says what it is waiting for if that takes long.
pub struct Patience {
    pause: Duration,
    speak_at: Instant,
}

impl Default for Patience {
    fn default() -> Self {
        Self { pause: Duration::from_millis(2), speak_at: Instant::now() + Duration::from_secs(2) }
    }
}

impl Patience {
    pub fn pause(&mut self, awaited: impl std::fmt::Display) -> tokio::time::Sleep {
        if Instant::now() >= self.speak_at {
            tracing::info!("waiting for {awaited}");
            self.speak_at = Instant::now() + Duration::from_secs(30);
        }
        self.pause = (self.pause * 2).min(Duration::from_millis(250));
        tokio::time::sleep(self.pause)
    }
}
