//! A fresh database, so that the users of one server do not meet.

use std::time::Duration;

use super::{ADMIN, Connection, OWNER, Postgres, url};
use crate::{Error, Process, poll};

const SLOT_PATIENCE: Duration = Duration::from_secs(20);

/// Owned by an ordinary role with `REPLICATION`. Dropped, with its replication slots, when this is.
pub struct Database<'a> {
    postgres: &'a Postgres,
    name: String,
}

impl<'a> Database<'a> {
    pub(super) fn create(postgres: &'a Postgres, name: String) -> Result<Self, Error> {
        postgres.admin()?.run(&format!("create database {name} owner {OWNER}"))?;
        Ok(Self { postgres, name })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The owner's URL.
    pub fn url(&self) -> String {
        self.url_with_password(&self.postgres.password)
    }

    pub(crate) fn url_with_password(&self, password: &str) -> String {
        url(OWNER, password, self.postgres.port, &self.name)
    }

    pub fn connect(&self) -> Result<Connection, Error> {
        Connection::open(&self.url())
    }

    /// A superuser's connection to this database.
    pub fn admin(&self) -> Result<Connection, Error> {
        Connection::open(&url(ADMIN, &self.postgres.password, self.postgres.port, &self.name))
    }

    /// Starts `pgbench` on this database, as its owner.
    pub fn pgbench(&self, arguments: &[&str]) -> Result<Process, Error> {
        let folder = self.postgres.server.folder();
        let mut command = folder.command(self.postgres.programs.join("pgbench"));
        // Any local user can read a command line, so the password goes in the environment.
        command.env_clear().env("PGPASSWORD", &self.postgres.password);
        command.args(arguments).arg(self.url_with_password(""));
        Process::spawn(&format!("pgbench-{}", self.name), &mut command, folder)
    }

    /// An expression for a whole row of `table` as text. Columns go by name, so their order does not matter.
    pub fn row_expression(&self, table: &str) -> Result<String, Error> {
        self.connect()?.value(&format!(
            "select format('row(%s)::text', string_agg(quote_ident(attname), ', ' order by attname))
             from pg_attribute where attrelid = $name${table}$name$::regclass and attnum > 0 and not attisdropped"
        ))
    }

    /// Fails unless `table` holds the same rows here and at `target`, going by their count and a checksum.
    pub fn require_equal(&self, target: &Database, table: &str) -> Result<(), Error> {
        let fingerprint =
            format!("select count(*), sum(hashtextextended({}, 0)) from {table}", self.row_expression(table)?);
        let (at_source, at_target) = (self.connect()?.value(&fingerprint)?, target.connect()?.value(&fingerprint)?);
        if at_source == at_target {
            return Ok(());
        }
        Err(Error::TablesDiffer { table: table.to_owned(), at_source, at_target })
    }

    /// Ends the readers of this database's replication slots, and drops the slots.
    pub fn drop_slots(&self) -> Result<(), Error> {
        let mut admin = self.postgres.admin()?;
        let slots = format!("pg_replication_slots where database = '{}'", self.name);
        poll("the replication slots to be released", SLOT_PATIENCE, || {
            admin.run(&format!("select pg_terminate_backend(active_pid, 1000) from {slots} and active"))?;
            // A reader that reconnects in between makes this fail.
            Ok(admin.run(&format!("select pg_drop_replication_slot(slot_name) from {slots}")).ok())
        })
    }

    fn remove(&self) -> Result<(), Error> {
        self.drop_slots()?;
        self.postgres.admin()?.run(&format!("drop database {} with (force)", self.name))
    }
}

impl Drop for Database<'_> {
    fn drop(&mut self) {
        // If the server is down, the database stays until the server's folder goes.
        let _ = self.remove();
    }
}
