//! MySQL or MariaDB servers, each lent to one user at a time.
//!
//! The binary log, the settings and the control schemas belong to the whole server, and `qrep` looks at every control
//! schema that it finds. So users cannot share a server, but a wiped one saves the next user a slow start.

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::Mysql;
use crate::{Engine, Error, Settings};

pub(crate) struct Pool {
    engine: Engine,
    settings: Settings,
    idle: Mutex<Vec<Arc<Mysql>>>,
}

impl Pool {
    pub fn new(engine: Engine, settings: Settings) -> Self {
        Self { engine, settings, idle: Mutex::default() }
    }

    /// A server that holds only the empty `database`. One is started if none is idle.
    pub fn lease(&self, database: &str) -> Result<Lease<'_>, Error> {
        let idle = lock(&self.idle).pop();
        let mysql = idle.map_or_else(|| Mysql::start(self.engine, self.settings).map(Arc::new), Ok)?;
        mysql.admin()?.run(&format!("create database {database}"))?;
        Ok(Lease { pool: self, mysql, undo: Mutex::default() })
    }
}

pub(crate) struct Lease<'a> {
    pool: &'a Pool,
    mysql: Arc<Mysql>,
    /// The statements that put the settings back, oldest first.
    undo: Mutex<Vec<String>>,
}

impl Lease<'_> {
    pub fn set_global(&self, name: &str, value: &str) -> Result<(), Error> {
        let assignment = |value: &str| match value.parse::<u64>() {
            Ok(number) => format!("set global {name} = {number}"),
            Err(_) => format!("set global {name} = '{value}'"),
        };
        let mut admin = self.admin()?;
        lock(&self.undo).push(assignment(&admin.value(&format!("select @@global.{name}"))?));
        admin.run(&assignment(value))
    }

    fn restore(&self) -> Result<(), Error> {
        let mut admin = self.admin()?;
        lock(&self.undo).iter().rev().try_for_each(|statement| admin.run(statement))?;
        self.wipe()
    }
}

impl Deref for Lease<'_> {
    type Target = Mysql;

    fn deref(&self) -> &Mysql {
        &self.mysql
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        // A server that is down or stuck ends here.
        if self.restore().is_ok() {
            lock(&self.pool.idle).push(Arc::clone(&self.mysql));
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
