//! Database servers and the broker between them.

use crate::{Databases, Engine, Error, RabbitMq, Settings};

pub struct Sandbox {
    pub databases: Databases,
    pub broker: RabbitMq,
}

impl Sandbox {
    /// Starts only the broker. `settings` are for [`Databases::new`].
    pub fn start(settings: impl Fn(Engine) -> Settings) -> Result<Self, Error> {
        Ok(Self { databases: Databases::new(settings), broker: RabbitMq::start()? })
    }
}
