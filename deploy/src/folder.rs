//! A private temporary folder, and the account whose processes work in it.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use nix::unistd::{Uid, User};

use crate::Error;
use crate::error::Attempt;
use crate::watchdog::Watchdog;

/// Removed once it has been dropped and every process started in it has ended.
pub(crate) struct Folder {
    path: PathBuf,
    /// `None` for the current user.
    account: Option<User>,
    remover: Watchdog,
}

impl Folder {
    pub fn new(name: &str) -> Result<Arc<Self>, Error> {
        Self::create(name, None)
    }

    /// PostgreSQL refuses to run as root, and no server should. Root uses the account that the server's package
    /// made, or `nobody` for a server installed some other way.
    pub fn for_server(account: &'static str) -> Result<Arc<Self>, Error> {
        if !Uid::effective().is_root() {
            return Self::new(account);
        }
        let user = [account, "nobody"].into_iter().find_map(|name| User::from_name(name).ok().flatten());
        Self::create(account, Some(user.ok_or(Error::NoAccount(account))?))
    }

    fn create(name: &str, account: Option<User>) -> Result<Arc<Self>, Error> {
        let made = tempfile::Builder::new()
            .prefix(&format!("qrep-{name}-"))
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .attempting("create a temporary folder (set TMPDIR to choose where)")?;
        let remover = Watchdog::start(r#"rm -rf -- "$1""#, &[made.path().as_os_str()], None)?;
        let folder = Self { path: made.keep(), account, remover };
        folder.hand_over(&folder.path)?;
        Ok(Arc::new(folder))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn remover(&self) -> &Watchdog {
        &self.remover
    }

    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf, Error> {
        let path = self.path.join(name);
        fs::write(&path, text).attempting(format!("write {}", path.display()))?;
        self.hand_over(&path)?;
        Ok(path)
    }

    /// A command that runs in this folder, under its account.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.path);
        if let Some(account) = &self.account {
            command.uid(account.uid.as_raw()).gid(account.gid.as_raw());
        }
        command
    }

    fn hand_over(&self, path: &Path) -> Result<(), Error> {
        let Some(account) = &self.account else { return Ok(()) };
        chown(path, Some(account.uid.as_raw()), Some(account.gid.as_raw())).attempting(format!(
            "give {} to {}",
            path.display(),
            account.name
        ))
    }
}
