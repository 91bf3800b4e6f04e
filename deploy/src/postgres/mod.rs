//! A private PostgreSQL server.

mod client;
mod sql;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use nix::sys::signal::Signal;

pub(crate) use client::Client;
pub(crate) use sql::{commit_loop, hash, row_expression_query};

use crate::database::{Address, Host, OWNER};
use crate::folder::Folder;
use crate::loopback::{HOST, free_port, random_password};
use crate::server::{Kind, START_PATIENCE};
use crate::{Connection, Database, Engine, Error, Process, Server, poll};

const KIND: Kind = Kind {
    program: "postgres",
    install_command: "sudo apt-get install postgresql",
    variable: "QREP_POSTGRES_BIN",
    // SIGTERM would wait for the clients to leave.
    stop_signal: Signal::SIGINT,
    // No checkpoint, as with SIGKILL, but the backends end too and the shared memory is given back.
    crash_signal: Signal::SIGQUIT,
};

const DEBIAN_VERSIONS: &str = "/usr/lib/postgresql";
const ADMIN: &str = "postgres";
const SLOT_PATIENCE: Duration = Duration::from_secs(20);

const SETTINGS: &[(&str, &str)] = &[
    ("listen_addresses", HOST),
    ("unix_socket_directories", ""),
    ("wal_level", "logical"),
    ("max_replication_slots", "128"),
    ("max_wal_senders", "128"),
    ("max_connections", "400"),
    ("max_prepared_transactions", "16"),
    ("timezone", "UTC"),
];

pub struct Postgres {
    pub server: Server,
    pub(crate) address: Address,
    programs: PathBuf,
    databases_made: AtomicU32,
}

impl Postgres {
    /// `settings` are `postgresql.conf` parameters, on top of those that replication needs.
    pub fn start(settings: &[(&str, &str)]) -> Result<Self, Error> {
        let programs = KIND.locate(newest_debian_version())?;
        let (folder, port, password) = (Folder::for_server("postgres")?, free_port()?, random_password()?);

        let mut initdb = folder.command(programs.join("initdb"));
        initdb.env_clear().args(["--pgdata=data", "--encoding=UTF8", "--locale=C.UTF-8", "--no-sync"]);
        initdb
            .args(["--auth=scram-sha-256", "--username", ADMIN, "--pwfile"])
            .arg(folder.write("password", &password)?);
        Process::spawn("initdb", &mut initdb, &folder)?.wait_for_success(START_PATIENCE)?;

        let mut command = folder.command(programs.join(KIND.program));
        command.env_clear().args(["-D", "data", "-p", &port.to_string()]);
        command.args(SETTINGS.iter().chain(settings).map(|(name, value)| format!("--{name}={value}")));
        let address = Address { engine: Engine::Postgres, admin: ADMIN, port, password };
        let admin_url = address.admin_url("postgres");
        let server = Server::launch(&KIND, folder, command, move || Connection::open(&admin_url).is_ok())?;

        let postgres = Self { server, address, programs, databases_made: AtomicU32::new(0) };
        postgres.create_owner()?;
        Ok(postgres)
    }

    /// A superuser's connection to the maintenance database.
    pub fn admin(&self) -> Result<Connection, Error> {
        Connection::open(&self.address.admin_url("postgres"))
    }

    /// Owned by an ordinary role with `REPLICATION`.
    pub fn create_database(&self) -> Result<Database<'_>, Error> {
        let name = format!("shop{}", self.databases_made.fetch_add(1, Ordering::Relaxed) + 1);
        self.admin()?.run(&format!("create database {name} owner {OWNER}"))?;
        Ok(Database { host: Host::Postgres(self), name })
    }

    pub(crate) fn drop_database(&self, database: &str) -> Result<(), Error> {
        self.drop_slots(database)?;
        self.admin()?.run(&format!("drop database {database} with (force)"))
    }

    pub(crate) fn drop_slots(&self, database: &str) -> Result<(), Error> {
        let mut admin = self.admin()?;
        let slots = format!("pg_replication_slots where database = '{database}'");
        poll("the replication slots to be released", SLOT_PATIENCE, || {
            admin.run(&format!("select pg_terminate_backend(active_pid, 1000) from {slots} and active"))?;
            // A reader that reconnects in between makes this fail.
            Ok(admin.run(&format!("select pg_drop_replication_slot(slot_name) from {slots}")).ok())
        })
    }

    pub(crate) fn pgbench(&self, database: &str, arguments: &[&str]) -> Result<Process, Error> {
        let folder = self.server.folder();
        let mut command = folder.command(self.programs.join("pgbench"));
        // Any local user can read a command line, so the password goes in the environment.
        command.env_clear().env("PGPASSWORD", &self.address.password);
        command.args(arguments).arg(self.address.url(OWNER, "", database));
        Process::spawn(&format!("pgbench-{database}"), &mut command, folder)
    }

    fn create_owner(&self) -> Result<(), Error> {
        let mut admin = self.admin()?;
        admin.run(&format!("create role {OWNER} login replication password '{}'", self.address.password))?;
        // Before version 15, only a superuser can set this parameter.
        if admin.holds("current_setting('server_version_num')::int >= 150000")? {
            admin.run(&format!("grant set on parameter session_replication_role to {OWNER}"))
        } else {
            admin.run(&format!("alter role {OWNER} superuser"))
        }
    }
}

/// Passes over versions of which only the client programs are installed.
fn newest_debian_version() -> PathBuf {
    let programs = |version: &str| Path::new(DEBIAN_VERSIONS).join(version).join("bin");
    let names = fs::read_dir(DEBIAN_VERSIONS).into_iter().flatten().flatten();
    let newest = names
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|version| programs(version).join(KIND.program).is_file())
        .max_by_key(|version| version.parse::<u32>().ok());
    programs(newest.as_deref().unwrap_or("*"))
}
