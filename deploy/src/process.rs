//! A child process that cannot outlive us, with its output kept in files.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::error::Attempt;
use crate::folder::Folder;
use crate::watchdog::Watchdog;
use crate::{Error, Usage, poll};

const STOP_PATIENCE: Duration = Duration::from_secs(30);

/// Signals a process group and waits for it to end, so that its folder can go. The wait has a limit because a
/// container's first process may never reap orphans.
const KILL_GROUP: &str =
    r#"kill -s "$1" -- "-$2"; for _ in $(seq 50); do kill -s 0 -- "-$2" || break; sleep 0.1; done"#;

/// Leads its own process group, which every signal goes to. Killed on drop.
pub struct Process {
    name: String,
    child: Child,
    kill_signal: Signal,
    stdout: PathBuf,
    stderr: PathBuf,
    killer: Watchdog,
    _folder: Arc<Folder>,
}

impl Process {
    /// Appends the output to `<name>.out` and `<name>.log` in the folder.
    pub(crate) fn spawn(name: &str, command: &mut Command, folder: &Arc<Folder>) -> Result<Self, Error> {
        Self::spawn_killed_by(Signal::SIGKILL, name, command, folder)
    }

    pub(crate) fn spawn_killed_by(
        kill_signal: Signal,
        name: &str,
        command: &mut Command,
        folder: &Arc<Folder>,
    ) -> Result<Self, Error> {
        let [stdout, stderr] = ["out", "log"].map(|ending| folder.path().join(format!("{name}.{ending}")));
        let append = |path: &Path| {
            File::options().create(true).append(true).open(path).attempting(format!("open {}", path.display()))
        };
        command.stdin(Stdio::null()).stdout(append(&stdout)?).stderr(append(&stderr)?).process_group(0);
        let mut child = command.spawn().attempting(format!(
            "start {} in {}",
            command.get_program().display(),
            folder.path().display()
        ))?;

        let (signal, group) = (kill_signal.as_str().trim_start_matches("SIG"), child.id().to_string());
        let killer = Watchdog::start(KILL_GROUP, &[signal.as_ref(), group.as_ref()], Some(folder.remover()))
            .inspect_err(|_| {
                let _ = child.kill();
            })?;
        Ok(Self { name: name.to_owned(), child, kill_signal, stdout, stderr, killer, _folder: Arc::clone(folder) })
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>, Error> {
        let status = self.child.try_wait().attempting(format!("wait for {}", self.name))?;
        if status.is_some() {
            // From here on, the id may be given to an unrelated process.
            self.killer.dismiss();
        }
        Ok(status)
    }

    pub fn require_running(&mut self) -> Result<(), Error> {
        self.exit_status()?.map_or(Ok(()), |status| Err(self.failure(status)))
    }

    pub fn wait(&mut self, patience: Duration) -> Result<ExitStatus, Error> {
        poll(&format!("{} to exit", self.name), patience, || self.exit_status())
    }

    pub fn wait_for_success(&mut self, patience: Duration) -> Result<(), Error> {
        let status = self.wait(patience)?;
        if status.success() { Ok(()) } else { Err(self.failure(status)) }
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn terminate(&mut self) -> Result<ExitStatus, Error> {
        self.end_with(Signal::SIGTERM)
    }

    /// Ends it without a chance to save anything, and waits for the exit.
    pub fn kill(&mut self) -> Result<ExitStatus, Error> {
        self.end_with(self.kill_signal)
    }

    pub(crate) fn end_with(&mut self, signal: Signal) -> Result<ExitStatus, Error> {
        if self.exit_status()?.is_none() {
            killpg(self.pid(), signal).attempting(format!("send {signal} to {}", self.name))?;
        }
        self.wait(STOP_PATIENCE)
    }

    pub fn usage(&self) -> Result<Usage, Error> {
        Usage::of_family(self.pid().as_raw())
    }

    pub fn stdout(&self) -> String {
        read_output(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read_output(&self.stderr)
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    fn failure(&self, status: ExitStatus) -> Error {
        let output = format!("{}{}", last_lines(&self.stdout()), last_lines(&self.stderr()));
        Error::Exited { name: self.name.clone(), status, output }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // If this fails, the watchdog tries again.
        let _ = self.kill();
    }
}

pub(crate) fn read_output(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn last_lines(text: &str) -> &str {
    text.rmatch_indices('\n').nth(20).map_or(text, |(newline, _)| &text[newline + 1..])
}
