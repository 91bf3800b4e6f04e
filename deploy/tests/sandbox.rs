//! The sandbox's own promises: servers come back from a crash, and nothing is left behind.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use qrep_deploy::{Databases, Engine, Error, Pair, Postgres, RabbitMq, poll};

const FOLDER: &str = "show data_directory";

#[test]
fn postgres_keeps_its_data_through_a_crash_and_leaves_nothing() -> Result<(), Error> {
    let postgres = Postgres::start(&[])?;
    let folder = postgres.admin()?.value(FOLDER)?;
    let database = postgres.create_database()?;
    database
        .connect()?
        .run("create table kept as select 7 as a, null::int as b; set session_replication_role = replica")?;

    postgres.server.crash()?;
    assert!(database.connect().is_err());
    postgres.server.start()?;
    assert!(postgres.server.log().contains("automatic recovery"));
    assert_eq!(database.connect()?.query("table kept")?, ["7|NULL"]);
    assert!(postgres.server.usage()?.peak_bytes > 0);

    drop(database);
    drop(postgres);
    assert!(!Path::new(&folder).exists());
    Ok(())
}

#[test]
fn tables_are_equal_whatever_their_order_but_not_whatever_their_duplicates() -> Result<(), Error> {
    let postgres = Postgres::start(&[])?;
    let (one, other) = (postgres.create_database()?, postgres.create_database()?);
    one.connect()?.run("create table t (a int, b text); insert into t values (1, 'x'), (1, 'x'), (2, null)")?;
    other.connect()?.run("create table t (b text, a int); insert into t values (null, 2), ('x', 1), ('x', 1)")?;
    one.require_equal(&other, "t")?;

    other.connect()?.run("update t set a = 3 where a = 1")?;
    assert!(matches!(one.require_equal(&other, "t"), Err(Error::TablesDiffer { .. })));
    Ok(())
}

#[test]
fn mariadb_keeps_its_data_through_a_crash_and_leaves_nothing() -> Result<(), Error> {
    let databases = Databases::new(|_| &[]);
    let [one, other] = databases.create(Pair::both(Engine::MariaDb))?;
    let folder = one.admin()?.value("select @@datadir")?;
    one.connect()?.run("create table t (a float, b text); insert into t values (1.0000001, 'x'), (2, null)")?;
    other.connect()?.run("create table t (b text, a float); insert into t values (null, 2), ('x', 1.0000001)")?;

    one.server().crash()?;
    assert!(one.connect().is_err());
    one.server().start()?;
    one.require_equal(&other, "t")?;
    // The server itself takes each of these for the old value.
    for change in ["b = 'X'", "b = 'x '", "b = 'x', a = 1"] {
        other.connect()?.run(&format!("update t set {change} where b = 'x'"))?;
        assert!(matches!(one.require_equal(&other, "t"), Err(Error::TablesDiffer { .. })), "{change}");
    }

    drop((one, other));
    drop(databases);
    assert!(!Path::new(&folder).exists());
    Ok(())
}

#[test]
fn a_mariadb_server_is_wiped_for_its_next_user() -> Result<(), Error> {
    let databases = Databases::new(|_| &[]);
    let pair = Pair { source: Engine::MariaDb, target: Engine::Postgres };
    let [first, _] = databases.create(pair)?;
    first.set_global("binlog_format", "MIXED")?;
    let mut left_open = first.connect()?;
    left_open.run("create database asn; create table t (a int); begin; insert into t values (1)")?;
    let error = first.connect()?.run("do 1; select 2; do 3; select a from absent").unwrap_err();
    assert!(matches!(error, Error::Sql { cause, .. } if cause.contains("absent")));
    let endpoint = first.endpoint();
    drop(first);

    let [second, _] = databases.create(pair)?;
    assert_eq!(second.endpoint(), endpoint);
    assert_eq!(second.connect()?.query("show tables; show databases like 'asn'; select @@binlog_format")?, ["ROW"]);
    Ok(())
}

#[test]
fn the_broker_raises_alarms_and_comes_back_from_a_crash() -> Result<(), Error> {
    let broker = RabbitMq::start()?;
    drop(broker.raise_memory_alarm()?);
    poll("the alarm to be logged", Duration::from_secs(10), || {
        Ok(broker.server.log().contains("memory resource limit alarm cleared").then_some(()))
    })?;

    broker.server.crash()?;
    broker.server.start()?;
    broker.create_vhost().map(drop)
}

#[test]
fn a_server_does_not_outlive_a_killed_owner() -> Result<(), Error> {
    const NAME: &str = "a_server_does_not_outlive_a_killed_owner";
    const IS_OWNER: &str = "QREP_TEST_IS_OWNER";
    if env::var_os(IS_OWNER).is_some() {
        let postgres = Postgres::start(&[])?;
        let mut admin = postgres.admin()?;
        eprintln!(
            "{}\n{}",
            admin.value(FOLDER)?,
            admin.value("select split_part(pg_read_file('postmaster.pid'), E'\\n', 1)")?
        );
        thread::sleep(Duration::from_secs(60));
        return Ok(());
    }

    let mut command = Command::new(env::current_exe().unwrap());
    command.args([NAME, "--nocapture"]).env(IS_OWNER, "1").stdout(Stdio::null()).stderr(Stdio::piped());
    let mut owner = command.spawn().unwrap();
    let mut lines = BufReader::new(owner.stderr.take().unwrap()).lines().map(Result::unwrap);
    let traces = [lines.next().unwrap(), format!("/proc/{}", lines.next().unwrap())];
    assert!(traces.iter().all(|trace| Path::new(trace).exists()), "{traces:?}");

    owner.kill().unwrap();
    owner.wait().unwrap();
    poll("the server and its folder to go", Duration::from_secs(20), || {
        Ok(traces.iter().all(|trace| !Path::new(trace).exists()).then_some(()))
    })
}
