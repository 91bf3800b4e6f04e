//! qrep beside the server's own replication, on the same servers in one run.
//!
//! `cargo bench --bench drain -- [WORKLOAD…] [--engine ENGINE] [--scale FACTOR]`

mod contender;
mod drain;
mod latency;
mod native;
mod workloads;

use std::process::ExitCode;

use clap::Parser;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use qrep_deploy::{Engine, Error, Pair, Sandbox, Settings};

use contender::Entrant;
use workloads::{WORKLOADS, Workload};

const LATENCY: &str = "latency";

const POSTGRES: Settings = &[
    // The tables fit in memory, and no checkpoint falls inside a measurement.
    ("shared_buffers", "1GB"),
    ("max_wal_size", "16GB"),
    ("checkpoint_timeout", "1h"),
    // Otherwise PostgreSQL may wait five seconds before it starts a subscription's worker, and be charged for them.
    ("wal_retrieve_retry_interval", "20ms"),
];

const MARIADB: Settings = &[
    ("innodb_buffer_pool_size", "1G"),
    ("innodb_log_file_size", "2G"),
    // MySQL's default. Without it, only qrep's writes would go to the target's binary log.
    ("log_slave_updates", "ON"),
];

const MYSQL: Settings = &[
    ("innodb_buffer_pool_size", "1G"),
    ("innodb_redo_log_capacity", "2G"),
    // The native load goes through a file.
    ("secure_file_priv", ""),
];

fn settings(engine: Engine) -> Settings {
    match engine {
        Engine::Postgres => POSTGRES,
        Engine::MariaDb => MARIADB,
        Engine::MySql => MYSQL,
    }
}

/// Drains a backlog with the server's own replication and with qrep, and compares their speed.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench drain --")]
struct Arguments {
    /// What to measure; everything if none is named
    #[arg(value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.name).chain([LATENCY])))]
    workloads: Vec<String>,

    /// The servers at both sites
    #[arg(long, default_value = "postgres", value_parser = engine_parser())]
    engine: Engine,

    /// Multiplies the size of every table, backlog and sample
    #[arg(long, default_value_t = 1.0, value_parser = positive)]
    scale: f64,

    /// Measure one of the two, and print no ratio
    #[arg(long)]
    only: Option<Entrant>,

    /// `cargo bench` passes this to every benchmark
    #[arg(long, hide = true)]
    bench: bool,
}

impl Arguments {
    fn wants(&self, name: &str) -> bool {
        self.workloads.is_empty() || self.workloads.iter().any(|wanted| wanted == name)
    }

    fn entrants(&self) -> Vec<Entrant> {
        self.only.map_or(vec![Entrant::Native, Entrant::Qrep], |only| vec![only])
    }
}

#[derive(Clone, Copy)]
struct Scale(f64);

impl Scale {
    fn of(self, count: u64) -> u64 {
        (count as f64 * self.0).ceil() as u64
    }
}

fn engine_parser() -> impl TypedValueParser<Value = Engine> {
    PossibleValuesParser::new(["postgres", "mariadb", "mysql"]).map(|name| match name.as_str() {
        "mariadb" => Engine::MariaDb,
        "mysql" => Engine::MySql,
        _ => Engine::Postgres,
    })
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|factor: &f64| factor.is_finite() && *factor > 0.0).ok_or("give a number above 0")
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &Arguments) -> Result<(), Error> {
    let sandbox = Sandbox::start(settings)?;
    let engine = arguments.engine;
    let version_query = if engine == Engine::Postgres { "show server_version" } else { "select version()" };
    let version = sandbox.databases.create(Pair::both(engine))?[0].admin()?.value(version_query)?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    println!("{engine} {version}, {cores} cores for all processes, scale {}", arguments.scale);

    let mut ratios = Vec::new();
    for workload in WORKLOADS.iter().filter(|workload| arguments.wants(workload.name)) {
        ratios.extend(report_drain(&sandbox, workload, arguments)?);
    }
    if ratios.len() > 1 {
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        println!("\nGeometric mean of {} ratios: {mean:.2}", ratios.len());
    }
    if arguments.wants(LATENCY) {
        report_latency(&sandbox, arguments)?;
    }
    Ok(())
}

/// Returns qrep's speed as a multiple of the server's own, if both ran.
fn report_drain(sandbox: &Sandbox, workload: &Workload, arguments: &Arguments) -> Result<Option<f64>, Error> {
    let scale = Scale(arguments.scale);
    println!("\n{}: {} ({} row changes)", workload.name, workload.summary, workload.row_changes(scale));
    let mut rates = Vec::new();
    for entrant in arguments.entrants() {
        let result = drain::measure(sandbox, arguments.engine, entrant, workload, scale)?;
        println!("  {:<7}{result}", entrant.name());
        rates.push(result.rows_per_second());
    }
    let [native, qrep] = rates[..] else { return Ok(None) };
    println!("  {:<7}{:>9.2}", "ratio", qrep / native);
    Ok(Some(qrep / native))
}

fn report_latency(sandbox: &Sandbox, arguments: &Arguments) -> Result<(), Error> {
    println!("\n{LATENCY}: from commit at the source until visible at the target");
    for entrant in arguments.entrants() {
        println!(
            "  {:<7}{}",
            entrant.name(),
            latency::measure(sandbox, arguments.engine, entrant, Scale(arguments.scale))?
        );
    }
    Ok(())
}
