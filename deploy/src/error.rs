//! What can go wrong in the sandbox.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use crate::Engine;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{} is missing. Run: {install_command} (or set {variable} to the folder that holds it)",
        path.display()
    )]
    NotInstalled { path: PathBuf, install_command: &'static str, variable: &'static str },

    #[error("{} is missing. The four programs must be in one folder; run: cargo build --bins", .0.display())]
    NotBuilt(PathBuf),

    #[error("servers must not run as root, and there is no account {0}. Run: sudo useradd --system {0}")]
    NoAccount(&'static str),

    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },

    #[error("{name} ended with {status}:\n{output}")]
    Exited { name: String, status: std::process::ExitStatus, output: String },

    #[error("{0} is not running")]
    NotRunning(String),

    #[error("gave up waiting for {what} after {} s", patience.as_secs())]
    Timeout { what: String, patience: Duration },

    #[error("{cause}\nin: {statement}")]
    Sql { statement: String, cause: String },

    #[error("{engine} has no {what}")]
    NotOn { engine: Engine, what: &'static str },

    #[error("the broker's management API failed on {path}: {cause}")]
    Management { path: String, cause: String },

    #[error("table {table} differs. Row count and checksum: {at_source} at the source, {at_target} at the target")]
    TablesDiffer { table: String, at_source: String, at_target: String },
}

/// Says what was being attempted when the operating system refused.
pub(crate) trait Attempt<T> {
    fn attempting(self, action: impl Into<String>) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Attempt<T> for Result<T, E> {
    fn attempting(self, action: impl Into<String>) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action: action.into(), cause: cause.into() })
    }
}
