//! `CREATE QSUB`: a subscription's name and load, and how it sits with the others.

use qrep_common::definition::{Load, START_OVER, Subscription};
use qrep_common::shape::TableName;

use super::{Checker, check_unchanged, setting};
use crate::failure::{At, Located, refusal, refuse};
use crate::names;
use crate::plan::{Action, NewSubscription};
use crate::settings::{Ends, Place};
use crate::syntax::{self, ExistingData, LoadPhase, Span};

/// A table through which a cascade reaches a subscribed one.
pub struct MiddleTable {
    capture: Place,
    name: TableName,
    reached: Subscription,
    span: Span,
}

fn load(phase: Option<LoadPhase>, existing: Option<ExistingData>) -> Result<Load, &'static str> {
    match (phase, existing) {
        (Some(LoadPhase::NoLoad), None) => Ok(Load::None),
        (Some(LoadPhase::NoLoad), Some(_)) => {
            Err("EXIST DATA is about the load, and HAS LOAD PHASE N has none. Remove one")
        }
        (_, Some(ExistingData::Replace)) => Ok(Load::Replace),
        (_, Some(ExistingData::Append) | None) => Ok(Load::Append),
    }
}

fn check_same(stored: &Subscription, wanted: &Subscription, span: Span) -> Located<()> {
    let clause = |load| match load {
        Load::None => "HAS LOAD PHASE N",
        Load::Append => "HAS LOAD PHASE I",
        Load::Replace => "EXIST DATA REPLACE",
    };
    let settings = [
        setting("queue map", &stored.queue_map, &wanted.queue_map),
        setting("source", &stored.source.name, &wanted.source.name),
        setting("target", &stored.target, &wanted.target),
        setting("the load of", &clause(stored.load), &clause(wanted.load)),
    ];
    let Subscription { name, source, .. } = stored;
    check_unchanged(&format!("subscription {name}"), &settings, span)?;
    if source.id != wanted.source.id {
        return refuse(
            span,
            format!("subscription {name} is for an earlier table called {}. {START_OVER}", source.name),
        );
    }
    Ok(())
}

impl Checker<'_> {
    pub async fn create_subscription(&mut self, ends: &Ends, written: &syntax::Subscription) -> Located<()> {
        let syntax::Subscription { options, span, .. } = written;
        let span = *span;
        let load = load(options.load_phase, options.existing_data).map_err(|why| refusal(span, why))?;
        let (queue_map, receive_queue) = self.queue_map_of(ends, written)?;
        let examined = self.examine_source(&ends.capture, &written.source).await?;
        let target = self.find_target(ends, written, &examined.table.name).await?;
        let name = match &options.name {
            Some(name) => names::stored(name),
            None => self.default_name(ends, &queue_map, &receive_queue, &examined.table.name, &target.name),
        };
        let definition =
            Subscription { name, queue_map, source: examined.table.clone(), target: target.name.clone(), load };
        let middle = |name| MiddleTable { capture: ends.capture.clone(), name, reached: definition.clone(), span };
        self.middle_tables.extend(examined.cascades_through.iter().cloned().map(middle));
        let target_steps = match target.exists {
            true => self.connections.db(&ends.apply).target_steps(&target.name).await.at(target.span)?,
            false => Vec::new(),
        };

        if let Some(stored) = self.outlook.at(&ends.capture).capture.subscription(&definition.name) {
            check_same(stored, &definition, span)?;
            self.skip(format!("subscription {} already exists", stored.name), span)?;
            if !target_steps.is_empty() {
                self.add(
                    Action::PrepareTarget { place: ends.apply.clone(), name: target.name, steps: target_steps },
                    span,
                );
            }
            return Ok(());
        }
        self.check_only_writer(ends, &receive_queue, &definition, target.span)?;
        self.prepare_target(&ends.apply, &target, &examined, options).await?;

        let (ends, description, steps) =
            (ends.clone(), options.description.clone(), [examined.steps, target_steps].concat());
        let new = NewSubscription { ends, definition, receive_queue, description, steps };
        self.add(Action::Subscribe(Box::new(new)), span);
        Ok(())
    }

    pub fn check_middle_tables(&self) -> Located<()> {
        for MiddleTable { capture, name, reached, span } in &self.middle_tables {
            let Subscription { source, queue_map, .. } = reached;
            let mut subscriptions = self.outlook.at(capture).capture.subscriptions.iter();
            if !subscriptions.any(|other| other.source.name == *name && other.queue_map == *queue_map) {
                let cause =
                    format!("foreign keys cascade through {name} to {}, and the log leaves that out", source.name);
                return refuse(*span, format!("{cause}. Subscribe {name} on queue map {queue_map} too"));
            }
        }
        Ok(())
    }

    /// The map's name as it is stored, and its receive queue.
    fn queue_map_of(&self, ends: &Ends, written: &syntax::Subscription) -> Located<(String, String)> {
        let Some(name) = &written.options.queue_map else {
            return refuse(written.span, "this subscription needs a queue map; write CREATE QSUB USING REPLQMAP name");
        };
        self.parameters(ends, name.span)?;
        let capture = &ends.capture;
        let Some(sender) = self.outlook.at(capture).capture.queue_map(&name.text) else {
            return refuse(name.span, format!("{capture} has no queue map {name}. Put CREATE REPLQMAP before this"));
        };
        Ok((sender.map.name.clone(), self.receiver(ends, sender, name.span)?.name.clone()))
    }

    /// The name that an earlier run of the script chose, even an interrupted one, or else a new one.
    fn default_name(&self, ends: &Ends, map: &str, queue: &str, source: &TableName, target: &TableName) -> String {
        let capture = &self.outlook.at(&ends.capture).capture;
        let on_queue = || self.outlook.at(&ends.apply).apply.targets.iter().filter(|known| known.queue == queue);
        let is_same =
            |known: &&Subscription| known.queue_map == map && known.source.name == *source && known.target == *target;
        let finished = capture.subscriptions.iter().find(is_same).map(|known| &known.name);
        let begun = on_queue().find(|known| known.source == *source && known.target == *target);
        let begun = begun.map(|known| &known.subscription).filter(|name| capture.subscription(name).is_none());
        finished.or(begun).cloned().unwrap_or_else(|| {
            names::default_subscription(&source.name, |name| {
                capture.subscription(name).is_some() || on_queue().any(|known| known.subscription == name)
            })
        })
    }

    fn check_only_writer(&self, ends: &Ends, queue: &str, new: &Subscription, span: Span) -> Located<()> {
        let targets = self.outlook.in_database_of(&ends.apply).flat_map(|control| &control.apply.targets);
        let mut writers = targets.filter(|known| known.target == new.target);
        match writers.find(|known| known.queue != queue || known.subscription != new.name) {
            Some(other) => {
                let (table, name, queue) = (&new.target, &other.subscription, &other.queue);
                let remedy = "Name another table with TARGET NAME";
                refuse(span, format!("subscription {name} on queue {queue} already writes {table}. {remedy}"))
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_is_a_load_unless_the_script_says_not() {
        for (phase, existing, expected) in [
            (None, None, Some(Load::Append)),
            (Some(LoadPhase::Internal), Some(ExistingData::Append), Some(Load::Append)),
            (None, Some(ExistingData::Replace), Some(Load::Replace)),
            (Some(LoadPhase::NoLoad), None, Some(Load::None)),
            (Some(LoadPhase::NoLoad), Some(ExistingData::Replace), None),
        ] {
            assert_eq!(load(phase, existing).ok(), expected, "{phase:?} {existing:?}");
        }
    }
}
