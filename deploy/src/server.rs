//! What every kind of server has in common: being found, started, stopped and crashed.

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::folder::Folder;
use crate::{Error, Process, Usage, poll};

pub(crate) const START_PATIENCE: Duration = Duration::from_secs(120);

/// The facts that differ between kinds of server.
pub(crate) struct Kind {
    /// The server's program, in its folder of programs.
    pub program: &'static str,
    pub install_command: &'static str,
    /// The environment variable that names another folder of programs.
    pub variable: &'static str,
    pub stop_signal: Signal,
    pub crash_signal: Signal,
}

impl Kind {
    /// The folder of programs: the one that the environment names, or else `usual`.
    pub fn locate(&self, usual: PathBuf) -> Result<PathBuf, Error> {
        let chosen = env::var_os(self.variable).and_then(|folder| std::path::absolute(folder).ok());
        let folder = chosen.unwrap_or(usual);
        let path = folder.join(self.program);
        if !path.is_file() {
            return Err(Error::NotInstalled { path, install_command: self.install_command, variable: self.variable });
        }
        Ok(folder)
    }
}

/// A server's process. Its data and its ports last from one start to the next.
pub struct Server {
    kind: &'static Kind,
    state: Mutex<State>,
    is_ready: Box<dyn Fn() -> bool + Send + Sync>,
    folder: Arc<Folder>,
}

struct State {
    command: Command,
    process: Option<Process>,
}

impl Server {
    pub(crate) fn launch(
        kind: &'static Kind,
        folder: Arc<Folder>,
        command: Command,
        is_ready: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let state = Mutex::new(State { command, process: None });
        let server = Self { kind, state, is_ready: Box::new(is_ready), folder };
        server.start()?;
        Ok(server)
    }

    /// Returns once the server accepts clients. Does nothing if it has been started already.
    pub fn start(&self) -> Result<(), Error> {
        let mut state = self.state();
        if state.process.is_some() {
            return Ok(());
        }
        let Kind { program, crash_signal, .. } = *self.kind;
        let mut process = Process::spawn_killed_by(crash_signal, program, &mut state.command, &self.folder)?;
        poll(&format!("{program} to accept clients"), START_PATIENCE, || {
            process.require_running()?;
            Ok((self.is_ready)().then_some(()))
        })?;
        state.process = Some(process);
        Ok(())
    }

    /// Shuts down in good order, and stays down until `start`.
    pub fn stop(&self) -> Result<(), Error> {
        self.end_with(self.kind.stop_signal)
    }

    /// Ends at once, and stays down until `start`, which has to recover from the log.
    pub fn crash(&self) -> Result<(), Error> {
        self.end_with(self.kind.crash_signal)
    }

    pub fn restart(&self) -> Result<(), Error> {
        self.stop()?;
        self.start()
    }

    /// Counted from the last start.
    pub fn usage(&self) -> Result<Usage, Error> {
        self.state().process.as_ref().ok_or_else(|| Error::NotRunning(self.kind.program.to_owned()))?.usage()
    }

    /// Everything that the server has logged, or nothing while it is down.
    pub fn log(&self) -> String {
        self.state().process.as_ref().map(|process| process.stdout() + &process.stderr()).unwrap_or_default()
    }

    pub(crate) fn folder(&self) -> &Arc<Folder> {
        &self.folder
    }

    fn end_with(&self, signal: Signal) -> Result<(), Error> {
        let mut state = self.state();
        let Some(mut process) = state.process.take() else { return Ok(()) };
        process.end_with(signal)?;
        // Behind a wrapper script, the server keeps its port a moment longer, and would pass for the next one.
        poll(&format!("{} to close its port", self.kind.program), START_PATIENCE, || {
            Ok((!(self.is_ready)()).then_some(()))
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_server_names_the_install_command() {
        let kind = Kind {
            program: "absentd",
            install_command: "sudo apt-get install absent-server",
            variable: "QREP_ABSENT_BIN",
            stop_signal: Signal::SIGTERM,
            crash_signal: Signal::SIGKILL,
        };
        let empty = tempfile::tempdir().unwrap();
        let message = kind.locate(empty.path().to_owned()).unwrap_err().to_string();
        assert!(message.contains("sudo apt-get install absent-server"), "{message}");
    }
}
