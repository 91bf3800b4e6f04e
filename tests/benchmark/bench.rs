//! qrep beside PostgreSQL's own logical replication, on the same servers in one run.
//!
//! `cargo bench --bench drain -- [WORKLOAD…] [--scale FACTOR]`

mod contender;
mod drain;
mod latency;
mod native;
mod workloads;

use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use qrep_deploy::{Error, Sandbox};

use contender::Entrant;
use workloads::{WORKLOADS, Workload};

const LATENCY: &str = "latency";

const SETTINGS: &[(&str, &str)] = &[
    // The tables fit in memory, and no checkpoint falls inside a measurement.
    ("shared_buffers", "1GB"),
    ("max_wal_size", "16GB"),
    ("checkpoint_timeout", "1h"),
    // Otherwise PostgreSQL may wait five seconds before it starts a subscription's worker, and be charged for them.
    ("wal_retrieve_retry_interval", "20ms"),
];

/// Drains a backlog with PostgreSQL's logical replication and with qrep, and compares their speed.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench drain --")]
struct Arguments {
    /// What to measure; everything if none is named
    #[arg(value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.name).chain([LATENCY])))]
    workloads: Vec<String>,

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
    let sandbox = Sandbox::start(SETTINGS)?;
    let version = sandbox.source.admin()?.value("show server_version")?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    println!("PostgreSQL {version}, {cores} cores for all processes, scale {}", arguments.scale);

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

/// Returns qrep's speed as a multiple of PostgreSQL's, if both ran.
fn report_drain(sandbox: &Sandbox, workload: &Workload, arguments: &Arguments) -> Result<Option<f64>, Error> {
    let scale = Scale(arguments.scale);
    println!("\n{}: {} ({} row changes)", workload.name, workload.summary, workload.row_changes(scale));
    let mut rates = Vec::new();
    for entrant in arguments.entrants() {
        let result = drain::measure(sandbox, entrant, workload, scale)?;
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
        println!("  {:<7}{}", entrant.name(), latency::measure(sandbox, entrant, Scale(arguments.scale))?);
    }
    Ok(())
}
