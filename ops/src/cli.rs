//! The command line.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use qrep_common::Result;
use qrep_common::program::{self, SiteArgs, say};
use qrep_common::site::Site;

use crate::report::Report;
use crate::view::Scope;
use crate::{resume, status, wait};

/// Watches and steers replication
#[derive(Parser)]
#[command(name = "qrep", version)]
struct Command {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    site: SiteArgs,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Verb {
    /// Show programs, queues and subscriptions; exit 1 if anything is down, stopped or stale
    Status,
    /// Return once everything committed before the call is applied
    Wait {
        /// Give up after this long; without it, wait for ever
        #[arg(long, value_name = "SECONDS", value_parser = seconds)]
        timeout: Option<Duration>,
    },
    /// Try the stopped queues again, and return once they are past what stopped them
    Resume {
        /// Give up after this long
        #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "60")]
        timeout: Duration,
    },
    /// Start two databases and a broker on this machine, and replicate between them
    Demo,
}

#[derive(Args)]
struct Format {
    /// Report as JSON
    #[arg(long, global = true)]
    json: bool,
}

impl Format {
    fn print(&self, report: impl Report) -> bool {
        if self.json {
            say(format_args!("{:#}", serde_json::json!(report)));
        } else {
            say(&report);
        }
        report.is_fine()
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|number| Duration::try_from_secs_f64(number).ok());
    duration.ok_or("expected a number of seconds, such as 30 or 0.5")
}

pub fn main() -> ExitCode {
    let Command { verb, site, scope, format } = Command::parse();
    match verb {
        Verb::Status => run(&site, &scope, &format, async |site| status::run(site, &scope).await),
        Verb::Wait { timeout } => run(&site, &scope, &format, async |site| wait::run(site, &scope, timeout).await),
        Verb::Resume { timeout } => run(&site, &scope, &format, async |site| resume::run(site, &scope, timeout).await),
        Verb::Demo => demo().map_or_else(
            |error| {
                eprintln!("error: {error}");
                ExitCode::FAILURE
            },
            |()| ExitCode::SUCCESS,
        ),
    }
}

fn run<R: Report>(
    site: &SiteArgs,
    scope: &Scope,
    format: &Format,
    verb: impl AsyncFnOnce(&Site) -> Result<R>,
) -> ExitCode {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(1);
    program::main(runtime, async {
        let site = site.load()?;
        if let Some(name) = &scope.server {
            site.server(name)?;
        }
        Ok(format.print(verb(&site).await?))
    })
}

/// The sandbox blocks, so it must not run inside an asynchronous runtime.
fn demo() -> Result<(), Box<dyn std::error::Error>> {
    let own = std::env::current_exe().map_err(|error| format!("cannot find the folder of this program: {error}"))?;
    Ok(qrep_deploy::demo::run(own.parent().unwrap_or(Path::new(".")))?)
}
