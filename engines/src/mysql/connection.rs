//! An ordinary connection, with every setting pinned that could change what a value or a statement means.
//!
//! Invariant: a statement that has begun is read to its end, even if its caller is dropped. The driver's connection
//! is useless otherwise, and with it would go the locks that say who runs.

use std::sync::{Arc, PoisonError, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, Opts, OptsBuilder, Row};
use qrep_common::site::Server;
use qrep_common::{Error, Kind, Result};
use tokio::sync::{Mutex, OnceCell};
use tokio::task::AbortHandle;

use super::catalog::Collations;
use super::foreign_keys::Children;
use super::quoting;
use crate::session::{Record, Sql, Value};

pub type Parameter = mysql_async::Value;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The server allows 16,382 for all its sessions together.
const MOST_STATEMENTS: usize = 256;
/// Well within `wait_timeout`, which frees a vanished program's locks so that its successor can start.
const PING_EVERY: Duration = Duration::from_secs(10);
/// The most that the protocol allows. The log's events may be larger than the server's own limit.
const LARGEST_PACKET: usize = 1 << 30;

/// Every value that a column can hold is accepted, and none is made up.
pub const LENIENT_MODE: &str = "NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION";
pub const STRICT_MODE: &str = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION";
/// Strings go in and come out as the bytes that they are.
pub const RAW_STRINGS: &str = "set names binary, character_set_results = null";

const PINNED_SETTINGS: &str = "time_zone = '+00:00', autocommit = 1, completion_type = 0, lc_messages = 'en_US',
    sql_safe_updates = 0, sql_big_selects = 1, sql_auto_is_null = 0, sql_notes = 1, sql_quote_show_create = 1,
    sql_select_limit = 18446744073709551615,  max_sort_length = 4096,
    wait_timeout = 60, net_write_timeout = 86400";
const MYSQL_SETTINGS: &str = "max_execution_time = 0, range_optimizer_max_mem_size = 0";
const MARIADB_SETTINGS: &str =
    "max_statement_time = 0, idle_transaction_timeout = 0, idle_write_transaction_timeout = 0,
    idle_readonly_transaction_timeout = 0";

pub struct Address {
    pub server: String,
    options: Opts,
    pub database: String,
    pub control_schema: String,
}

impl Address {
    pub fn new(server: &Server, control_schema: &str) -> Result<Self> {
        let refuse = |why: &str| Kind::Usage.because(format_args!("server {}: {why}", server.name));
        let (_, rest) = server.url.expose()?.split_once(':').unwrap_or_default();
        let parsed = Opts::from_url(&format!("mysql:{rest}")).map_err(|error| refuse(&format!("bad URL: {error}")))?;
        if parsed.ssl_opts().is_some() {
            return Err(refuse("TLS is not supported yet, and the URL asks for it"));
        }
        let (Some(_), Some(database)) = (parsed.user(), parsed.db_name().map(str::to_owned)) else {
            return Err(refuse("the URL must name a user and a database, as in mysql://repl@host/database"));
        };
        let options = OptsBuilder::from_opts(parsed)
            .prefer_socket(false)
            .client_found_rows(true)
            .stmt_cache_size(MOST_STATEMENTS)
            .max_allowed_packet(Some(LARGEST_PACKET))
            .tcp_keepalive(Some(PING_EVERY));
        let (server, control_schema) = (server.name.clone(), control_schema.to_owned());
        Ok(Self { server, options: options.into(), database, control_schema })
    }

    pub fn error(&self, kind: Kind, why: impl std::fmt::Display) -> Error {
        kind.because(format_args!("server {}: {why}", self.server))
    }

    pub fn failure(&self, error: &mysql_async::Error) -> Error {
        let refusal = match error {
            mysql_async::Error::Server(refusal) => refusal,
            mysql_async::Error::Driver(why @ DriverError::StmtParamsNumberExceedsLimit { .. }) => {
                return self.error(Kind::Refused, why);
            }
            other => return self.error(Kind::Unreachable, other),
        };
        let kind = match refusal.code {
            // A duplicate.
            1022 | 1062 | 1586 => Kind::Mismatch,
            // A lock wait timeout, a deadlock.
            1205 | 1213 | 1613 | 1614 => Kind::Contention,
            // A table has been altered under a snapshot or a prepared statement.
            1412 | 1615 => Kind::Outdated,
            // Short of disk, memory, connections or prepared statements; read-only; shutting down; killed.
            1021 | 1026 | 1030 | 1037 | 1040 | 1041 | 1114 | 1180 | 1203 | 1226 | 1461 => Kind::Unreachable,
            1053 | 1290 | 1317 | 1836 | 1927 | 3169 | 4031 => Kind::Unreachable,
            _ if refusal.state.starts_with("08") => Kind::Unreachable,
            _ => Kind::Refused,
        };
        self.error(kind, &refusal.message)
    }

    /// A connection as the driver gives it.
    pub async fn connect(&self) -> Result<Conn> {
        match tokio::time::timeout(CONNECT_TIMEOUT, Conn::new(self.options.clone())).await {
            Ok(opened) => opened.map_err(|error| Error { kind: Kind::Unreachable, ..self.failure(&error) }),
            Err(_) => Err(self.error(Kind::Unreachable, "no answer")),
        }
    }
}

/// What a statement gave.
#[derive(Default)]
pub struct Answer {
    pub rows: Vec<Row>,
    /// Rows that an update found count even if it did not change them.
    pub affected: u64,
    pub info: String,
    pub warnings: u16,
    pub last_id: u64,
}

/// What never changes while a server runs.
#[derive(Debug, Clone, Default)]
pub struct Facts {
    pub is_mariadb: bool,
    pub version: [u32; 3],
    pub ignores_case_of_tables: bool,
    pub largest_packet: usize,
}

pub struct Connection {
    pub address: Arc<Address>,
    pub id: u32,
    pub facts: Facts,
    pub collations: OnceCell<Collations>,
    pub children: Mutex<Children>,
    driver: Arc<Mutex<Conn>>,
    running: std::sync::Mutex<Option<AbortHandle>>,
}

impl Drop for Connection {
    /// Otherwise the socket would stay open, and its locks held, until the last statement has been answered.
    fn drop(&mut self) {
        self.running.get_mut().unwrap_or_else(PoisonError::into_inner).iter().for_each(AbortHandle::abort);
    }
}

async fn keep_alive(driver: Weak<Mutex<Conn>>) {
    loop {
        tokio::time::sleep(PING_EVERY).await;
        let Some(driver) = driver.upgrade() else { return };
        if let Ok(mut idle) = driver.try_lock_owned() {
            let _ = idle.ping().await;
        }
    }
}

fn answer(driver: &Conn, rows: Vec<Row>) -> Answer {
    let (affected, warnings, last_id) = (driver.affected_rows(), driver.get_warnings(), driver.last_insert_id());
    Answer { rows, affected, info: driver.info().into_owned(), warnings, last_id: last_id.unwrap_or_default() }
}

fn record(row: Row) -> Record {
    let value = |value| match value {
        Parameter::Int(number) => Value::Int(number),
        Parameter::UInt(number) => Value::Int(number as i64),
        Parameter::Bytes(bytes) => Value::Bytes(bytes.into()),
        _ => Value::Null,
    };
    Record(row.unwrap_raw().into_iter().flatten().map(value).collect::<Vec<_>>().into_iter())
}

impl Connection {
    pub async fn open(address: &Arc<Address>) -> Result<Self> {
        let driver = address.connect().await?;
        let (id, driver) = (driver.id(), Arc::new(Mutex::new(driver)));
        tokio::spawn(keep_alive(Arc::downgrade(&driver)));
        let (facts, collations, children, running) = Default::default();
        let mut db = Self { address: address.clone(), id, facts, collations, children, driver, running };
        let sql = "select version(), @@lower_case_table_names, @@max_allowed_packet limit 1";
        let mut found = db.one(sql).await?;
        let version = found.text()?;
        let mut numbers = version.split(['.', '-']).map(|number| number.parse().unwrap_or_default());
        db.facts = Facts {
            is_mariadb: version.contains("MariaDB"),
            version: [(); 3].map(|()| numbers.next().unwrap_or_default()),
            ignores_case_of_tables: found.int::<u8>()? != 0,
            largest_packet: found.int()?,
        };
        let own = if db.facts.is_mariadb { MARIADB_SETTINGS } else { MYSQL_SETTINGS };
        db.run(format!("set sql_mode = '{STRICT_MODE}'")).await?;
        db.run(format!("{RAW_STRINGS}, {PINNED_SETTINGS}, {own}")).await?;
        db.run("set session transaction isolation level read committed, read write").await?;
        Ok(db)
    }

    pub fn refuse(&self, why: impl std::fmt::Display) -> Error {
        self.address.error(Kind::Refused, why)
    }

    pub fn in_control_schema(&self, sql: &str) -> String {
        let sql = sql.replace("{unless present}", "on duplicate key update recvq = recvq");
        sql.replace("{asn}", &quoting::identifier(&self.address.control_schema))
    }

    /// Starts `work` once the connection is free, and gives what waits for its end.
    pub async fn start<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Conn) -> BoxFuture<'_, mysql_async::Result<T>> + Send + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        let mut driver = self.driver.clone().lock_owned().await;
        let task = tokio::spawn(async move { work(&mut driver).await });
        *self.running.lock().unwrap_or_else(PoisonError::into_inner) = Some(task.abort_handle());
        let address = self.address.clone();
        task.map(move |ended| match ended {
            Ok(result) => result.map_err(|error| address.failure(&error)),
            Err(cut_off) => Err(address.error(Kind::Unreachable, cut_off)),
        })
        .boxed()
    }

    /// Unprepared.
    pub async fn run(&self, sql: impl Into<Vec<u8>>) -> Result<Vec<Record>> {
        let sql = sql.into();
        let rows: Vec<Row> = self.start(|driver| driver.query(sql)).await.await?;
        Ok(rows.into_iter().map(record).collect())
    }

    pub async fn one(&self, sql: impl Into<Vec<u8>>) -> Result<Record> {
        self.run(sql).await?.pop().ok_or_else(|| self.refuse("a query gave no row"))
    }

    /// Prepared, and kept for the next time if `may_recur`.
    pub async fn execute(&self, sql: String, parameters: Vec<Parameter>, may_recur: bool) -> Result<Answer> {
        let started = self.start(move |driver| {
            async move {
                let statement = driver.prep(sql).await?;
                let rows = driver.exec(&statement, parameters).await?;
                let answer = answer(driver, rows);
                if !may_recur {
                    driver.close(statement).await?;
                }
                Ok(answer)
            }
            .boxed()
        });
        started.await.await
    }

    /// Runs the statement for each set of parameters. Only MariaDB takes them all at once.
    pub async fn execute_for_each(&self, sql: String, parameters: Vec<Parameter>, sets: usize) -> Result<Answer> {
        let (width, mut parameters) = (parameters.len() / sets, parameters.into_iter());
        let sets: Vec<Vec<_>> = (0..sets).map(|_| parameters.by_ref().take(width).collect()).collect();
        let started = self
            .start(|driver| async { driver.exec_batch(sql, sets).await.map(|()| answer(driver, Vec::new())) }.boxed());
        started.await.await
    }

    pub async fn records(&self, sql: &str, texts: &[&str]) -> Result<Vec<Record>> {
        let answer = self.execute(sql.into(), texts.iter().map(Parameter::from).collect(), true).await?;
        Ok(answer.rows.into_iter().map(record).collect())
    }

    /// Runs portable SQL. Each `$n` becomes a `?` of its own.
    async fn portable(&self, sql: &str, values: &[Value]) -> Result<Answer> {
        let mut pieces = sql.split('$');
        let (mut text, mut parameters) = (pieces.next().unwrap_or_default().to_owned(), Vec::new());
        for piece in pieces {
            let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
            let number = piece[..piece.len() - rest.len()].parse::<usize>().unwrap_or_default();
            let (placeholder, parameter) = match values.get(number.wrapping_sub(1)) {
                None | Some(Value::Null) => ("?", Parameter::NULL),
                Some(Value::Int(number)) => ("?", Parameter::Int(*number)),
                Some(Value::Time(micros)) => {
                    ("timestampadd(microsecond, ?, '1970-01-01 00:00:00')", Parameter::Int(*micros))
                }
                Some(Value::Text(text)) => ("?", text.into()),
                Some(Value::Bytes(bytes)) => ("?", bytes.to_vec().into()),
            };
            text.extend([placeholder, rest]);
            parameters.push(parameter);
        }
        self.check_size(&parameters)?;
        self.execute(self.in_control_schema(&text), parameters, true).await
    }

    /// The server would drop the connection instead of answering, and we would try again for ever.
    pub fn check_size(&self, parameters: &[Parameter]) -> Result<()> {
        const LONGEST_COMMAND: usize = 16 << 20;
        let sizes =
            || parameters.iter().map(|value| if let Parameter::Bytes(bytes) = value { bytes.len() + 11 } else { 10 });
        // Past the longest command, each value is sent by itself.
        let needed = Some(sizes().sum()).filter(|all| *all < LONGEST_COMMAND).or(sizes().max()).unwrap_or_default();
        if needed <= self.facts.largest_packet {
            return Ok(());
        }
        let megabytes = (needed >> 20) + 2;
        Err(self.refuse(format_args!("a value is too large for it. Set max_allowed_packet = {megabytes}M or more")))
    }
}

#[async_trait]
impl Sql for Connection {
    async fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Record>> {
        if matches!(sql, "begin" | "commit" | "rollback") {
            return self.run(sql).await;
        }
        Ok(self.portable(sql, parameters).await?.rows.into_iter().map(record).collect())
    }

    async fn insert_numbered(&self, sql: &str, parameters: &[Value], _: &str) -> Result<u64> {
        Ok(self.portable(sql, parameters).await?.last_id)
    }
}
