//! The command line, and taking a file or each typed line through the phases.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use qrep_common::program::{self, SiteArgs, say};
use qrep_common::site::Site;
use qrep_common::{Error, Kind, Result};

use crate::connections::Connections;
use crate::failure::{At, Failure, Located};
use crate::settings::{Settings, Task};
use crate::syntax::{self, Diagnostic, MAX_SCRIPT_BYTES, Script, Source, Span};
use crate::{check, execute};

const STANDARD_INPUT: &str = "<stdin>";

/// Runs a script that defines replication
#[derive(Parser)]
#[command(name = "asnclp", version)]
struct Args {
    /// The script; without it, standard input
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Check the script against the servers and print the plan, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Only parse the script; needs no site file
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    site: SiteArgs,
}

pub fn main() -> ExitCode {
    let args = Args::parse();
    program::log_to_stderr();
    // A worker thread closes the last line's connections, and so frees its locks, while the prompt blocks this one.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(1);
    program::main(runtime, run(args))
}

async fn run(args: Args) -> Result<bool> {
    let site = if args.check { None } else { Some(args.site.load()?) };
    let mut interpreter = Interpreter { site, settings: Settings::default(), dry_run: args.dry_run, has_quit: false };
    if args.file.is_none() && io::stdin().is_terminal() {
        return interpreter.prompt().await;
    }
    let (name, text) = read_script(args.file.as_deref())?;
    interpreter.run(&name, &text, syntax::parse).await.map(|()| true)
}

fn unreadable(name: &str, cause: io::Error) -> Error {
    Kind::Usage.because(format_args!("cannot read the script {name}: {cause}"))
}

/// Returns its name and its text.
fn read_script(file: Option<&Path>) -> Result<(String, String)> {
    let name = file.map_or(STANDARD_INPUT.to_owned(), |path| path.display().to_string());
    let input: Box<dyn Read> = match file {
        Some(path) => Box::new(File::open(path).map_err(|cause| unreadable(&name, cause))?),
        None => Box::new(io::stdin()),
    };
    // Enough for the parser to see that it is too large.
    let mut bytes = Vec::new();
    input.take(MAX_SCRIPT_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|cause| unreadable(&name, cause))?;
    let text = String::from_utf8_lossy(&bytes).into_owned();
    if let Err(error) = str::from_utf8(&bytes)
        && bytes.len() <= MAX_SCRIPT_BYTES
    {
        let place = Span { start: error.valid_up_to(), end: error.valid_up_to() };
        let failure = Failure::from(Diagnostic::new("this is not UTF-8 text; save the script as UTF-8", place));
        return Err(failure.render(&Source::new(&name, &text)));
    }
    Ok((name, text))
}

struct Interpreter {
    /// `None` when it only parses.
    site: Option<Site>,
    settings: Settings,
    dry_run: bool,
    has_quit: bool,
}

impl Interpreter {
    /// False if any line failed.
    async fn prompt(&mut self) -> Result<bool> {
        let mut fine = true;
        while !self.has_quit {
            eprint!("asnclp> ");
            let Some(line) = io::stdin().lines().next() else {
                eprintln!();
                break;
            };
            let line = line.map_err(|cause| unreadable(STANDARD_INPUT, cause))?;
            if let Err(error) = self.run(STANDARD_INPUT, &line, syntax::parse_line).await {
                eprintln!("error: {error}");
                fine = false;
            }
        }
        Ok(fine)
    }

    async fn run(&mut self, name: &str, text: &str, parse: fn(&str) -> Result<Script, Diagnostic>) -> Result<()> {
        let source = Source::new(name, text);
        let script = parse(text).map_err(|diagnostic| Failure::from(diagnostic).render(&source))?;
        for notice in &script.notices {
            eprintln!("note: {}", source.render(notice));
        }
        self.has_quit = script.statements.last().is_some_and(|last| last.kind == syntax::StatementKind::Quit);
        self.carry_out(&script).await.map_err(|failure| failure.render(&source))
    }

    async fn carry_out(&mut self, script: &Script) -> Located<()> {
        let Some(site) = &self.site else { return Ok(()) };
        let tasks = self.settings.follow(site, script)?;
        let mut connections = Connections::open(&tasks, !self.dry_run).await?;
        let outcome = self.check_and_execute(&mut connections, &tasks).await;
        connections.close().await;
        outcome
    }

    async fn check_and_execute(&self, connections: &mut Connections, tasks: &[Task<'_>]) -> Located<()> {
        for step in check::plan(connections, tasks).await? {
            if !self.dry_run {
                execute::perform(connections, &step.action).await.at(step.span)?;
            }
            say(step.action.report(self.dry_run));
        }
        Ok(())
    }
}
