//! Hands out fresh databases, starting each server when it is first needed.

use std::sync::{Mutex, OnceLock, PoisonError};

use crate::database::Host;
use crate::mysql::Pool;
use crate::{Database, Engine, Error, Pair, Postgres};

/// Names and values for a server's configuration.
pub type Settings = &'static [(&'static str, &'static str)];

/// The same at both sites, as the server's own replication needs it to be.
const MYSQL_DATABASE: &str = "shop";

pub struct Databases {
    /// One for all sources and one for all targets.
    postgres: [OnceLock<Postgres>; 2],
    postgres_settings: Settings,
    starting_postgres: Mutex<()>,
    mariadb: Pool,
    mysql: Pool,
}

impl Databases {
    /// Each server gets its engine's `settings`, on top of those that replication needs.
    pub fn new(settings: impl Fn(Engine) -> Settings) -> Self {
        let [mariadb, mysql] = [Engine::MariaDb, Engine::MySql].map(|engine| Pool::new(engine, settings(engine)));
        let postgres_settings = settings(Engine::Postgres);
        Self { postgres: Default::default(), postgres_settings, starting_postgres: Mutex::new(()), mariadb, mysql }
    }

    /// A source and a target, on different servers.
    pub fn create(&self, pair: Pair) -> Result<[Database<'_>; 2], Error> {
        let [for_sources, for_targets] = &self.postgres;
        Ok([self.create_one(pair.source, for_sources)?, self.create_one(pair.target, for_targets)?])
    }

    fn create_one<'a>(&'a self, engine: Engine, postgres: &'a OnceLock<Postgres>) -> Result<Database<'a>, Error> {
        let pool = match engine {
            Engine::Postgres => return self.running(postgres)?.create_database(),
            Engine::MariaDb => &self.mariadb,
            Engine::MySql => &self.mysql,
        };
        Ok(Database { host: Host::Mysql(pool.lease(MYSQL_DATABASE)?), name: MYSQL_DATABASE.to_owned() })
    }

    fn running<'a>(&self, slot: &'a OnceLock<Postgres>) -> Result<&'a Postgres, Error> {
        let _alone = self.starting_postgres.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(postgres) = slot.get() {
            // An earlier user may have left it down.
            return postgres.server.start().map(|()| postgres);
        }
        let postgres = Postgres::start(self.postgres_settings)?;
        Ok(slot.get_or_init(|| postgres))
    }
}
