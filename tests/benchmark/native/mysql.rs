//! A MySQL or MariaDB replica, at the settings under which it drains fastest.

use qrep_deploy::{Connection, Database, Engine, Error, LoadPhase, Usage, poll};

use crate::contender::{Contender, PATIENCE};

pub struct Replica<'a> {
    source: Database<'a>,
    target: Database<'a>,
    replica: Connection,
    to_load: Vec<String>,
}

impl<'a> Replica<'a> {
    pub fn new([source, target]: [Database<'a>; 2]) -> Result<Self, Error> {
        Ok(Self { replica: target.admin()?, source, target, to_load: Vec::new() })
    }

    fn is_mariadb(&self) -> bool {
        self.source.engine() == Engine::MariaDb
    }

    fn source_position(&self) -> Result<String, Error> {
        self.source.admin()?.value(if self.is_mariadb() {
            "select @@gtid_binlog_pos"
        } else {
            "select @@gtid_executed"
        })
    }

    /// A replica has no initial load, so the server's fastest way to copy a table stands in.
    fn load(&mut self, table: &str) -> Result<(), Error> {
        let mut source = self.source.admin()?;
        let file = source.value("select concat(@@tmpdir, '/', uuid_short(), '.rows')")?;
        source.run(&format!("select * from {table} into outfile '{file}'"))?;
        self.replica.run(&format!("load data infile '{file}' into table {table}"))
    }
}

impl Contender for Replica<'_> {
    fn sites(&self) -> [&Database<'_>; 2] {
        [&self.source, &self.target]
    }

    /// A replica takes every table of the server.
    fn subscribe(&mut self, tables: &[&str], load: LoadPhase) -> Result<(), Error> {
        if load == LoadPhase::Internal {
            self.to_load = tables.iter().map(ToString::to_string).collect();
        }
        // What a crash loses, a replica can fetch again.
        self.target.set_global("sync_binlog", "0")?;
        self.target.set_global("innodb_flush_log_at_trx_commit", "2")?;

        let (position, (host, port)) = (self.source_position()?, self.source.endpoint());
        let (user, password) = (self.source.user(), self.source.password());
        let login =
            |p| format!("{p}_host = '{host}', {p}_port = {port}, {p}_user = '{user}', {p}_password = '{password}'");
        if self.is_mariadb() {
            self.target.set_global("slave_parallel_threads", "4")?;
            self.replica.run(&format!(
                "reset master; set global gtid_slave_pos = '{position}';
                 change master to {}, master_use_gtid = slave_pos",
                login("master")
            ))
        } else {
            // On few cores, MySQL's workers cost more in coordination than they gain.
            self.target.set_global("replica_parallel_workers", "0")?;
            self.replica.run(&format!(
                "set global gtid_purged = '+{position}';
                 change replication source to {}, source_auto_position = 1, get_source_public_key = 1",
                login("source")
            ))
        }
    }

    fn start(&mut self) -> Result<(), Error> {
        std::mem::take(&mut self.to_load).iter().try_for_each(|table| self.load(table))?;
        self.replica.run("start replica")
    }

    fn stop(&mut self) -> Result<(), Error> {
        self.replica.run("stop replica")
    }

    fn catch_up(&mut self) -> Result<(), Error> {
        let wait = if self.is_mariadb() { "master_gtid_wait" } else { "wait_for_executed_gtid_set" };
        let arrived = format!("{wait}('{}', 1) = 0", self.source_position()?);
        poll("the replica to catch up", PATIENCE, || Ok(self.replica.holds(&arrived)?.then_some(())))
    }

    fn programs(&mut self) -> Result<Vec<(&'static str, Usage)>, Error> {
        Ok(Vec::new())
    }
}

impl Drop for Replica<'_> {
    fn drop(&mut self) {
        // The server goes on to its next user. It is no replica if setting up failed.
        let _ = self.replica.run("stop replica; reset replica all");
    }
}
