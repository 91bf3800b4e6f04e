//! What the servers will hold once the steps planned so far have run. The control tables are read only once.

use std::collections::btree_map::{BTreeMap, Entry};

use qrep_common::Result;
use qrep_common::definition::Subscription;
use qrep_common::shape::TableName;
use qrep_engines::control::capture::{self, Parameters, SendQueue};
use qrep_engines::control::receive::{self, ReceiveQueue, Target};
use qrep_engines::control::{State, SubscriptionState};
use qrep_engines::definition::TableDefinition;
use qrep_engines::session::{Session, Side};

use crate::names;
use crate::plan::Action;
use crate::settings::{Place, PlaceKey};

#[derive(Default)]
pub struct Outlook {
    controls: BTreeMap<PlaceKey, Control>,
    /// The broker's name and the queue's.
    deleted_queues: Vec<(String, String)>,
}

pub struct Control {
    pub place: Place,
    /// Every schema with control tables in the same database.
    control_schemas: Vec<String>,
    pub capture: CaptureTables,
    pub apply: ApplyTables,
    new_tables: BTreeMap<TableName, TableDefinition>,
}

#[derive(Default)]
pub struct CaptureTables {
    /// If only in part.
    pub exist: bool,
    pub parameters: Option<Parameters>,
    pub queues: Vec<SendQueue>,
    pub subscriptions: Vec<Subscription>,
}

#[derive(Default)]
pub struct ApplyTables {
    /// If only in part.
    pub exist: bool,
    pub are_complete: bool,
    pub queues: Vec<ReceiveQueue>,
    pub targets: Vec<Target>,
}

impl CaptureTables {
    async fn read(db: &dyn Session) -> Result<Self> {
        if !db.has_control_tables(Side::Capture).await? {
            return Ok(Self::default());
        }
        Ok(Self {
            exist: true,
            parameters: capture::parameters(db).await?,
            queues: capture::send_queues(db).await?,
            subscriptions: capture::subscriptions(db).await?,
        })
    }

    /// The parameters, if their creation has run to its end.
    pub fn complete(&self) -> Option<&Parameters> {
        self.parameters.as_ref().filter(|parameters| parameters.state != State::New)
    }

    pub fn queue_map(&self, name: &str) -> Option<&SendQueue> {
        self.queues.iter().find(|queue| names::same(&queue.map.name, name))
    }

    pub fn subscription(&self, name: &str) -> Option<&Subscription> {
        self.subscriptions.iter().find(|subscription| names::same(&subscription.name, name))
    }
}

impl ApplyTables {
    async fn read(db: &dyn Session) -> Result<Self> {
        Ok(match receive::queues(db).await? {
            Some(queues) => Self { exist: true, are_complete: true, queues, targets: receive::targets(db).await? },
            None => Self { exist: db.has_control_tables(Side::Apply).await?, ..Self::default() },
        })
    }

    pub fn queue_map(&self, name: &str) -> Option<&ReceiveQueue> {
        self.queues.iter().find(|queue| names::same(&queue.map, name))
    }
}

impl Outlook {
    pub async fn read(&mut self, db: &dyn Session, place: &Place) -> Result<()> {
        if let Entry::Vacant(slot) = self.controls.entry(place.key()) {
            let found = db.control_schemas().await?.into_iter().map(|(schema, _)| schema);
            slot.insert(Control {
                place: place.clone(),
                control_schemas: found.chain([place.schema.clone()]).collect(),
                capture: CaptureTables::read(db).await?,
                apply: ApplyTables::read(db).await?,
                new_tables: BTreeMap::new(),
            });
        }
        Ok(())
    }

    /// `place` must have been read.
    pub fn at(&self, place: &Place) -> &Control {
        &self.controls[&place.key()]
    }

    pub fn in_database_of<'a>(&'a self, place: &'a Place) -> impl Iterator<Item = &'a Control> {
        self.controls.values().filter(|control| control.place.shares_database(place))
    }

    pub fn is_control_schema(&self, place: &Place, schema: &str) -> bool {
        self.in_database_of(place).flat_map(|control| &control.control_schemas).any(|known| known == schema)
    }

    pub fn new_table<'a>(&'a self, place: &'a Place, name: &TableName) -> Option<&'a TableDefinition> {
        self.in_database_of(place).find_map(|control| control.new_tables.get(name))
    }

    pub fn deletes_queue(&self, place: &Place, queue: &str) -> bool {
        self.deleted_queues.iter().any(|(broker, name)| *broker == place.server.qmanager.name && name == queue)
    }

    /// Who has this name on the broker of `place`, apart from the queue map `except`.
    pub fn user_of_queue(&self, place: &Place, queue: &str, except: Option<&str>) -> Option<String> {
        self.controls.values().filter(|control| control.place.shares_broker(place)).find_map(|control| {
            let Control { place, capture, apply, .. } = control;
            if capture.parameters.iter().any(|known| known.restart_queue == queue || known.admin_queue == queue) {
                return Some(format!("capture at {place}"));
            }
            let maps = capture.queues.iter().map(|known| &known.map);
            let sent = maps.filter(|map| map.send_queue == queue || map.receive_queue == queue).map(|map| &map.name);
            let received = apply.queues.iter().filter(|known| known.name == queue).map(|known| &known.map);
            let sent = sent.map(|map| format!("queue map {map} from {place}"));
            let received = received.filter(|map| except.is_none_or(|own| !names::same(map, own)));
            sent.chain(received.map(|map| format!("queue map {map} to {place}"))).next()
        })
    }

    fn change(&mut self, place: &Place, change: impl FnOnce(&mut Control)) {
        self.controls.entry(place.key()).and_modify(change);
    }

    pub fn foresee(&mut self, action: &Action) {
        match action {
            Action::Nothing(_) | Action::PrepareTarget { .. } => {}
            Action::CreateCapture { place, parameters, .. } => self.change(place, |Control { capture, .. }| {
                capture.exist = true;
                capture.parameters = Some(Parameters { state: State::Active, ..parameters.clone() });
            }),
            Action::CreateApply(place) => self.change(place, |Control { apply, .. }| {
                (apply.exist, apply.are_complete) = (true, true);
            }),
            Action::DropControlTables(removal) => {
                let broker = &removal.place.server.qmanager.name;
                self.deleted_queues.extend(removal.queues.iter().map(|queue| (broker.clone(), queue.clone())));
                self.change(&removal.place, |control| match removal.side {
                    Side::Capture => control.capture = CaptureTables::default(),
                    Side::Apply => control.apply = ApplyTables::default(),
                });
            }
            Action::CreateQueueMap(new) => {
                self.change(&new.ends.capture, |control| control.capture.queues.push(new.send.clone()));
                if !new.is_begun {
                    self.change(&new.ends.apply, |control| control.apply.queues.push(new.receive.clone()));
                }
            }
            Action::CreateTable { place, name, definition } => self.change(place, |control| {
                control.new_tables.insert(name.clone(), definition.clone());
            }),
            Action::Subscribe(new) => {
                let target = Target {
                    subscription: new.definition.name.clone(),
                    queue: new.receive_queue.clone(),
                    source: new.definition.source.name.clone(),
                    target: new.definition.target.clone(),
                    state: SubscriptionState::New,
                };
                self.change(&new.ends.capture, |control| control.capture.subscriptions.push(new.definition.clone()));
                self.change(&new.ends.apply, |Control { apply, .. }| {
                    apply.targets.retain(|old| old.subscription != target.subscription || old.queue != target.queue);
                    apply.targets.push(target);
                });
            }
        }
    }
}
