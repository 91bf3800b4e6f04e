//! A private MySQL or MariaDB server.

mod client;
mod pool;
mod sql;

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;

pub(crate) use client::Client;
pub(crate) use pool::{Lease, Pool};
pub(crate) use sql::{commit_loop, hash, row_expression_query};

use crate::database::{Address, OWNER};
use crate::folder::Folder;
use crate::loopback::{HOST, free_port, random_password};
use crate::server::{Kind, START_PATIENCE};
use crate::{Connection, Engine, Error, Process, Server, Settings, poll};

const MARIADB: Kind = Kind {
    program: "mariadbd",
    install_command: "sudo apt-get install mariadb-server",
    variable: "QREP_MARIADB_BIN",
    stop_signal: Signal::SIGTERM,
    crash_signal: Signal::SIGKILL,
};

const MYSQL: Kind =
    Kind { program: "mysqld", install_command: "deploy/test --mysql", variable: "QREP_MYSQL_BIN", ..MARIADB };

const DEBIAN_PROGRAMS: &str = "/usr/sbin";
/// Where `deploy/install` puts MySQL for root. Debian's `mysqld` is MariaDB under another name.
const CACHED_PROGRAMS: &str = "/var/cache/qrep/mysql/bin";

const ADMIN: &str = "admin";
const WIPE_PATIENCE: Duration = Duration::from_secs(30);

const SETTINGS: Settings = &[
    ("bind_address", HOST),
    ("skip_name_resolve", "ON"),
    ("character_set_server", "utf8mb4"),
    ("default_time_zone", "+00:00"),
    ("max_allowed_packet", "256M"),
    ("innodb_buffer_pool_size", "64M"),
    ("log_bin", "binlog"),
    ("relay_log", "relay"),
    ("binlog_format", "ROW"),
    ("binlog_row_image", "FULL"),
    ("binlog_row_metadata", "FULL"),
    ("sync_binlog", "1"),
    ("innodb_flush_log_at_trx_commit", "1"),
];

const MYSQL_SETTINGS: Settings = &[
    ("gtid_mode", "ON"),
    ("enforce_gtid_consistency", "ON"),
    ("binlog_order_commits", "ON"),
    // It would listen on a fixed port.
    ("mysqlx", "OFF"),
    // They spin, and starve everything else on a small machine.
    ("innodb_log_writer_threads", "OFF"),
    // For `Engine::numbers`.
    ("cte_max_recursion_depth", "4294967295"),
];

pub(crate) struct Mysql {
    pub server: Server,
    pub address: Address,
}

impl Mysql {
    /// `settings` are server variables, on top of those that replication needs.
    fn start(engine: Engine, settings: Settings) -> Result<Self, Error> {
        let (kind, usual, own_settings) = match engine {
            Engine::MySql => (&MYSQL, CACHED_PROGRAMS, MYSQL_SETTINGS),
            _ => (&MARIADB, DEBIAN_PROGRAMS, Settings::default()),
        };
        let programs = kind.locate(usual.into())?;
        let folder = Folder::for_server("mysql")?;
        let address = Address { engine, admin: ADMIN, port: free_port()?, password: random_password()? };
        create_data(engine, &programs, &folder)?;

        let mut command = private_command(&programs.join(kind.program), &folder);
        let all_settings = SETTINGS.iter().chain(own_settings).chain(settings);
        command.args(all_settings.map(|(name, value)| format!("--{name}={value}")));
        command.args([
            format!("--port={}", address.port),
            format!("--server_id={}", address.port),
            // Relative to the data, since a socket's full path has a short limit.
            "--socket=socket".to_owned(),
            format!("--init_file={}", folder.write("accounts.sql", &accounts(&address.password))?.display()),
        ]);
        let admin_url = address.admin_url("");
        let server = Server::launch(kind, folder, command, move || Connection::open(&admin_url).is_ok())?;
        Ok(Self { server, address })
    }

    fn admin(&self) -> Result<Connection, Error> {
        Connection::open(&self.address.admin_url(""))
    }

    /// Removes every connection, database and binary log.
    fn wipe(&self) -> Result<(), Error> {
        let mut admin = self.admin()?;
        let others = format!(
            "select id from information_schema.processlist where user in ('{OWNER}', '{ADMIN}') and id <> connection_id()"
        );
        poll("the other connections to end", WIPE_PATIENCE, || {
            let ids = admin.query(&others)?;
            // This fails for one that has just ended by itself.
            ids.iter().for_each(|id| _ = admin.run(&format!("kill {id}")));
            Ok(ids.is_empty().then_some(()))
        })?;

        // A prepared transaction would hold its locks for ever.
        admin
            .run("set sql_log_bin = 0, foreign_key_checks = 0, lock_wait_timeout = 5, innodb_lock_wait_timeout = 5")?;
        let databases = "select schema_name from information_schema.schemata
                         where schema_name not in ('mysql', 'sys', 'information_schema', 'performance_schema')";
        for name in admin.query(databases)? {
            admin.run(&format!("drop database `{name}`"))?;
        }
        admin.run(if self.address.engine == Engine::MySql { "reset binary logs and gtids" } else { "reset master" })
    }
}

fn create_data(engine: Engine, programs: &Path, folder: &Arc<Folder>) -> Result<(), Error> {
    let (program, option) = match engine {
        Engine::MySql => (programs.join(MYSQL.program), "--initialize"),
        // The server is in `sbin` or `bin`, and its tools are always in `bin`.
        _ => (programs.with_file_name("bin").join("mariadb-install-db"), "--skip-test-db"),
    };
    Process::spawn("initialize", private_command(&program, folder).arg(option), folder)?
        .wait_for_success(START_PATIENCE)
}

/// Reads none of the machine's configuration, and writes only in the folder.
fn private_command(program: &Path, folder: &Folder) -> Command {
    let (mut command, path) = (folder.command(program), folder.path().display());
    command.env_clear().env("PATH", "/usr/bin:/bin");
    command.args(["--no-defaults", &format!("--datadir={path}/data"), &format!("--tmpdir={path}")]);
    command
}

/// Run at every start, before any client gets in.
fn accounts(password: &str) -> String {
    let create = |user| {
        format!(
            "create user if not exists {user}@'{HOST}' identified by '{password}';\n\
             grant all on *.* to {user}@'{HOST}' with grant option;\n"
        )
    };
    format!("set sql_log_bin = 0;\n{}{}", create(ADMIN), create(OWNER))
}
