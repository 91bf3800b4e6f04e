//! What every program does the same way: finding the site file, logging, retrying, stopping and exiting.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::definition::DEFAULT_CONTROL_SCHEMA;
use crate::site::{Server, Site};
use crate::{Error, Kind, Outcome, Result};

#[derive(Debug, clap::Args)]
pub struct SiteArgs {
    /// The site file
    #[arg(long, global = true, env = "QREP_CONFIG", default_value = "qrep.toml", value_name = "FILE")]
    config: PathBuf,
}

impl SiteArgs {
    pub fn load(&self) -> Result<Site> {
        Ok(Site::load(&self.config)?)
    }
}

#[derive(Debug, clap::Args)]
pub struct ServiceArgs {
    /// A server in the site file
    #[arg(long, value_name = "NAME")]
    server: String,
    /// The schema of the control tables
    #[arg(long, default_value = DEFAULT_CONTROL_SCHEMA, value_name = "NAME")]
    schema: String,
    /// Keep Prometheus counters in this file, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE")]
    metrics_file: Option<PathBuf>,
    #[command(flatten)]
    site: SiteArgs,
}

/// Runs `work` to its end, and turns its result into the exit status: `Ok(false)` is "not fine".
pub fn main(mut runtime: tokio::runtime::Builder, work: impl Future<Output = Result<bool>>) -> ExitCode {
    let result = runtime.enable_all().build().map_err(|error| Kind::Unreachable.because(error)).and_then(|runtime| {
        let result = runtime.block_on(work);
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(fine) => ExitCode::from(u8::from(!fine)),
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(if error.outcome() == Outcome::Exit { 2 } else { 1 })
        }
    }
}

pub fn log_to_stderr() {
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    // The libraries log the same errors that they return.
    let ours = Targets::new().with_target("qrep", tracing::Level::INFO);
    tracing_subscriber::registry().with(lines.with_ansi(std::io::stderr().is_terminal())).with(ours).init();
}

/// Prints a result. A reader that has gone away, such as `head`, is no error.
pub fn say(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

impl ServiceArgs {
    /// Runs `service` on the chosen server and control schema until SIGTERM or Ctrl-C.
    ///
    /// Stopping is dropping it: both services are built to be killed at any moment.
    pub async fn serve(self, service: impl AsyncFnOnce(Server, String) -> Error) -> Result<bool> {
        let listen = |kind| signal(kind).map_err(|error| Kind::Unreachable.because(error));
        let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
        log_to_stderr();
        let server = self.site.load()?.server(&self.server)?.clone();
        server.url.expose()?;
        server.qmanager.url.expose()?;
        if let Some(path) = self.metrics_file {
            write_metrics(&path)?;
            tokio::spawn(keep_writing_metrics(path));
        }
        tokio::select! {
            error = service(server, self.schema.to_lowercase()) => return Err(error),
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopped on request");
        Ok(true)
    }
}

fn write_metrics(path: &Path) -> Result<()> {
    let text = prometheus::TextEncoder::new().encode_to_string(&prometheus::gather()).unwrap_or_default();
    let draft = path.with_added_extension("new");
    std::fs::write(&draft, text)
        .and_then(|()| std::fs::rename(&draft, path))
        .map_err(|error| Kind::Usage.because(format_args!("cannot write {}: {error}", path.display())))
}

async fn keep_writing_metrics(path: PathBuf) {
    let mut retry = Retry::default();
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if let Err(error) = write_metrics(&path) {
            retry.after(&error).await;
        }
    }
}

/// Registers a counter with one value for each queue map.
pub fn counter(name: &str, help: &str) -> prometheus::IntCounterVec {
    prometheus::register_int_counter_vec!(name, help, &["qmap"]).expect("each counter is registered once")
}

/// Paces attempts, and logs a lasting cause once instead of at every attempt.
#[derive(Default)]
pub struct Retry {
    cause: String,
    pause: Duration,
    last: Option<std::time::Instant>,
}

impl Retry {
    const SHORTEST: Duration = Duration::from_millis(20);
    const LONGEST: Duration = Duration::from_secs(1);

    pub async fn after(&mut self, error: &Error) {
        let had_recovered = self.last.is_none_or(|last| last.elapsed() > 15 * Self::LONGEST);
        if had_recovered || self.cause != error.message {
            match error.outcome() {
                Outcome::Retry => tracing::warn!("{error}; trying again"),
                Outcome::Conflict | Outcome::Stop | Outcome::Exit => tracing::error!("{error}"),
            }
            self.cause.clone_from(&error.message);
        }
        self.pause = if had_recovered { Self::SHORTEST } else { (self.pause * 2).min(Self::LONGEST) };
        tokio::time::sleep(self.pause).await;
        self.last = Some(std::time::Instant::now());
    }
}
