//! A private RabbitMQ broker, controlled through its management API.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::Signal;
use ureq::http::{Method, Request};

use crate::folder::Folder;
use crate::loopback::{HOST, free_port, is_listening, random_password};
use crate::server::{Kind, START_PATIENCE};
use crate::{Error, Process, Server, poll};

const KIND: Kind = Kind {
    program: "rabbitmq-server",
    install_command: "sudo apt-get install rabbitmq-server",
    variable: "QREP_RABBITMQ_BIN",
    stop_signal: Signal::SIGTERM,
    crash_signal: Signal::SIGKILL,
};

/// The scripts of the same names in `/usr/sbin` insist on the system's own account and folders.
const DEBIAN_PROGRAMS: &str = "/usr/lib/rabbitmq/bin";
const USER: &str = "repl";
const MEMORY_WATERMARK: &str = "0.4";
const CONTROL_PATIENCE: Duration = Duration::from_secs(60);

pub struct RabbitMq {
    pub server: Server,
    /// Left to itself, the broker would start a port mapper that detaches and never ends.
    _port_mapper: Process,
    installation: Installation,
    management: Management,
    port: u16,
    password: String,
    vhosts_made: AtomicU32,
}

impl RabbitMq {
    pub fn start() -> Result<Self, Error> {
        let programs = KIND.locate(DEBIAN_PROGRAMS.into())?;
        let (folder, password) = (Folder::for_server("rabbitmq")?, random_password()?);
        let (port, management_port, mapper_port) = (free_port()?, free_port()?, free_port()?);
        write_configuration(&folder, port, management_port, &password)?;
        let installation = Installation::new(programs, &folder, mapper_port)?;

        let mut port_mapper = Process::spawn("epmd", &mut installation.command(&folder, "epmd"), &folder)?;
        poll("epmd to listen", START_PATIENCE, || {
            port_mapper.require_running()?;
            Ok(is_listening(mapper_port).then_some(()))
        })?;

        // The broker opens its AMQP port last, after the plug-ins have started.
        let command = installation.command(&folder, KIND.program);
        let server = Server::launch(&KIND, folder, command, move || is_listening(port))?;
        let management = Management::new(management_port, &password);
        Ok(Self { server, _port_mapper: port_mapper, installation, management, port, password, vhosts_made: 0.into() })
    }

    pub fn create_vhost(&self) -> Result<Vhost<'_>, Error> {
        let name = format!("vhost{}", self.vhosts_made.fetch_add(1, Ordering::Relaxed) + 1);
        self.management.call(Method::PUT, &format!("vhosts/{name}"), "{}")?;
        let everything = r#"{"configure": ".*", "write": ".*", "read": ".*"}"#;
        self.management.call(Method::PUT, &format!("permissions/{name}/{USER}"), everything)?;
        Ok(Vhost { broker: self, name })
    }

    /// Blocks the publishers of every vhost, until the result is dropped.
    pub fn raise_memory_alarm(&self) -> Result<MemoryAlarm<'_>, Error> {
        self.set_memory_watermark("0")?;
        Ok(MemoryAlarm { broker: self })
    }

    pub fn management_url(&self) -> &str {
        &self.management.url
    }

    pub fn password(&self) -> &str {
        &self.password
    }

    fn set_memory_watermark(&self, fraction: &str) -> Result<(), Error> {
        let folder = self.server.folder();
        let mut command = self.installation.command(folder, "rabbitmqctl");
        command.args(["set_vm_memory_high_watermark", fraction]);
        Process::spawn("rabbitmqctl", &mut command, folder)?.wait_for_success(CONTROL_PATIENCE)
    }
}

/// A fresh virtual host, so that the users of one broker do not meet. Deleted on drop.
pub struct Vhost<'a> {
    broker: &'a RabbitMq,
    name: String,
}

impl Vhost<'_> {
    pub fn url(&self) -> String {
        self.url_with_password(&self.broker.password)
    }

    pub(crate) fn url_with_password(&self, password: &str) -> String {
        format!("amqp://{USER}:{password}@{HOST}:{}/{}", self.broker.port, self.name)
    }

    /// Discards the messages that no consumer holds.
    pub fn purge(&self, queue: &str) -> Result<(), Error> {
        self.broker.management.call(Method::DELETE, &format!("queues/{}/{queue}/contents", self.name), "")
    }
}

impl Drop for Vhost<'_> {
    fn drop(&mut self) {
        // If the broker is down, the vhost stays until the broker's folder goes.
        let _ = self.broker.management.call(Method::DELETE, &format!("vhosts/{}", self.name), "");
    }
}

#[must_use = "the alarm is cleared when this is dropped"]
pub struct MemoryAlarm<'a> {
    broker: &'a RabbitMq,
}

impl Drop for MemoryAlarm<'_> {
    fn drop(&mut self) {
        // If the broker is down, its next start clears the alarm.
        let _ = self.broker.set_memory_watermark(MEMORY_WATERMARK);
    }
}

fn write_configuration(folder: &Folder, port: u16, management_port: u16, password: &str) -> Result<(), Error> {
    folder.write("plugins", "[rabbitmq_management].")?;
    // Erlang terms, which spares the broker a translation of the usual format at each start.
    let configuration = format!(
        r#"[{{rabbit, [{{tcp_listeners, [{{"{HOST}", {port}}}]}},
                     {{default_user, <<"{USER}">>}},
                     {{default_pass, <<"{password}">>}},
                     {{vm_memory_high_watermark, {MEMORY_WATERMARK}}}]}},
           {{rabbitmq_management, [{{tcp_config, [{{ip, "{HOST}"}}, {{port, {management_port}}}]}}]}},
           {{rabbitmq_management_agent, [{{disable_metrics_collector, true}}]}}]."#
    );
    folder.write("rabbitmq.config", &configuration).map(drop)
}

/// The broker's programs, and the environment that keeps them away from a system-wide broker's files and ports.
struct Installation {
    environment: BTreeMap<&'static str, String>,
}

impl Installation {
    fn new(programs: PathBuf, folder: &Folder, mapper_port: u16) -> Result<Self, Error> {
        let inside = |name: &str| folder.path().join(name).display().to_string();
        let on_loopback = format!("-kernel inet_dist_use_interface {{{}}}", HOST.replace('.', ","));
        let environment = BTreeMap::from([
            // A broker from elsewhere may keep its own Erlang beside its scripts.
            ("PATH", format!("{}:{}", programs.display(), env::var("PATH").unwrap_or_default())),
            ("HOME", inside("")),
            ("LANG", "C.UTF-8".to_owned()),
            ("ERL_EPMD_ADDRESS", HOST.to_owned()),
            ("ERL_EPMD_PORT", mapper_port.to_string()),
            ("RABBITMQ_NODENAME", "qrep@localhost".to_owned()),
            ("RABBITMQ_DIST_PORT", free_port()?.to_string()),
            ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", on_loopback.clone()),
            ("RABBITMQ_CTL_ERL_ARGS", on_loopback),
            ("RABBITMQ_CONF_ENV_FILE", inside("rabbitmq-env.conf")),
            ("RABBITMQ_CONFIG_FILE", inside("rabbitmq.config")),
            ("RABBITMQ_ADVANCED_CONFIG_FILE", inside("advanced.config")),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", inside("plugins")),
            ("RABBITMQ_MNESIA_BASE", inside("data")),
            ("RABBITMQ_LOG_BASE", inside("log")),
            ("RABBITMQ_LOGS", "-".to_owned()),
        ]);
        Ok(Self { environment })
    }

    fn command(&self, folder: &Folder, program: &str) -> Command {
        let mut command = folder.command(program);
        command.env_clear().envs(&self.environment);
        command
    }
}

struct Management {
    agent: ureq::Agent,
    url: String,
    authorization: String,
}

impl Management {
    fn new(port: u16, password: &str) -> Self {
        // No proxy from the environment, and no idle connections, which a crash of the broker would break.
        let settings = ureq::Agent::config_builder().proxy(None).max_idle_connections(0);
        Self {
            agent: settings.timeout_global(Some(CONTROL_PATIENCE)).build().into(),
            url: format!("http://{HOST}:{port}"),
            authorization: format!("Basic {}", BASE64_STANDARD.encode(format!("{USER}:{password}"))),
        }
    }

    fn call(&self, method: Method, path: &str, json: &str) -> Result<(), Error> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/api/{path}", self.url))
            .header("authorization", &self.authorization)
            .header("content-type", "application/json")
            .body(json);
        let reply = request.map_err(ureq::Error::from).and_then(|request| self.agent.run(request));
        reply.map(drop).map_err(|error| Error::Management { path: path.to_owned(), cause: error.to_string() })
    }
}
