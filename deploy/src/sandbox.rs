//! Two database servers and the broker between them.

use std::panic::resume_unwind;
use std::thread;

use crate::{Error, Postgres, RabbitMq};

pub struct Sandbox {
    pub source: Postgres,
    pub target: Postgres,
    pub broker: RabbitMq,
}

impl Sandbox {
    /// `settings` go to both database servers; see [`Postgres::start`].
    pub fn start(settings: &[(&str, &str)]) -> Result<Self, Error> {
        thread::scope(|scope| {
            // The broker takes longer than both of the others.
            let broker = scope.spawn(RabbitMq::start);
            let (source, target) = (Postgres::start(settings)?, Postgres::start(settings)?);
            Ok(Self { source, target, broker: broker.join().unwrap_or_else(|panic| resume_unwind(panic))? })
        })
    }
}
