//! Runs `asnclp`, `qcapture`, `qapply` and `qrep` in a working folder of their own.

use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use crate::error::Attempt;
use crate::folder::Folder;
use crate::process::read_output;
use crate::{Error, Process};

const NAMES: [&str; 4] = ["asnclp", "qcapture", "qapply", "qrep"];

pub struct Programs {
    binaries: PathBuf,
    folder: Arc<Folder>,
    environment: Vec<(String, String)>,
    started: AtomicU32,
}

impl Programs {
    /// `binaries` is the folder that holds the four programs.
    pub fn new(binaries: &Path) -> Result<Self, Error> {
        let binaries = path::absolute(binaries).attempting(format!("find {}", binaries.display()))?;
        if let Some(missing) = NAMES.iter().map(|name| binaries.join(name)).find(|program| !program.is_file()) {
            return Err(Error::NotBuilt(missing));
        }
        Ok(Self { binaries, folder: Folder::new("programs")?, environment: Vec::new(), started: AtomicU32::new(0) })
    }

    /// Applies to every program started afterwards.
    pub fn set_variable(&mut self, name: &str, value: &str) {
        self.environment.push((name.to_owned(), value.to_owned()));
    }

    /// Writes a file, such as `qrep.toml` or a script, into the working folder.
    pub fn write(&self, name: &str, text: &str) -> Result<(), Error> {
        self.folder.write(name, text).map(drop)
    }

    pub fn start(&self, program: &str, arguments: &[&str], environment: &[(&str, &str)]) -> Result<Process, Error> {
        let mut command = self.folder.command(self.binaries.join(program));
        // The user's own site file would point the programs at real servers.
        command.env_remove("QREP_CONFIG");
        command.args(arguments).envs(self.environment.iter().cloned()).envs(environment.iter().copied());
        let number = self.started.fetch_add(1, Ordering::Relaxed) + 1;
        Process::spawn(&format!("{number:04}-{program}"), &mut command, &self.folder)
    }

    /// Runs a program to its end. An exit status other than 0 is not an error here.
    pub fn run(&self, program: &str, arguments: &[&str], patience: Duration) -> Result<Output, Error> {
        let mut process = self.start(program, arguments, &[])?;
        let status = process.wait(patience)?;
        let command = format!("{program} {}", arguments.join(" "));
        Ok(Output { command, status, stdout: process.stdout(), stderr: process.stderr() })
    }

    /// All that every program has printed so far, in the order of their starts.
    pub fn transcript(&self) -> String {
        let files = fs::read_dir(self.folder.path()).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut outputs: Vec<PathBuf> =
            files.filter(|path| path.extension().is_some_and(|ending| ending == "out" || ending == "log")).collect();
        outputs.sort();
        let sections = outputs.iter().filter_map(|path| {
            let (name, text) = (path.file_name()?.display(), read_output(path));
            (!text.is_empty()).then(|| format!("--- {name}\n{text}"))
        });
        sections.collect()
    }
}

#[derive(Debug)]
pub struct Output {
    pub command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Standard output, then standard error.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    pub fn require_success(self) -> Result<Self, Error> {
        if self.status.success() {
            return Ok(self);
        }
        Err(Error::Exited { output: self.text(), name: self.command, status: self.status })
    }
}
