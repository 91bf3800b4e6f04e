//! What the measurements ask of a way to replicate, and qrep's answers.

use std::path::Path;
use std::time::Duration;

use qrep_deploy::{Database, Engine, Error, LoadPhase, OneWay, Pair, Role, Sandbox, Usage};

use crate::native::{Replica, Subscription};

pub const PATIENCE: Duration = Duration::from_secs(1800);

pub trait Contender {
    /// The source and the target.
    fn sites(&self) -> [&Database<'_>; 2];
    /// Nothing flows until `start`.
    fn subscribe(&mut self, tables: &[&str], load: LoadPhase) -> Result<(), Error>;
    fn start(&mut self) -> Result<(), Error>;
    fn stop(&mut self) -> Result<(), Error>;
    /// Returns once everything committed so far is visible at the target.
    fn catch_up(&mut self) -> Result<(), Error>;
    /// The cost, since `start`, of each process that is not a server.
    fn programs(&mut self) -> Result<Vec<(&'static str, Usage)>, Error>;
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Entrant {
    Native,
    Qrep,
}

impl Entrant {
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Qrep => "qrep",
        }
    }

    /// Sets up on a fresh pair of databases.
    pub fn enter(self, sandbox: &Sandbox, engine: Engine) -> Result<Box<dyn Contender + '_>, Error> {
        let binaries = Path::new(env!("CARGO_BIN_EXE_qrep")).with_file_name("");
        let pair = Pair::both(engine);
        Ok(match (self, engine) {
            (Self::Native, Engine::Postgres) => Box::new(Subscription::new(sandbox.databases.create(pair)?)?),
            (Self::Native, _) => Box::new(Replica::new(sandbox.databases.create(pair)?)?),
            (Self::Qrep, _) => Box::new(OneWay::new(sandbox, pair, &binaries)?),
        })
    }
}

impl Contender for OneWay<'_> {
    fn sites(&self) -> [&Database<'_>; 2] {
        [&self.source, &self.target]
    }

    fn subscribe(&mut self, tables: &[&str], load: LoadPhase) -> Result<(), Error> {
        OneWay::subscribe(self, tables, load)
    }

    fn start(&mut self) -> Result<(), Error> {
        self.start_both()
    }

    fn stop(&mut self) -> Result<(), Error> {
        Role::BOTH.into_iter().try_for_each(|role| OneWay::stop(self, role).map(drop))
    }

    fn catch_up(&mut self) -> Result<(), Error> {
        let waited = self.wait(PATIENCE)?;
        self.require_alive()?;
        waited.require_success().map(drop)
    }

    fn programs(&mut self) -> Result<Vec<(&'static str, Usage)>, Error> {
        Role::BOTH.into_iter().map(|role| Ok((role.program(), self.process(role)?.usage()?))).collect()
    }
}
