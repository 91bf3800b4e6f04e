//! Keeps connections to the servers, and takes snapshots that no one server can hold up for long.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use qrep_common::definition::DEFAULT_CONTROL_SCHEMA;
use qrep_common::site::{Server, Site};
use qrep_common::{Kind, Result};
use qrep_engines::engine;
use qrep_engines::session::{Session, Side};

use crate::snapshot::{Capture, Place, Receiver, Snapshot};

const PATIENCE: Duration = Duration::from_secs(5);

/// Gives up on a server or broker that does not answer.
pub async fn promptly<T>(kind: &str, name: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(PATIENCE, work).await;
    answer.unwrap_or_else(|_| Err(Kind::Unreachable.because(format_args!("{kind} {name} does not answer"))))
}

pub struct Observer<'a> {
    contacts: Vec<Contact<'a>>,
}

struct Contact<'a> {
    server: &'a Server,
    /// By control schema. After any error they are all closed, since they may be in the middle of something.
    sessions: BTreeMap<String, Box<dyn Session>>,
}

impl<'a> Observer<'a> {
    pub fn new(site: &'a Site) -> Self {
        Self { contacts: site.servers().iter().map(|server| Contact { server, sessions: BTreeMap::new() }).collect() }
    }

    pub fn keep_only(&mut self, servers: &BTreeSet<&str>) {
        self.contacts.retain(|contact| servers.contains(contact.server.name.as_str()));
    }

    /// Connects again where need be.
    pub async fn observe(&mut self) -> Snapshot {
        let reads = self.contacts.iter_mut().map(async |contact| {
            let server = contact.server;
            let found = promptly("server", &server.name, contact.read()).await;
            (server, found.inspect_err(|_| contact.sessions.clear()))
        });
        let mut snapshot = Snapshot::default();
        for (server, found) in join_all(reads).await {
            let failure = found.map(|(captures, receivers)| {
                snapshot.captures.extend(captures);
                snapshot.receivers.extend(receivers);
            });
            snapshot.servers.insert(server.name.clone(), failure.err());
        }
        snapshot
    }

    /// Uses the connection of the last snapshot, and never opens one: it is cheap to call again and again.
    pub async fn ask<T>(&mut self, place: &Place, question: impl AsyncFnOnce(&dyn Session) -> Result<T>) -> Result<T> {
        let lost = || Kind::Unreachable.because(format_args!("server {}: the connection is lost", place.server));
        let contact = self.contacts.iter_mut().find(|contact| contact.server.name == place.server).ok_or_else(lost)?;
        let db = contact.sessions.get(&place.schema).ok_or_else(lost)?;
        let answer = promptly("server", &place.server, question(&**db)).await;
        answer.inspect_err(|_| contact.sessions.clear())
    }
}

impl Contact<'_> {
    async fn session(&mut self, schema: &str) -> Result<&dyn Session> {
        let db = match self.sessions.remove(schema) {
            Some(db) => db,
            None => engine(self.server, schema)?.session().await?,
        };
        Ok(&**self.sessions.entry(schema.to_owned()).or_insert(db))
    }

    async fn read(&mut self) -> Result<(Vec<Capture>, Vec<Receiver>)> {
        let (mut captures, mut receivers) = (Vec::new(), Vec::new());
        for (schema, side) in self.session(DEFAULT_CONTROL_SCHEMA).await?.control_schemas().await? {
            let place = Place::new(&self.server.name, &schema);
            let db = self.session(&schema).await?;
            match side {
                Side::Capture => captures.extend(Capture::read(db, place).await?),
                Side::Apply => receivers.extend(Receiver::read_all(db, place).await?),
            }
        }
        Ok((captures, receivers))
    }
}
