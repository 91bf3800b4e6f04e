//! An ordinary connection, with every setting pinned that could change what a value or a statement means.

use std::error::Error as _;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use bytes::{BufMut, Bytes, BytesMut};
use hashbrown::HashMap;
use qrep_common::site::Server;
use qrep_common::{Error, Kind, Result};
use serde::de::DeserializeOwned;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{FromSql, IsNull, Json, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config, NoTls, Row, Statement};

use super::{EPOCH_MICROS, quoting};
use crate::session::{Record, Sql, Value};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_STATEMENTS: usize = 4096;

/// The keepalives free a vanished program's locks, so that its successor can start.
pub const PINNED_SETTINGS: &str = "
    set search_path = pg_catalog, pg_temp; set datestyle = 'ISO, YMD'; set intervalstyle = postgres;
    set timezone = 'UTC'; set extra_float_digits = 3; set bytea_output = hex; set lc_monetary = 'C';
    set xmloption = content; set array_nulls = on; set quote_all_identifiers = off; set row_security = off;
    set standard_conforming_strings = on; set client_min_messages = error; set jit = off;
    set statement_timeout = 0; set lock_timeout = 0; set idle_in_transaction_session_timeout = 0;
    set default_transaction_isolation = 'read committed'; set default_transaction_read_only = off;
    set tcp_keepalives_idle = 10; set tcp_keepalives_interval = 5; set tcp_keepalives_count = 4;
    select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off';
    select set_config(name, '0', false) from unnest(array['idle_session_timeout', 'transaction_timeout']) name
        where current_setting(name, true) is not null";

pub struct Address {
    pub server: String,
    pub config: Config,
    pub control_schema: String,
}

impl Address {
    pub fn new(server: &Server, control_schema: &str) -> Result<Self> {
        let refuse = |why: &str| Kind::Usage.because(format_args!("server {}: {why}", server.name));
        let parsed = server.url.expose()?.parse::<Config>();
        let mut config = parsed.map_err(|error| refuse(&format!("bad URL: {}", describe(&error))))?;
        if !matches!(config.get_ssl_mode(), SslMode::Disable | SslMode::Prefer) {
            return Err(refuse("TLS is not supported yet, and the URL asks for it"));
        }
        if config.get_hosts().len() != 1 || !config.get_hostaddrs().is_empty() {
            return Err(refuse("the URL must name exactly one host"));
        }
        if config.get_user().is_none() {
            return Err(refuse("the URL must name a user, as in postgres://repl@host/database"));
        }
        if config.get_application_name().is_none() {
            config.application_name("qrep");
        }
        Ok(Self { server: server.name.clone(), config, control_schema: control_schema.to_owned() })
    }

    pub fn unreachable(&self, why: impl std::fmt::Display) -> Error {
        Kind::Unreachable.because(format_args!("server {}: {why}", self.server))
    }

    /// What a server's error means for us, by its SQLSTATE.
    pub fn rejection(&self, code: &str, message: &str) -> Error {
        let kind = match (code, code.get(..2).unwrap_or_default()) {
            ("23505", _) => Kind::Mismatch,
            ("55P03", _) | (_, "40") => Kind::Contention,
            // A malformed binary value is reported as a protocol violation.
            ("08P01", _) => Kind::Refused,
            // A standby, an object in use; a lost connection, a refused login, a full disk, a shutdown, an I/O error.
            ("25006" | "55006", _) | (_, "08" | "28" | "3D" | "53" | "57" | "58") => Kind::Unreachable,
            _ => Kind::Refused,
        };
        kind.because(format_args!("server {}: {message}", self.server))
    }

    /// The server's detail is left out: it can quote a whole row.
    pub fn failure(&self, error: &tokio_postgres::Error) -> Error {
        match error.as_db_error() {
            Some(db) => self.rejection(db.code().code(), db.message()),
            None => self.unreachable(describe(error)),
        }
    }
}

fn describe(error: &tokio_postgres::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}

pub struct Connection {
    pub address: Arc<Address>,
    pub client: Client,
    pub pid: i32,
    /// As in `server_version_num`.
    pub version: i32,
    statements: Mutex<HashMap<String, Statement>>,
    driver: tokio::task::AbortHandle,
}

impl Drop for Connection {
    /// Otherwise the socket would stay open, and its locks held, until every statement sent has been answered.
    fn drop(&mut self) {
        self.driver.abort();
    }
}

pub type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

impl Connection {
    pub async fn open(address: &Arc<Address>) -> Result<Self> {
        let open = async {
            let (client, socket) = address.config.connect(NoTls).await?;
            let driver = tokio::spawn(socket).abort_handle();
            client.batch_execute(PINNED_SETTINGS).await?;
            let sql = "select pg_backend_pid(), current_setting('server_version_num')::int";
            let row = client.query_typed_one(sql, &[]).await?;
            let (pid, version) = (row.try_get(0)?, row.try_get(1)?);
            Ok(Self { address: address.clone(), client, pid, version, statements: Mutex::default(), driver })
        };
        match tokio::time::timeout(CONNECT_TIMEOUT, open).await {
            Ok(opened) => opened.map_err(|error| Error { kind: Kind::Unreachable, ..address.failure(&error) }),
            Err(_) => Err(address.unreachable("no answer")),
        }
    }

    pub fn checked<T>(&self, result: Result<T, tokio_postgres::Error>) -> Result<T> {
        result.map_err(|error| self.address.failure(&error))
    }

    pub fn refuse(&self, why: impl std::fmt::Display) -> Error {
        Kind::Refused.because(format_args!("server {}: {why}", self.address.server))
    }

    pub fn in_control_schema(&self, sql: &str) -> String {
        sql.replace("{asn}", &quoting::identifier(&self.address.control_schema))
            .replace("{unless present}", "on conflict do nothing")
    }

    pub async fn prepare(&self, sql: &str) -> Result<Statement> {
        let cache = || self.statements.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(statement) = cache().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.checked(self.client.prepare(sql).await)?;
        let mut cache = cache();
        if cache.len() >= MOST_STATEMENTS {
            cache.clear();
        }
        cache.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    pub async fn run(&self, sql: &str) -> Result<()> {
        self.checked(self.client.batch_execute(sql).await)
    }

    pub async fn rows(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        self.checked(self.client.query(&self.prepare(sql).await?, parameters).await)
    }

    /// The first column of every row.
    pub async fn column<T: for<'a> FromSql<'a>>(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<T>> {
        self.rows(sql, parameters).await?.iter().map(|row| self.checked(row.try_get(0))).collect()
    }

    pub async fn value<T: for<'a> FromSql<'a>>(&self, sql: &str, parameters: Parameters<'_>) -> Result<T> {
        self.column(sql, parameters).await?.pop().ok_or_else(|| self.refuse("a query gave no row"))
    }

    /// Every row as a struct whose fields are named like the columns.
    pub async fn structs<T: DeserializeOwned>(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<T>> {
        let found = self.column::<Json<T>>(&format!("select to_json(q) from ({sql}) q"), parameters).await?;
        Ok(found.into_iter().map(|json| json.0).collect())
    }
}

type Converted<T> = Result<T, Box<dyn std::error::Error + Sync + Send>>;

/// A value in whatever binary form its type has.
#[derive(Debug)]
pub struct Raw<'a>(pub Option<&'a [u8]>);

impl ToSql for Raw<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Converted<IsNull> {
        Ok(self.0.map_or(IsNull::Yes, |bytes| {
            out.put_slice(bytes);
            IsNull::No
        }))
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, bytes: &'a [u8]) -> Converted<Self> {
        Ok(Self(Some(bytes)))
    }

    fn from_sql_null(_: &Type) -> Converted<Self> {
        Ok(Self(None))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl ToSql for Value {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Converted<IsNull> {
        match self {
            Value::Null => return Ok(IsNull::Yes),
            Value::Time(time) => out.put_i64(time.saturating_sub(EPOCH_MICROS)),
            Value::Int(number) => out.put_i64(*number),
            Value::Text(text) => out.put_slice(text.as_bytes()),
            Value::Bytes(bytes) => out.put_slice(bytes),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Value {
    fn from_sql(kind: &Type, bytes: &[u8]) -> Converted<Self> {
        Ok(match *kind {
            Type::INT8 => Value::Int(i64::from_sql(kind, bytes)?),
            Type::TEXT => Value::Text(String::from_sql(kind, bytes)?),
            _ => Value::Bytes(Bytes::copy_from_slice(bytes)),
        })
    }

    fn from_sql_null(_: &Type) -> Converted<Self> {
        Ok(Value::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

#[async_trait]
impl Sql for Connection {
    async fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Record>> {
        // Unprepared, so that it also works in a failed transaction.
        if matches!(sql, "begin" | "commit" | "rollback") {
            return self.run(sql).await.map(|()| Vec::new());
        }
        let parameters: Vec<_> = parameters.iter().map(|value| value as _).collect();
        let rows = self.rows(&self.in_control_schema(sql), &parameters).await?;
        let record = |row: &Row| (0..row.len()).map(|at| self.checked(row.try_get(at))).collect::<Result<Vec<_>>>();
        rows.iter().map(|row| Ok(Record(record(row)?.into_iter()))).collect()
    }

    async fn insert_numbered(&self, sql: &str, parameters: &[Value], column: &str) -> Result<u64> {
        let mut drawn = self.query(&format!("{sql} returning {column}"), parameters).await?;
        drawn.first_mut().ok_or_else(|| self.refuse("a control table dropped a row"))?.int()
    }
}
