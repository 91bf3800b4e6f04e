//! `CREATE QSUB`: finding the source and target tables, and whether they will do.

use qrep_common::shape::{Shape, TableName};
use qrep_engines::session::{Examined, Spelling};

use super::Checker;
use crate::failure::{At, Located, refuse};
use crate::plan::Action;
use crate::settings::{Ends, Place};
use crate::syntax::{self, ExistingData, LoadPhase, Name, Span, SubscriptionOptions};

/// What a name in the script stands for.
pub struct Found {
    pub name: TableName,
    /// Now, before the script has run.
    pub exists: bool,
    pub span: Span,
}

type Spelled<'a> = (Option<Spelling<'a>>, Spelling<'a>);

fn as_written(table: &syntax::TableName) -> Spelled<'_> {
    fn part(name: &Name) -> Spelling<'_> {
        Spelling { text: &name.text, exact: name.quoted }
    }
    (table.schema.as_ref().map(part), part(&table.name))
}

/// Why the load cannot go into a target that has rows, if it cannot.
fn objection_to_rows(phase: Option<LoadPhase>, existing: Option<ExistingData>, has_key: bool) -> Option<&'static str> {
    match (phase, existing) {
        (Some(LoadPhase::NoLoad), _) | (_, Some(ExistingData::Replace)) => None,
        (_, Some(ExistingData::Append)) if has_key => None,
        (_, Some(ExistingData::Append)) => {
            Some("The source has no key to tell its own from them, so say EXIST DATA REPLACE or HAS LOAD PHASE N")
        }
        (_, None) => Some(
            "Say EXIST DATA REPLACE to discard them, EXIST DATA APPEND to keep them, or HAS LOAD PHASE N if they \
             are the source's",
        ),
    }
}

impl Checker<'_> {
    async fn find(&self, place: &Place, (schema, name): Spelled<'_>, span: Span) -> Located<Found> {
        let (db, server) = (self.connections.db(place), &place.server.name);
        let found = match db.find_tables(schema, name).await.at(span)?.as_slice() {
            [] => Found { name: db.new_table_name(schema, name), exists: false, span },
            [only] => Found { name: only.clone(), exists: true, span },
            [one, other, ..] => {
                let remedy = "Put the exact name in double quotes";
                return refuse(span, format!("at server {server}, {} may mean {one} or {other}. {remedy}", name.text));
            }
        };
        if self.outlook.is_control_schema(place, &found.name.schema) {
            let table = found.name;
            return refuse(
                span,
                format!("{table} is in a control schema of server {server}, and cannot be replicated"),
            );
        }
        Ok(found)
    }

    pub async fn examine_source(&self, place: &Place, written: &syntax::TableName) -> Located<Examined> {
        let Found { name, exists, span } = self.find(place, as_written(written), written.span()).await?;
        let server = &place.server.name;
        if exists {
            self.connections.db(place).examine_source(&name).await.at(span)
        } else if self.outlook.new_table(place, &name).is_some() {
            refuse(span, format!("this script creates {name} at server {server}. Subscribe to it in a second script"))
        } else {
            refuse(span, format!("server {server} has no table {written} ({name}). Correct the name, or create it"))
        }
    }

    /// The source's name. A bare one stays bare, and between engines so does one in the source's default schema.
    fn default_target<'a>(&self, ends: &Ends, written: &syntax::TableName, source: &'a TableName) -> Spelled<'a> {
        let crosses = self.crosses_families(ends);
        let name = Spelling { text: &source.name, exact: !crosses || written.name.quoted };
        let is_default = self.connections.db(&ends.capture).new_table_name(None, name).schema == source.schema;
        let is_bare = written.schema.is_none() || crosses && is_default;
        ((!is_bare).then_some(Spelling { text: &source.schema, ..name }), name)
    }

    pub async fn find_target(&self, ends: &Ends, written: &syntax::Subscription, source: &TableName) -> Located<Found> {
        let found = match written.options.target.as_ref().and_then(|target| target.table.as_ref()) {
            Some(table) => self.find(&ends.apply, as_written(table), table.span()).await?,
            None => {
                self.find(&ends.apply, self.default_target(ends, &written.source, source), written.source.span())
                    .await?
            }
        };
        if found.name == *source && ends.capture.shares_database(&ends.apply) {
            return refuse(found.span, format!("{source} would be its own target. Name another with TARGET NAME"));
        }
        Ok(found)
    }

    /// Checks the target table, or plans to create it.
    pub async fn prepare_target(
        &mut self,
        place: &Place,
        target: &Found,
        source: &Examined,
        options: &SubscriptionOptions,
    ) -> Located<()> {
        if target.exists {
            return self.check_existing_target(place, target, source, options).await;
        }
        let (name, span, server) = (&target.name, target.span, &place.server.name);
        match self.outlook.new_table(place, name) {
            Some(planned) if *planned == source.definition => Ok(()),
            Some(_) => {
                refuse(span, format!("this script already creates {name}, with other columns. Name another table"))
            }
            None if options.target.as_ref().is_some_and(|target| target.must_exist) => refuse(
                span,
                format!("server {server} has no table {name}. Create it, or leave out EXIST to have it created"),
            ),
            None if !source.computed.is_empty() && source.layout.family != self.connections.db(place).family() => {
                let cause = format!("the source computes column {} and does not send it", source.computed[0]);
                refuse(
                    span,
                    format!("cannot create {name}: {cause}. Create the table, with that as a generated column"),
                )
            }
            None => {
                let definition = source.definition.clone();
                let tried = self.connections.db(place).create_table(name, &definition, true).await;
                tried.map_err(|error| error.within(format_args!("cannot create {name}"))).at(span)?;
                self.add(Action::CreateTable { place: place.clone(), name: name.clone(), definition }, span);
                Ok(())
            }
        }
    }

    async fn check_existing_target(
        &self,
        place: &Place,
        target: &Found,
        source: &Examined,
        options: &SubscriptionOptions,
    ) -> Located<()> {
        let (db, name, span) = (self.connections.db(place), &target.name, target.span);
        let shape = Shape { target: name.clone(), layout: source.layout.clone(), ..Shape::default() };
        let described = db.describe_target(shape).await.at(span)?;
        if let Some(column) = source.computed.iter().find(|column| described.stored_columns.contains(column)) {
            let cause = "the source computes it and does not send it. Make it a generated column at the target too";
            return refuse(span, format!("column {column} of {name} would stay NULL: {cause}"));
        }
        if let Some(remedy) = objection_to_rows(options.load_phase, options.existing_data, !source.table.key.is_empty())
            && db.has_rows(name).await.at(span)?
        {
            return refuse(
                span,
                format!("target table {name} at server {} already has rows. {remedy}", place.server.name),
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_at_the_target_need_a_word_in_the_script() {
        for (phase, existing, has_key, allowed) in [
            (None, None, true, false),
            (Some(LoadPhase::Internal), None, true, false),
            (Some(LoadPhase::NoLoad), None, false, true),
            (None, Some(ExistingData::Replace), false, true),
            (None, Some(ExistingData::Append), true, true),
            (None, Some(ExistingData::Append), false, false),
        ] {
            assert_eq!(objection_to_rows(phase, existing, has_key).is_none(), allowed, "{phase:?} {existing:?}");
        }
    }
}
