//! Throughput: the time from starting replication until the target has caught up with a backlog.

use std::fmt;
use std::time::Instant;

use qrep_deploy::{Connection, Database, Error, LoadPhase, Sandbox, Usage};

use crate::Scale;
use crate::contender::{Contender, Entrant};
use crate::workloads::{Work, Workload};

pub struct Drain {
    row_changes: u64,
    seconds: f64,
    server_cpu_seconds: Vec<(&'static str, f64)>,
    programs: Vec<(&'static str, Usage)>,
}

pub fn measure(sandbox: &Sandbox, entrant: Entrant, workload: &Workload, scale: Scale) -> Result<Drain, Error> {
    let mut contender = entrant.enter(sandbox)?;
    prepare(contender.as_mut(), workload, scale)?;

    let mut servers = vec![("source", &sandbox.source.server), ("target", &sandbox.target.server)];
    if entrant == Entrant::Qrep {
        servers.push(("broker", &sandbox.broker.server));
    }
    let usages = || servers.iter().map(|(_, server)| server.usage()).collect::<Result<Vec<_>, _>>();

    let (before, began) = (usages()?, Instant::now());
    contender.start()?;
    contender.catch_up()?;
    let seconds = began.elapsed().as_secs_f64();
    let (after, programs) = (usages()?, contender.programs()?);

    let [source, target] = contender.sites();
    for table in workload.tables {
        source.require_equal(target, table)?;
    }
    let spent = before.iter().zip(&after).map(|(before, after)| after.cpu_seconds - before.cpu_seconds);
    let server_cpu_seconds = servers.iter().map(|(name, _)| *name).zip(spent).collect();
    Ok(Drain { row_changes: workload.row_changes(scale), seconds, server_cpu_seconds, programs })
}

/// Leaves replication stopped, with the work waiting at the source.
fn prepare(contender: &mut dyn Contender, workload: &Workload, scale: Scale) -> Result<(), Error> {
    let backlog = match workload.work {
        Work::Backlog { transactions, statements, .. } => Some((scale.of(transactions), statements)),
        Work::OneTransaction(statements) => Some((1, statements)),
        Work::InitialLoad => None,
    };

    let contents = workload.expand(workload.contents, scale);
    let [source, target] = contender.sites();
    for (site, contents) in [(source, contents.as_str()), (target, if backlog.is_some() { &contents } else { "" })] {
        let mut connection = seeded(site)?;
        connection.run(workload.schema)?;
        connection.run(contents)?;
        connection.run(&format!("vacuum analyze {}", workload.tables.join(", ")))?;
    }

    if let Some((transactions, statements)) = backlog {
        contender.subscribe(workload.tables, LoadPhase::None)?;
        // Whatever a first start costs is not part of draining.
        contender.start()?;
        contender.catch_up()?;
        contender.stop()?;
        seeded(contender.sites()[0])?.commit_many(transactions, &workload.expand(statements, scale))?;
    } else {
        contender.subscribe(workload.tables, LoadPhase::Internal)?;
    }
    contender.sites().into_iter().try_for_each(|site| site.admin()?.run("checkpoint"))
}

fn seeded(site: &Database) -> Result<Connection, Error> {
    let mut connection = site.connect()?;
    connection.run("select setseed(0.5)")?;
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
