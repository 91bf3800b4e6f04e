//! Describes a target table for one shape: to the scheduler, and to the statements that write it.

use std::sync::Arc;

use qrep_common::portable::{Class, Encoding};
use qrep_common::shape::{Shape, TableName};
use qrep_common::{Kind, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::binding::Binding;
use crate::mysql::catalog::{Attribute, Index, Table};
use crate::mysql::connection::Connection;
use crate::mysql::definition::type_for;
use crate::mysql::foreign_keys;
use crate::mysql::quoting::{self, identifier};
use crate::mysql::types::Type;
use crate::portable;
use crate::sql_text::joined;
use crate::target::{TargetTable, Unique, positions, respell};

/// Rows that may not be equal in these columns of the shape, each with how many of its characters count if not all do.
pub type Clash = Vec<(usize, Option<usize>)>;

pub struct Detail {
    pub table: Table,
    /// Quoted.
    pub name: String,
    /// The same with the index on the key. A scan would wait for the rows of other agents.
    pub by_key: String,
    pub fingerprint: u64,
    pub columns: Vec<Binding>,
    /// The shape's columns that the target does not compute itself.
    pub writable: Vec<usize>,
    /// The key comes first, if there is one.
    pub clashes: Vec<Clash>,
    /// The key is the first thing that an insert can clash on, so an insert can stand for an update.
    pub key_is_primary: bool,
    /// The columns that would read the clock in an update that left them out, and must not.
    pub stamped: Vec<String>,
}

impl TargetTable {
    pub(super) fn mysql(&self) -> Result<&Detail> {
        self.detail.downcast_ref().ok_or_else(|| Kind::Outdated.because("the table was described by another engine"))
    }
}

pub async fn fingerprint(db: &Connection, table: &TableName) -> Result<u64> {
    Ok(xxh3_64(db.create_statement(table).await?.as_bytes()))
}

fn bindings(db: &Connection, table: &Table, shape: &Shape) -> Result<Vec<Binding>> {
    let mut bindings = Vec::new();
    for column in &shape.layout.columns {
        let (target, name, source) = (&shape.target, &column.name, &column.kind.portable);
        let wanted = type_for(source.class);
        let attribute = table.attribute(name).ok_or_else(|| {
            db.refuse(format_args!("target table {target} has no column {name}. Add it, with the type {wanted}"))
        })?;
        let binding = Binding::new(column.kind.clone(), attribute);
        if attribute.kind.is_none() || !source.class.converts_to(binding.class()) {
            let (own, theirs) = (&attribute.declared_type, &column.kind.name);
            return Err(db.refuse(format_args!(
                "column {name} of {target} is {own}, which cannot take the source's {theirs}. Define it as {wanted}"
            )));
        }
        // The server converts other text itself.
        let is_plain_text = binding.class() == Class::Text && !matches!(attribute.typed(), Type::Enum | Type::Set);
        if !is_plain_text && !binding.has_own_labels() || source.encoding == Encoding::Private {
            portable::check_readable(column).map_err(|why| db.refuse(format_args!("for {target}, {why}")))?;
        }
        bindings.push(binding);
    }
    Ok(bindings)
}

pub async fn describe(db: &Connection, mut shape: Shape) -> Result<TargetTable> {
    let target = shape.target.clone();
    let refuse = |why: String| Err(db.refuse(format_args!("target table {target} {why}")));
    if shape.partition.is_some() {
        return refuse(
            "cannot follow a partition whose key is not its table's. Give the source table a primary key".into(),
        );
    }
    db.require(&["SELECT", "INSERT", "UPDATE", "DELETE", "TRIGGER"], Some(&target)).await?;
    // Taken first, so that whatever is altered while we read makes it stale.
    let fingerprint = fingerprint(db, &target).await?;
    let (table, indexes) = (db.table_named(&target).await?, db.indexes(&target).await?);
    if let Some(why) = table.objection() {
        return refuse(why);
    }
    respell(&mut shape.layout, table.attributes.iter().map(|attribute| &attribute.name));
    let (columns, layout, name) = (bindings(db, &table, &shape)?, &shape.layout, quoting::table(&target));

    let is_sent = |column: &Attribute| layout.columns.iter().any(|sent| sent.name == column.name);
    let is_filled = |column: &&Attribute| {
        !column.not_null || column.has_default || column.is_generated || column.is_numbered || is_sent(column)
    };
    if let Some(column) = table.attributes.iter().find(|column| shape.has_whole_rows() && !is_filled(column)) {
        return refuse(format!(
            "needs a value for column {}, which the source lacks. Give it a default, or drop it",
            column.name
        ));
    }
    let clash = |index: &Index| -> Option<Clash> {
        Some(
            positions(&layout.columns, &index.columns())?
                .into_iter()
                .zip(index.parts.iter().map(|part| part.1))
                .collect(),
        )
    };
    let sent_columns = |index: &Index| {
        let mut found: Vec<_> = index
            .parts
            .iter()
            .filter_map(|(name, _)| positions(&layout.columns, std::slice::from_ref(name)))
            .flatten()
            .collect();
        found.sort_unstable();
        found
    };
    let key = &layout.key;
    let is_the_key = |index: &&Index| {
        index.is_unique && index.is_tree && index.parts.len() == key.len() && sent_columns(index) == *key
    };
    let leading = |index: &Index| {
        index.parts.iter().take_while(|(name, _)| key.iter().any(|&at| layout.columns[at].name == *name)).count()
    };
    let best =
        indexes.iter().rev().filter(|index| index.is_tree && leading(index) > 0).max_by_key(|index| leading(index));
    let own = indexes.iter().find(is_the_key);
    let by_key = match own.or(best) {
        Some(index) => format!("{name} force index ({})", identifier(&index.name)),
        None if key.is_empty() => name.clone(),
        None => {
            let key = joined(key.iter().map(|&at| columns[at].name.clone()), ", ");
            return refuse(format!("has no index on the source's key. Run: ALTER TABLE {name} ADD UNIQUE ({key})"));
        }
    };
    let is_whole = |index: &Index| index.parts.iter().all(|(_, prefix)| prefix.is_none());
    let others = || indexes.iter().filter(|index| index.is_unique && !(is_the_key(index) && is_whole(index)));

    // A row without a key is found by a scan, which waits for other agents' rows. So only one agent writes such a table.
    let mut equality: Vec<_> = columns.iter().map(|column| column.equality().filter(|_| !key.is_empty())).collect();
    let mut links = foreign_keys::links(db.foreign_keys_around(&target).await?.iter(), &target, &layout.columns);
    links.extend(layout.links.iter().filter(|link| !links.contains(link)).cloned().collect::<Vec<_>>());
    for (at, prefix) in others().filter_map(clash).flatten().filter_map(|(at, prefix)| Some((at, prefix?))) {
        // In hexadecimal, the same bytes take more than twice the room.
        let prefix = if layout.columns[at].kind.portable.encoding == Encoding::Hex { prefix + 2 } else { prefix };
        equality[at].iter_mut().for_each(|equality| equality.prefix = equality.prefix.min(prefix));
        links.iter_mut().filter(|link| link.columns.contains(&at)).for_each(|link| link.columns.clear());
    }
    let unique = |index: &Index| {
        let id = xxh3_64(format!("{target}\0{}", index.name).as_bytes());
        Unique { id, columns: sent_columns(index), nulls_clash: false, deferred: false }
    };
    let stored = || table.attributes.iter().filter(|column| !column.is_generated);
    let stamped = stored().filter(|column| column.is_stamped && (is_sent(column) || !shape.has_whole_rows()));
    let key_clash = (!key.is_empty()).then(|| key.iter().map(|&at| (at, None)).collect());
    Ok(TargetTable {
        id: db.table_id(&target),
        equality,
        uniques: others().map(unique).collect(),
        links,
        folds: true,
        key_is_enforced: own.is_some(),
        stored_columns: stored().map(|column| column.name.clone()).collect(),
        onward: Vec::new(),
        detail: Arc::new(Detail {
            name,
            by_key,
            fingerprint,
            writable: (0..columns.len()).filter(|&at| !columns[at].target.is_generated).collect(),
            columns,
            clashes: key_clash.into_iter().chain(others().filter_map(clash)).collect(),
            key_is_primary: own
                .is_some_and(|index| is_whole(index) && (index.name == "PRIMARY" || others().count() == 0)),
            stamped: stamped.map(|column| identifier(&column.name)).collect(),
            table,
        }),
        shape,
    })
}
