//! A fresh database on any engine, in which its user meets nobody else.

use crate::loopback::HOST;
use crate::mysql::{self, Lease};
use crate::postgres::{self, Postgres};
use crate::{Connection, Engine, Error, Process, Server};

/// The account that the programs use. On PostgreSQL it has only the rights that they are documented to need.
pub(crate) const OWNER: &str = "repl";

/// How to reach a database server.
pub(crate) struct Address {
    pub engine: Engine,
    pub admin: &'static str,
    pub port: u16,
    pub password: String,
}

impl Address {
    pub fn url(&self, user: &str, password: &str, database: &str) -> String {
        let scheme = if self.engine == Engine::Postgres { "postgres" } else { "mysql" };
        format!("{scheme}://{user}:{password}@{HOST}:{}/{database}", self.port)
    }

    pub fn admin_url(&self, database: &str) -> String {
        self.url(self.admin, &self.password, database)
    }
}

/// Removed when this is dropped, with whatever replication has left on its server.
pub struct Database<'a> {
    pub(crate) host: Host<'a>,
    pub(crate) name: String,
}

pub(crate) enum Host<'a> {
    /// Shared with other databases.
    Postgres(&'a Postgres),
    /// For this database alone.
    Mysql(Lease<'a>),
}

impl Database<'_> {
    pub fn engine(&self) -> Engine {
        self.address().engine
    }

    pub fn server(&self) -> &Server {
        match &self.host {
            Host::Postgres(postgres) => &postgres.server,
            Host::Mysql(mysql) => &mysql.server,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn user(&self) -> &'static str {
        OWNER
    }

    pub fn password(&self) -> &str {
        &self.address().password
    }

    /// The host and the port.
    pub fn endpoint(&self) -> (&'static str, u16) {
        (HOST, self.address().port)
    }

    /// The owner's URL.
    pub fn url(&self) -> String {
        self.url_with_password(self.password())
    }

    pub(crate) fn url_with_password(&self, password: &str) -> String {
        self.address().url(OWNER, password, &self.name)
    }

    pub fn connect(&self) -> Result<Connection, Error> {
        Connection::open(&self.url())
    }

    /// A superuser's connection to this database.
    pub fn admin(&self) -> Result<Connection, Error> {
        Connection::open(&self.address().admin_url(&self.name))
    }

    /// An expression for a whole row of `table` as text. Columns go by name, so their order does not matter.
    pub fn row_expression(&self, table: &str) -> Result<String, Error> {
        self.connect()?.value(&match self.host {
            Host::Postgres(_) => postgres::row_expression_query(table),
            Host::Mysql(_) => mysql::row_expression_query(table),
        })
    }

    /// Fails unless `table` holds the same rows here and at `target`, going by their count and a checksum. Either
    /// both or neither must be on PostgreSQL.
    pub fn require_equal(&self, target: &Database, table: &str) -> Result<(), Error> {
        let row = self.row_expression(table)?;
        let hash = match self.host {
            Host::Postgres(_) => postgres::hash(&row),
            Host::Mysql(_) => mysql::hash(&row),
        };
        let fingerprint = format!("select count(*), sum({hash}) from {table}");
        let (at_source, at_target) = (self.connect()?.value(&fingerprint)?, target.connect()?.value(&fingerprint)?);
        if at_source == at_target {
            return Ok(());
        }
        Err(Error::TablesDiffer { table: table.to_owned(), at_source, at_target })
    }

    /// Changes a variable of a MySQL or MariaDB server, until the server restarts or this is dropped.
    pub fn set_global(&self, name: &str, value: &str) -> Result<(), Error> {
        match &self.host {
            Host::Mysql(lease) => lease.set_global(name, value),
            Host::Postgres(_) => Err(Error::NotOn { engine: Engine::Postgres, what: "global variables" }),
        }
    }

    /// Starts `pgbench` on this database, as its owner.
    pub fn pgbench(&self, arguments: &[&str]) -> Result<Process, Error> {
        self.postgres("pgbench")?.pgbench(&self.name, arguments)
    }

    /// Ends the readers of this database's replication slots, and drops the slots.
    pub fn drop_slots(&self) -> Result<(), Error> {
        self.postgres("replication slots")?.drop_slots(&self.name)
    }

    fn postgres(&self, what: &'static str) -> Result<&Postgres, Error> {
        match self.host {
            Host::Postgres(postgres) => Ok(postgres),
            Host::Mysql(_) => Err(Error::NotOn { engine: self.engine(), what }),
        }
    }

    fn address(&self) -> &Address {
        match &self.host {
            Host::Postgres(postgres) => &postgres.address,
            Host::Mysql(mysql) => &mysql.address,
        }
    }
}

impl Drop for Database<'_> {
    fn drop(&mut self) {
        if let Host::Postgres(postgres) = self.host {
            // If the server is down, the database stays until the server's folder goes.
            let _ = postgres.drop_database(&self.name);
        }
    }
}
