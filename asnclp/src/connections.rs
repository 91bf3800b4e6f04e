//! A script's connections, which hold its locks from the check to the last step.

use std::collections::btree_map::{BTreeMap, Entry};
use std::time::Duration;

use qrep_common::Result;
use qrep_common::broker::Broker;
use qrep_engines::engine;
use qrep_engines::session::{Lock, Session};

use crate::failure::{At, Located};
use crate::settings::{Place, PlaceKey, Task};

const BETWEEN_TRIES: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Connections {
    sessions: BTreeMap<PlaceKey, Box<dyn Session>>,
    brokers: BTreeMap<String, Broker>,
}

impl Connections {
    /// Every script takes its locks in the same order, so that no two wait for each other.
    pub async fn open(tasks: &[Task<'_>], locking: bool) -> Located<Self> {
        let mut places = BTreeMap::new();
        for task in tasks {
            for place in task.places() {
                places.entry(place.key()).or_insert((place, task.span));
            }
        }
        let mut connections = Self::default();
        let mut locked: Vec<&Place> = Vec::new();
        for (key, (place, span)) in places {
            let db = engine(&place.server, &place.schema).at(span)?.session().await.at(span)?;
            if locking && !locked.iter().any(|other| other.shares_database(place) && other.schema == place.schema) {
                lock(&*db, place).await.at(span)?;
                locked.push(place);
            }
            connections.sessions.insert(key, db);
        }
        Ok(connections)
    }

    /// `place` must be one of the tasks'.
    pub fn db(&self, place: &Place) -> &dyn Session {
        &*self.sessions[&place.key()]
    }

    /// Connects on first use, so that a script that changes no queue needs no broker.
    pub async fn broker(&mut self, place: &Place) -> Result<&Broker> {
        let qmanager = &place.server.qmanager;
        Ok(match self.brokers.entry(qmanager.name.clone()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(slot) => slot.insert(Broker::connect(qmanager, "asnclp").await?),
        })
    }

    pub async fn close(self) {
        for broker in self.brokers.into_values() {
            broker.outlast_creation().await;
            broker.close().await;
        }
    }
}

async fn lock(db: &dyn Session, place: &Place) -> Result<()> {
    if !db.try_lock(Lock::Script).await? {
        tracing::info!("waiting for another script to finish at {place}");
        while !db.try_lock(Lock::Script).await? {
            tokio::time::sleep(BETWEEN_TRIES).await;
        }
    }
    Ok(())
}
