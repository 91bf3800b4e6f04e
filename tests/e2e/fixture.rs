//! One-way replication on servers that all tests share, with assertions that panic at the caller's line.
//!
//! Every test also checks, as it ends, that no program printed a password.

use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::thread;
use std::time::{Duration, Instant};

use qrep_deploy::{
    Connection, Database, Engine, Error, LoadPhase, OneWay, Output, Pair, Role, Sandbox, Settings, Writer, poll,
};

use crate::seat::Seat;

pub const PATIENCE: Duration = Duration::from_secs(90);

/// An expression for a `bytea` of that size which does not compress, and which differs for each `seed`.
pub fn noise(kilobytes: u32, seed: &str) -> String {
    let pieces = format!("generate_series(1, {kilobytes} * 16) piece");
    format!("(select string_agg(sha512(int8send({seed}) || int4send(piece)), '' order by piece) from {pieces})")
}

const POSTGRES: Pair = Pair::both(Engine::Postgres);

/// The tests crash processes, never the machine, so the servers flush as little as the programs let them.
fn settings(engine: Engine) -> Settings {
    match engine {
        // Little memory, so that the server streams the huge transactions before they commit.
        Engine::Postgres => &[("fsync", "off"), ("logical_decoding_work_mem", "4MB")],
        Engine::MariaDb => &[("debug_no_sync", "ON"), ("innodb_flush_method", "nosync")],
        Engine::MySql => &[("innodb_flush_method", "nosync")],
    }
}

static SANDBOX: LazyLock<Result<Sandbox, Error>> = LazyLock::new(|| Sandbox::start(settings));
static TURN: RwLock<()> = RwLock::new(());

#[expect(dead_code, reason = "the guards are held, not read")]
enum Turn {
    Shared(RwLockReadGuard<'static, ()>),
    Alone(RwLockWriteGuard<'static, ()>),
}

/// Like `unwrap`, but prints the error as a user would see it.
pub trait OrFail<T> {
    fn or_fail(self) -> T;
}

impl<T> OrFail<T> for Result<T, Error> {
    #[track_caller]
    fn or_fail(self) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("{error}"),
        }
    }
}

pub struct Fixture {
    sites: OneWay<'static>,
    pub sandbox: &'static Sandbox,
    _turn: Turn,
    _seat: Option<Seat>,
}

impl Fixture {
    /// Runs `schema` at two PostgreSQL sites. Nothing is subscribed or started.
    #[track_caller]
    pub fn new(schema: &str) -> Self {
        Self::between(POSTGRES, schema)
    }

    /// As [`Self::new`], on any engines. A MySQL or MariaDB server is the test's own, to reconfigure or take down.
    #[track_caller]
    pub fn between(pair: Pair, schema: &str) -> Self {
        let seat = (pair != POSTGRES).then(Seat::take);
        Self::during(Turn::Shared(TURN.read().unwrap_or_else(PoisonError::into_inner)), seat, pair, schema)
    }

    /// For a test that would disturb others: one that takes a server down, or that keeps a transaction open at the
    /// source, where creating a slot waits for those of every database.
    #[track_caller]
    pub fn alone(schema: &str) -> Self {
        Self::during(Turn::Alone(TURN.write().unwrap_or_else(PoisonError::into_inner)), None, POSTGRES, schema)
    }

    /// Runs `schema` at both sites, and has `tables` flowing.
    #[track_caller]
    pub fn replicating(schema: &str, tables: &[&str]) -> Self {
        Self::replicating_between(POSTGRES, schema, tables)
    }

    #[track_caller]
    pub fn replicating_between(pair: Pair, schema: &str, tables: &[&str]) -> Self {
        let mut test = Self::between(pair, schema);
        test.replicate(tables);
        test
    }

    #[track_caller]
    fn during(turn: Turn, seat: Option<Seat>, pair: Pair, schema: &str) -> Self {
        let sandbox = SANDBOX.as_ref().unwrap_or_else(|error| panic!("{error}"));
        // A test that failed may have left it down.
        sandbox.broker.server.start().or_fail();
        let binaries = Path::new(env!("CARGO_BIN_EXE_qrep")).with_file_name("");
        let test = Self { sites: OneWay::new(sandbox, pair, &binaries).or_fail(), sandbox, _turn: turn, _seat: seat };
        test.at_source(schema);
        test.at_target(schema);
        test
    }

    /// Subscribes the tables, starts the programs and waits for the load.
    #[track_caller]
    pub fn replicate(&mut self, tables: &[&str]) {
        self.subscribe(tables, LoadPhase::Internal).or_fail();
        self.start_and_settle();
    }

    #[track_caller]
    pub fn start_and_settle(&mut self) {
        self.start_both().or_fail();
        self.settle();
    }

    /// See [`Connection::run`].
    #[track_caller]
    pub fn at_source(&self, sql: &str) {
        self.source.connect().or_fail().run(sql).or_fail();
    }

    /// See [`Connection::run`].
    #[track_caller]
    pub fn at_target(&self, sql: &str) {
        self.target.connect().or_fail().run(sql).or_fail();
    }

    /// Commits each transaction while the programs are stopped, so that they meet all of them at once and fold them.
    #[track_caller]
    pub fn as_backlog(&mut self, transactions: &[&str]) {
        self.while_stopped(|source| transactions.iter().try_for_each(|sql| source.run(sql)));
    }

    /// As [`Self::as_backlog`], for [`Connection::commit_many`].
    #[track_caller]
    pub fn as_long_backlog(&mut self, count: u64, statements: &str) {
        self.while_stopped(|source| source.commit_many(count, statements));
    }

    #[track_caller]
    fn while_stopped(&mut self, write: impl FnOnce(&mut Connection) -> Result<(), Error>) {
        for role in Role::BOTH {
            self.stop(role).or_fail();
        }
        write(&mut self.source.connect().or_fail()).or_fail();
        self.start_both().or_fail();
    }

    /// Starts some 200 transactions a second at the source.
    #[track_caller]
    pub fn keep_writing(&self, transaction: impl Fn(u32) -> String + Send + 'static) -> Writer {
        Writer::start(self.source.connect().or_fail(), Duration::from_millis(5), transaction)
    }

    /// Kills a program with SIGKILL and starts it again.
    #[track_caller]
    pub fn kill_and_restart(&mut self, role: Role) {
        self.kill(role).or_fail();
        self.start(role, &[]).or_fail();
    }

    /// `qrep wait` must succeed, with no program having ended.
    #[track_caller]
    pub fn settle(&mut self) {
        let waited = self.wait(PATIENCE).or_fail();
        self.require_alive().or_fail();
        assert_exit(&waited, 0, &[]);
    }

    /// Settles, and then checks what a query returns at the target.
    #[track_caller]
    pub fn expect(&mut self, query: &str, rows: &[&str]) {
        self.settle();
        self.expect_now(query, rows);
    }

    #[track_caller]
    pub fn expect_now(&self, query: &str, rows: &[&str]) {
        assert_eq!(self.target.connect().or_fail().query(query).or_fail(), rows, "at the target: {query}");
    }

    /// Settles, and then checks that a query returns the same at both sites, which may be on any engines.
    #[track_caller]
    pub fn expect_same(&mut self, query: &str) {
        let at_source = self.source.connect().or_fail().query(query).or_fail();
        assert!(!at_source.is_empty(), "the source has nothing to compare: {query}");
        self.settle();
        self.expect_now(query, &at_source.iter().map(String::as_str).collect::<Vec<_>>());
    }

    /// Settles, and then checks that the tables hold the same rows at both sites. As the source wins any conflict,
    /// equal tables could hide a change that was applied twice or out of order, so there must have been none.
    #[track_caller]
    pub fn expect_equal(&mut self, tables: &[&str]) {
        self.expect_converged(tables);
        self.expect_no_exceptions();
    }

    #[track_caller]
    pub fn expect_no_exceptions(&self) {
        self.expect_now("select subname, reason, operation, source_row from asn.ibmqrep_exceptions limit 5", &[]);
    }

    /// As [`Self::expect_equal`], where conflicts or errors are allowed.
    #[track_caller]
    pub fn expect_converged(&mut self, tables: &[&str]) {
        self.settle();
        for table in tables {
            if let Err(error) = self.source.require_equal(&self.target, table) {
                panic!("{error}\n{}", self.differences(table).or_fail());
            }
        }
    }

    /// Replication must have stopped on an error, and `qrep status` must give all of `words` as the cause.
    #[track_caller]
    pub fn expect_stop(&mut self, words: &[&str]) {
        let began = Instant::now();
        assert_exit(&self.wait(PATIENCE).or_fail(), 1, &[]);
        assert!(began.elapsed() < PATIENCE, "qrep wait sat out its timeout instead of reporting the stop");
        self.expect_qrep(&["status"], 1, words);
        self.require_alive().or_fail();
    }

    #[track_caller]
    pub fn expect_qrep(&self, arguments: &[&str], code: i32, words: &[&str]) -> Output {
        let output = self.qrep(arguments).or_fail();
        assert_exit(&output, code, words);
        output
    }

    /// For causes that take a moment to be noticed: `qrep status` must come to exit 1, giving all of `words`.
    #[track_caller]
    pub fn expect_unhealthy_soon(&self, words: &[&str]) {
        poll(&format!("qrep status to fail and mention {words:?}"), PATIENCE, || {
            thread::sleep(Duration::from_millis(200));
            let output = self.qrep(&["status"])?;
            Ok((output.status.code() == Some(1) && mentions(&output, words)).then_some(()))
        })
        .or_fail();
    }

    #[track_caller]
    pub fn expect_script(&self, statements: &str, code: i32, words: &[&str]) {
        assert_exit(&self.asnclp(&[], statements).or_fail(), code, words);
    }

    #[track_caller]
    pub fn assert_no_password(&self, text: &str) {
        for password in [self.source.password(), self.target.password(), self.sandbox.broker.password()] {
            assert!(!text.contains(password), "there is a password in:\n{text}");
        }
    }

    fn differences(&self, table: &str) -> Result<String, Error> {
        let query = format!("select left({}, 300) from {table} order by 1", self.source.row_expression(table)?);
        let (source, target) = (self.source.connect()?.query(&query)?, self.target.connect()?.query(&query)?);
        let same = source.iter().zip(&target).take_while(|(one, other)| one == other).count();
        let [source, target] = [&source, &target].map(|rows| rows.iter().skip(same).take(3).collect::<Vec<_>>());
        Ok(format!("From the first difference, the source has {source:#?} and the target has {target:#?}"))
    }
}

impl Deref for Fixture {
    type Target = OneWay<'static>;

    fn deref(&self) -> &Self::Target {
        &self.sites
    }
}

impl DerefMut for Fixture {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.sites
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        let transcript = self.programs.transcript();
        if thread::panicking() {
            eprintln!("What the programs printed:\n{transcript}");
            return;
        }
        self.assert_no_password(&transcript);
    }
}

/// Checks the exit status, and that the output has all of `words` in any letter case.
#[track_caller]
pub fn assert_exit(output: &Output, code: i32, words: &[&str]) {
    let Output { command, status, .. } = output;
    assert!(status.code() == Some(code), "{command} ended with {status}, not {code}:\n{}", output.text());
    assert!(mentions(output, words), "{command} does not mention all of {words:?}:\n{}", output.text());
}

fn mentions(output: &Output, words: &[&str]) -> bool {
    let text = output.text().to_lowercase();
    words.iter().all(|word| text.contains(&word.to_lowercase()))
}

/// Waits until a boolean expression is true in a database.
#[track_caller]
pub fn wait_until(database: &Database, condition: &str) {
    let mut connection = database.connect().or_fail();
    poll(condition, PATIENCE, || Ok(connection.holds(condition)?.then_some(()))).or_fail();
}

/// Waits until qcapture has let go of everything committed so far, which it may do only once the broker has it.
#[track_caller]
pub fn wait_until_published(source: &Database) {
    let now = source.connect().or_fail().value("select pg_current_wal_lsn()").or_fail();
    wait_until(
        source,
        &format!(
            "bool_and(confirmed_flush_lsn >= '{now}') from pg_replication_slots where database = current_database()"
        ),
    );
}
