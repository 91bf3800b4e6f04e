//! Cleanup that does not depend on this process surviving to do it.
//!
//! Destructors do not run for statics, on Ctrl-C or on SIGKILL, but the kernel closes our pipes in every case. A
//! watchdog is a shell that blocks on one of them and runs its script at end of file. It has its own process group,
//! so a signal from the terminal does not reach it.

use std::ffi::OsStr;
use std::io::{self, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use crate::Error;
use crate::error::Attempt;

/// Runs its script when dropped, or when this process ends, unless it was dismissed first.
pub(crate) struct Watchdog {
    leash: Option<PipeWriter>,
    shell: Child,
}

impl Watchdog {
    /// The script sees `arguments` as `$1` and so on. If `before` is given, that watchdog waits for this one.
    pub fn start(script: &str, arguments: &[&OsStr], before: Option<&Watchdog>) -> Result<Self, Error> {
        let start = || {
            let (input, leash) = io::pipe()?;
            // The other's pipe stays open for as long as our shell holds a copy of it.
            let held = before.and_then(|other| other.leash.as_ref()).map(PipeWriter::try_clone).transpose()?;
            let shell = Command::new("/bin/sh")
                .args(["-c", &format!("trap '' HUP INT TERM; read -r dismissal && exit; {script}"), "qrep-watchdog"])
                .args(arguments)
                .stdin(input)
                .stdout(held.map_or_else(Stdio::null, Stdio::from))
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()?;
            io::Result::Ok(Self { leash: Some(leash), shell })
        };
        start().attempting("start /bin/sh")
    }

    pub fn dismiss(&mut self) {
        if let Some(mut leash) = self.leash.take() {
            // This fails only if the shell has gone, which is the aim.
            let _ = leash.write_all(b"\n");
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.leash = None;
        let _ = self.shell.wait();
    }
}
