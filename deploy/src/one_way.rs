//! Replication from server A to server B, driven from the command line as an operator would.

use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use crate::{Database, Error, Output, Pair, Process, Programs, Sandbox, Vhost};

/// For commands that have no timeout of their own.
const COMMAND_PATIENCE: Duration = Duration::from_secs(120);

const PREAMBLE: &str = "\
ASNCLP SESSION SET TO Q REPLICATION;
SET SERVER CAPTURE TO DB A;
SET SERVER TARGET TO DB B;
CREATE CONTROL TABLES FOR CAPTURE SERVER;
CREATE CONTROL TABLES FOR APPLY SERVER;
CREATE REPLQMAP A_TO_B;
";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Capture,
    Apply,
}

impl Role {
    pub const BOTH: [Self; 2] = [Self::Capture, Self::Apply];

    pub fn program(self) -> &'static str {
        match self {
            Self::Capture => "qcapture",
            Self::Apply => "qapply",
        }
    }

    pub fn server(self) -> &'static str {
        match self {
            Self::Capture => "A",
            Self::Apply => "B",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadPhase {
    /// `HAS LOAD PHASE I`: the source's rows are copied first.
    Internal,
    /// `HAS LOAD PHASE N`: only later changes travel.
    None,
}

/// A fresh database on each server, a fresh vhost, and a site file that names them.
pub struct OneWay<'a> {
    // First, so that the programs end before their databases and queues go.
    running: [Option<Process>; 2],
    pub programs: Programs,
    pub site_file: String,
    pub source: Database<'a>,
    pub target: Database<'a>,
    pub vhost: Vhost<'a>,
}

impl<'a> OneWay<'a> {
    /// The queue that carries the changes of the map `A_TO_B`.
    pub const DATA_QUEUE: &'static str = "qrep.A_TO_B.data";

    /// Subscribes nothing and starts nothing. `binaries` is the folder that holds the four programs.
    pub fn new(sandbox: &'a Sandbox, pair: Pair, binaries: &Path) -> Result<Self, Error> {
        let mut programs = Programs::new(binaries)?;
        let [source, target] = sandbox.databases.create(pair)?;
        let vhost = sandbox.broker.create_vhost()?;

        let mut reference = |variable: &str, password: &str| {
            programs.set_variable(variable, password);
            format!("${{{variable}}}")
        };
        let site_file = format!(
            "[qmanagers.QM1]\nurl = \"{}\"\n\n[servers.A]\nurl = \"{}\"\n\n[servers.B]\nurl = \"{}\"\n",
            vhost.url_with_password(&reference("QM1_PASSWORD", sandbox.broker.password())),
            source.url_with_password(&reference("A_PASSWORD", source.password())),
            target.url_with_password(&reference("B_PASSWORD", target.password())),
        );
        programs.write("qrep.toml", &site_file)?;
        Ok(Self { running: [None, None], programs, site_file, source, target, vhost })
    }

    /// Six lines that set up the control tables and the map `A_TO_B`, and then `statements`.
    pub fn script(statements: &str) -> String {
        format!("{PREAMBLE}{statements}\n")
    }

    /// Gives [`Self::script`] to `asnclp`, which may refuse it.
    pub fn asnclp(&self, options: &[&str], statements: &str) -> Result<Output, Error> {
        const FILE: &str = "script.asnclp";
        self.programs.write(FILE, &Self::script(statements))?;
        self.programs.run("asnclp", &[options, &["-f", FILE]].concat(), COMMAND_PATIENCE)
    }

    /// Subscribes tables that exist at both sites.
    pub fn subscribe(&self, tables: &[&str], load: LoadPhase) -> Result<(), Error> {
        let phase = match load {
            LoadPhase::Internal => 'I',
            LoadPhase::None => 'N',
        };
        let each: Vec<String> = tables
            .iter()
            .map(|table| format!("({table} OPTIONS HAS LOAD PHASE {phase} EXIST TARGET NAME {table})"))
            .collect();
        self.asnclp(&[], &format!("CREATE QSUB USING REPLQMAP A_TO_B {};", each.join(", ")))?
            .require_success()
            .map(drop)
    }

    pub fn qrep(&self, arguments: &[&str]) -> Result<Output, Error> {
        self.programs.run("qrep", arguments, COMMAND_PATIENCE)
    }

    /// Runs `qrep wait`, which may report a failure.
    pub fn wait(&self, timeout: Duration) -> Result<Output, Error> {
        self.programs.run("qrep", &["wait", "--timeout", &timeout.as_secs().to_string()], timeout + COMMAND_PATIENCE)
    }

    /// Starts one program, with `environment` added to its own. A copy that is still running is killed first.
    pub fn start(&mut self, role: Role, environment: &[(&str, &str)]) -> Result<(), Error> {
        let slot = &mut self.running[role as usize];
        *slot = None;
        *slot = Some(self.programs.start(role.program(), &["--server", role.server()], environment)?);
        Ok(())
    }

    pub fn start_both(&mut self) -> Result<(), Error> {
        Role::BOTH.into_iter().try_for_each(|role| self.start(role, &[]))
    }

    /// The copy that was started last, which may have ended by itself.
    pub fn process(&mut self, role: Role) -> Result<&mut Process, Error> {
        self.running[role as usize].as_mut().ok_or_else(|| Error::NotRunning(role.program().to_owned()))
    }

    /// Fails if a program has ended without being told to.
    pub fn require_alive(&mut self) -> Result<(), Error> {
        self.running.iter_mut().flatten().try_for_each(Process::require_running)
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn stop(&mut self, role: Role) -> Result<ExitStatus, Error> {
        self.end(role, Process::terminate)
    }

    /// Sends SIGKILL and waits for the exit.
    pub fn kill(&mut self, role: Role) -> Result<ExitStatus, Error> {
        self.end(role, Process::kill)
    }

    fn end(&mut self, role: Role, how: fn(&mut Process) -> Result<ExitStatus, Error>) -> Result<ExitStatus, Error> {
        let process = self.process(role)?;
        process.require_running()?;
        let status = how(process)?;
        self.running[role as usize] = None;
        Ok(status)
    }
}
