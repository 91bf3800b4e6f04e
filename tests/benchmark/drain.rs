//! Throughput: the time from starting replication until the target has caught up with a backlog.

use std::fmt;
use std::time::Instant;

use qrep_deploy::{Connection, Database, Engine, Error, LoadPhase, Sandbox, Server, Usage};

use crate::Scale;
use crate::contender::{Contender, Entrant};
use crate::workloads::{Work, Workload};

pub struct Drain {
    row_changes: u64,
    seconds: f64,
    server_cpu_seconds: Vec<(&'static str, f64)>,
    programs: Vec<(&'static str, Usage)>,
}

pub fn measure(
    sandbox: &Sandbox,
    engine: Engine,
    entrant: Entrant,
    workload: &Workload,
    scale: Scale,
) -> Result<Drain, Error> {
    let mut contender = entrant.enter(sandbox, engine)?;
    prepare(contender.as_mut(), engine, workload, scale)?;

    let usages = |contender: &dyn Contender| {
        let [source, target] = contender.sites().map(Database::server);
        let broker = (entrant == Entrant::Qrep).then_some(&sandbox.broker.server);
        [source, target].into_iter().chain(broker).map(Server::usage).collect::<Result<Vec<_>, _>>()
    };

    let (before, began) = (usages(contender.as_ref())?, Instant::now());
    contender.start()?;
    contender.catch_up()?;
    let seconds = began.elapsed().as_secs_f64();
    let (after, programs) = (usages(contender.as_ref())?, contender.programs()?);

    let [source, target] = contender.sites();
    for table in workload.tables {
        source.require_equal(target, table)?;
    }
    let spent = before.iter().zip(&after).map(|(before, after)| after.cpu_seconds - before.cpu_seconds);
    let server_cpu_seconds = ["source", "target", "broker"].into_iter().zip(spent).collect();
    Ok(Drain { row_changes: workload.row_changes(scale), seconds, server_cpu_seconds, programs })
}

/// Leaves replication stopped, with the work waiting at the source.
fn prepare(contender: &mut dyn Contender, engine: Engine, workload: &Workload, scale: Scale) -> Result<(), Error> {
    let backlog = match workload.work {
        Work::Backlog { transactions, .. } => Some(scale.of(transactions)),
        Work::OneTransaction => Some(1),
        Work::InitialLoad => None,
    };
    let (analyze, flush) = match engine {
        Engine::Postgres => ("vacuum analyze", "checkpoint"),
        Engine::MariaDb | Engine::MySql => {
            ("analyze local table", "flush local tables :tables for export; unlock tables")
        }
    };

    let (sql, tables) = (workload.sql(engine), workload.tables.join(", "));
    let contents = workload.expand(sql.contents, engine, scale);
    let [source, target] = contender.sites();
    for (site, contents) in [(source, contents.as_str()), (target, if backlog.is_some() { &contents } else { "" })] {
        let mut connection = seeded(site)?;
        connection.run(sql.schema)?;
        connection.run(contents)?;
        connection.run(&format!("{analyze} {tables}"))?;
    }

    if let Some(transactions) = backlog {
        contender.subscribe(workload.tables, LoadPhase::None)?;
        // Whatever a first start costs is not part of draining.
        contender.start()?;
        contender.catch_up()?;
        contender.stop()?;
        seeded(contender.sites()[0])?.commit_many(transactions, &workload.expand(sql.transaction, engine, scale))?;
    } else {
        contender.subscribe(workload.tables, LoadPhase::Internal)?;
    }
    contender.sites().into_iter().try_for_each(|site| site.admin()?.run(&flush.replace(":tables", &tables)))
}

fn seeded(site: &Database) -> Result<Connection, Error> {
    let mut connection = site.connect()?;
    connection.run(match site.engine() {
        Engine::Postgres => "select setseed(0.5)",
        Engine::MariaDb | Engine::MySql => "set rand_seed1 = 123456789, rand_seed2 = 987654321",
    })?;
    Ok(connection)
}

impl Drain {
    pub fn rows_per_second(&self) -> f64 {
        self.row_changes as f64 / self.seconds
    }
}

impl fmt::Display for Drain {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let servers = self.server_cpu_seconds.iter().map(|(name, seconds)| format!("{name} {seconds:.1}"));
        let programs = self
            .programs
            .iter()
            .map(|(name, usage)| format!("{name} {:.1} (peak {} MiB)", usage.cpu_seconds, usage.peak_bytes >> 20));
        let costs = servers.chain(programs).collect::<Vec<_>>().join(", ");
        write!(f, "{:>9.0} rows/s {:>7.2} s   CPU seconds: {costs}", self.rows_per_second(), self.seconds)
    }
}
