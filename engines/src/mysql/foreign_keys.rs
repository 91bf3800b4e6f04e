//! Foreign keys, and where their cascades lead. InnoDB logs nothing of what a cascade does.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use qrep_common::Result;
use qrep_common::cascade::{Action, Reference};
use qrep_common::shape::{Column, Link, TableName};
use xxhash_rust::xxh3::xxh3_64;

use super::connection::Connection;
use super::tokens::{Token, Tokens};
use super::types::Type;
use crate::portable::charset;

pub type ForeignKey = Reference<TableName>;

/// MariaDB opens every table of a schema to list its foreign keys, which a script must not do for each table.
const CHILDREN_KEPT_FOR: Duration = Duration::from_secs(10);

/// For each schema: when it was read, and its tables with their parents.
pub type Children = BTreeMap<String, (Instant, Vec<(TableName, TableName)>)>;

/// Reads what follows `FOREIGN KEY`. `name` is the constraint's, if it was given one.
pub fn parse_one(tokens: &mut Tokens<'_>, child: &TableName, name: Option<String>) -> Option<ForeignKey> {
    tokens.find(|token| *token == Token::Sign('('));
    let child_columns = tokens.names_in_parentheses();
    let parent = tokens.eat("references").then(|| tokens.table(&child.schema))??;
    let parent_columns = tokens.names_in_parentheses();
    let mut actions = [Action::Nothing; 2];
    while !tokens.peek().is_none_or(|next| matches!(next, Token::Sign(_))) {
        match ["on delete", "on update"].iter().position(|event| tokens.eat(event)) {
            Some(event) if tokens.eat("cascade") => actions[event] = Action::Cascade,
            Some(event) if tokens.eat("set null") => actions[event] = Action::SetNull,
            _ => drop(tokens.next()),
        }
    }
    let (name, child, [on_delete, on_update]) = (name.unwrap_or_default(), child.clone(), actions);
    Some(Reference { name, parent, child, parent_columns, child_columns, on_delete, on_update, likeness: Vec::new() })
}

fn parse(child: &TableName, statement: &str) -> Vec<ForeignKey> {
    let (mut tokens, mut found) = (Tokens::new(statement, true), Vec::new());
    while tokens.pass("constraint") {
        let name = tokens.name();
        found.extend(tokens.eat("foreign key").then(|| parse_one(&mut tokens, child, name)).flatten());
    }
    found
}

pub fn cascades(key: &ForeignKey) -> bool {
    (key.on_delete, key.on_update) != (Action::Nothing, Action::Nothing)
}

/// The foreign keys through which the cascade of `first` may go on, when its parent is deleted or else updated.
pub fn onward<'a>(all: &[&'a ForeignKey], first: &'a ForeignKey, is_delete: bool) -> Vec<&'a ForeignKey> {
    // Each with whether its children are deleted.
    let deletes = |key: &ForeignKey, is_delete| is_delete && key.on_delete == Action::Cascade;
    let (mut reached, mut next) = (vec![(first, deletes(first, is_delete))], 0);
    let mut found: Vec<&ForeignKey> = Vec::new();
    while let Some(&(key, is_delete)) = reached.get(next) {
        next += 1;
        let changed = (!is_delete).then_some(&key.child_columns[..]);
        for &further in all.iter().filter(|other| other.parent == key.child && other.action(changed) != Action::Nothing)
        {
            if !found.contains(&further) {
                found.push(further);
            }
            if !reached.contains(&(further, deletes(further, is_delete))) {
                reached.push((further, deletes(further, is_delete)));
            }
        }
    }
    found
}

/// The tables in the middle of the cascades that reach `table`. `all` holds the keys above it, and no others.
pub fn middle_tables(all: &[&ForeignKey], table: &TableName) -> Vec<TableName> {
    let mut found = Vec::new();
    for &first in all {
        for (is_delete, _) in
            [(true, first.on_delete), (false, first.on_update)].iter().filter(|(_, action)| *action != Action::Nothing)
        {
            let way = onward(all, first, *is_delete);
            if way.iter().any(|key| key.child == *table) {
                found.extend(way.iter().map(|key| key.parent.clone()).filter(|parent| parent != table));
            }
        }
    }
    found.sort();
    found.dedup();
    found
}

/// The ends that `table` has of these foreign keys, in terms of `columns`.
pub fn links<'a>(keys: impl Iterator<Item = &'a ForeignKey>, table: &TableName, columns: &[Column]) -> Vec<Link> {
    let place = |name: &String| columns.iter().position(|column| column.name.eq_ignore_ascii_case(name));
    let mut links = Vec::new();
    for key in keys {
        let id = xxh3_64(format!("{}{:?}{}", key.child, key.child_columns, key.parent).as_bytes());
        for (own, names, is_parent) in
            [(&key.parent, &key.parent_columns, true), (&key.child, &key.child_columns, false)]
        {
            if own == table {
                links.push(Link {
                    id,
                    is_parent,
                    columns: names.iter().map(place).collect::<Option<_>>().unwrap_or_default(),
                });
            }
        }
    }
    links
}

impl Connection {
    /// Those of which it is the child. The catalog's own views hide them from a user who may only read the table.
    pub async fn foreign_keys(&self, child: &TableName) -> Result<Vec<ForeignKey>> {
        let mut keys = parse(child, &self.create_statement(child).await?);
        self.add_likeness(child, &mut keys).await.map(|()| keys)
    }

    /// For those of the child's keys that lack it.
    pub async fn add_likeness(&self, child: &TableName, keys: &mut [ForeignKey]) -> Result<()> {
        let is_lacking = |key: &ForeignKey| cascades(key) && key.likeness.is_empty();
        if keys.iter().any(is_lacking)
            && let Some(table) = self.table(child).await?
        {
            let of = |name: String| table.attributes.iter().find(|own| own.name.eq_ignore_ascii_case(&name));
            let likeness = |name| of(name).map(|found| found.column().kind.portable.likeness).unwrap_or_default();
            for key in keys.iter_mut().filter(|key| is_lacking(key)) {
                key.likeness = key.child_columns.iter().cloned().map(likeness).collect();
            }
        }
        Ok(())
    }

    /// For each column, the width to which a cascade fills its new values with spaces.
    pub async fn cascaded_widths(&self, key: &ForeignKey) -> Result<Vec<usize>> {
        let mut ends = [None, None];
        if key.on_update == Action::Cascade && key.likeness.iter().any(|likeness| *likeness != Default::default()) {
            ends = [self.table(&key.parent).await?, self.table(&key.child).await?];
        }
        let width = |(parent, child): (&String, &String)| {
            let (parent, child) = (ends[0].as_ref()?.attribute(parent)?, ends[1].as_ref()?.attribute(child)?);
            let is_narrow = !charset::is_wide(&parent.collation.as_ref()?.charset);
            (is_narrow && matches!((parent.kind?, child.kind?), (Type::Fixed(_), Type::Varying)))
                .then_some(parent.length as usize)
        };
        Ok(key.parent_columns.iter().zip(&key.child_columns).map(|pair| width(pair).unwrap_or_default()).collect())
    }

    /// Adds the foreign keys of the `tables` that `known` lacks, and of every table whose cascades may reach them,
    /// and drops those of all others.
    pub async fn learn_foreign_keys(
        &self,
        known: &mut BTreeMap<TableName, Vec<ForeignKey>>,
        mut tables: Vec<TableName>,
    ) -> Result<()> {
        let mut needed = BTreeMap::new();
        while let Some(table) = tables.pop() {
            if needed.contains_key(&table) {
                continue;
            }
            let keys = match known.remove(&table) {
                Some(keys) => keys,
                None if self.is_known_to_be_gone(&table).await? => Vec::new(),
                None => self.foreign_keys(&table).await?,
            };
            tables.extend(keys.iter().filter(|key| cascades(key)).map(|key| key.parent.clone()));
            needed.insert(table, keys);
        }
        *known = needed;
        Ok(())
    }

    /// A table that the user has no rights to is missing from the catalog as well.
    async fn is_known_to_be_gone(&self, table: &TableName) -> Result<bool> {
        Ok(self.class_of(table).await?.is_none() && self.grants().await?.allow("SELECT", Some(table)))
    }

    /// Those of which it is the child, and those in its own schema of which it is the parent.
    pub async fn foreign_keys_around(&self, table: &TableName) -> Result<Vec<ForeignKey>> {
        let mut children = self.children.lock().await;
        if children.get(&table.schema).is_none_or(|(read, _)| read.elapsed() > CHILDREN_KEPT_FOR) {
            let sql = "select distinct table_name, referenced_table_schema, referenced_table_name
                       from information_schema.key_column_usage where table_schema = ? and referenced_table_name is not null";
            let mut pairs = Vec::new();
            for mut row in self.records(sql, &[&table.schema]).await? {
                let child = TableName { schema: table.schema.clone(), name: row.text()? };
                pairs.push((child, TableName { schema: row.text()?, name: row.text()? }));
            }
            children.insert(table.schema.clone(), (Instant::now(), pairs));
        }
        let mut keys = self.foreign_keys(table).await?;
        for (child, _) in children[&table.schema].1.iter().filter(|(child, parent)| parent == table && child != table) {
            if self.class_of(child).await?.is_some() {
                keys.extend(self.foreign_keys(child).await?.into_iter().filter(|key| key.parent == *table));
            }
        }
        Ok(keys)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(name: &str) -> TableName {
        TableName { schema: "s".into(), name: name.into() }
    }

    fn key(child: &str, column: &str, parent: &str, rules: &str) -> ForeignKey {
        let sql = format!("CONSTRAINT `foreign key` FOREIGN KEY (`{column}`) REFERENCES `{parent}` (`id`) {rules},");
        parse(&table(child), &sql).pop().unwrap()
    }

    #[test]
    fn rules_are_read_in_any_combination() {
        for (rules, expected) in [
            ("", (Action::Nothing, Action::Nothing)),
            ("ON DELETE NO ACTION ON UPDATE CASCADE", (Action::Nothing, Action::Cascade)),
            ("ON DELETE SET NULL", (Action::SetNull, Action::Nothing)),
            ("ON UPDATE SET NULL", (Action::Nothing, Action::SetNull)),
        ] {
            let found = key("c", "p_id", "p", rules);
            assert_eq!(((found.on_delete, found.on_update), found.parent), (expected, table("p")), "{rules}");
        }
    }

    #[test]
    fn a_cascade_goes_on_only_through_rows_that_go_or_change_their_key() {
        for (column, rules, is_middle) in [
            ("p_id", "ON DELETE CASCADE", true),
            ("p_id", "ON DELETE SET NULL ON UPDATE CASCADE", false),
            ("id", "ON UPDATE CASCADE", true),
        ] {
            let keys = [key("c", column, "p", rules), key("g", "c_id", "c", "ON DELETE CASCADE ON UPDATE CASCADE")];
            let expected = Vec::from_iter(is_middle.then(|| table("c")));
            assert_eq!(middle_tables(&keys.each_ref(), &table("g")), expected, "{column} {rules}");
        }
    }
}
