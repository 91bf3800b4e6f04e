//! Describes a target table for one shape: to the scheduler, and to the statements that write it.

use std::sync::Arc;

use qrep_common::shape::{Shape, TableName};
use qrep_common::{Kind, Result};
use serde::Deserialize;

use super::binding::Binding;
use crate::portable;
use crate::postgres::catalog::{Attribute, Index, TREE, Table, index_collation};
use crate::postgres::connection::Connection;
use crate::postgres::quoting::{self, identifier, joined};
use crate::postgres::types::Types;
use crate::postgres::{FAMILY, definition};
use crate::target::{TargetTable, Unique, positions, respell};

/// Changes when table `{oid}` is replaced, or its columns, indexes, triggers or rules are altered.
pub const FINGERPRINT: &str = "coalesce({oid}::int8, 0)
    + (select coalesce(sum(xmin::text::int8), 0) from pg_attribute where attrelid = {oid} and attnum > 0)::int8
    + (select coalesce(sum(xmin::text::int8), 0) from pg_index where indrelid = {oid})::int8
    + (select coalesce(sum(xmin::text::int8), 0) from pg_trigger where tgrelid = {oid})::int8
    + (select coalesce(sum(xmin::text::int8), 0) from pg_rewrite where ev_class = {oid})::int8";

/// Rows that may not be equal in these expressions.
pub struct Clash {
    /// Each expression over the columns' names, with the schema of its operators.
    pub parts: Vec<(String, String)>,
    /// Which rows it covers.
    pub condition: String,
    /// The shape's columns that it reads; `None` if it reads one that the source does not send.
    pub reads: Option<Vec<usize>>,
    /// `, expression as name` for each generated column that it reads.
    pub computed: String,
    pub nulls_clash: bool,
    pub is_deferred: bool,
}

pub struct Detail {
    pub oid: u32,
    pub name: String,
    /// The name, with `only` where that applies.
    pub rows: String,
    pub fingerprint: i64,
    pub columns: Vec<Binding>,
    /// Every stored column, quoted, and the shape's column that fills it.
    pub stored: Vec<(String, Option<usize>)>,
    /// The key comes first, if there is one.
    pub clashes: Vec<Clash>,
    /// Columns of a keyless table that narrow the search for a row.
    pub hints: Vec<usize>,
    pub can_truncate: bool,
    /// A trigger or rule may change or drop a write, so its result does not tell whether the row was there.
    pub is_watched: bool,
}

impl TargetTable {
    pub(super) fn postgres(&self) -> Result<&Detail> {
        self.detail.downcast_ref().ok_or_else(|| Kind::Outdated.because("the table was described by another engine"))
    }
}

#[derive(Deserialize)]
struct Surroundings {
    is_referenced: bool,
    /// Triggers or rules that fire for replicated rows.
    is_watched: bool,
    locked_sequence: Option<String>,
}

const SURROUNDINGS: &str = "
    select exists (select from pg_constraint where contype = 'f' and confrelid = any(tree)) as is_referenced,
        exists (select from pg_trigger where tgrelid = any(tree) and tgenabled in ('A', 'R'))
        or exists (select from pg_rewrite where ev_class = any(tree) and ev_enabled in ('A', 'R')) as is_watched,
        (select min(id::regclass::text) from unnest($2::oid[]) id
         where not (has_sequence_privilege(id, 'update') and has_sequence_privilege(id, 'select'))) as locked_sequence
    from (select {tree}) t(tree)";

fn clash(index: &Index, table: &Table, types: &Types, shape: &Shape) -> Clash {
    let base = |name: &String| Some(types.base(table.attribute(name)?.type_oid, -1)?.0);
    let parts = index.parts.iter().map(|part| {
        let cast = part.column.as_ref().and_then(base).map(|base| format!("::{}", base.name)).unwrap_or_default();
        (format!("({}){cast}{}", part.sql, part.collate), part.operator_schema.clone())
    });
    let conditions = index.predicate.iter().chain(&index.partition_condition).map(|condition| format!("({condition})"));
    let sent = &shape.layout.columns;
    // Too many would only keep a change that lacks one of them from evicting.
    let named_in = |sql: &str| {
        sent.iter()
            .map(|column| column.name.clone())
            .filter(|name| sql.contains(&name.replace('"', "\"\"")))
            .collect::<Vec<_>>()
    };
    let mut names: Vec<_> =
        index.parts.iter().filter_map(|part| part.column.clone()).chain(index.reads.clone()).collect();
    names.sort_unstable();
    names.dedup();
    let (mut reads, mut computed) = (named_in(index.partition_condition.as_deref().unwrap_or_default()), String::new());
    for name in names {
        match table
            .attribute(&name)
            .filter(|found| !found.generated.is_empty() && !sent.iter().any(|column| column.name == name))
        {
            Some(Attribute { expression: Some(expression), declared_type, .. }) => {
                computed += &format!(", ({expression})::{declared_type} as {}", identifier(&name));
                reads.extend(named_in(expression));
            }
            _ => reads.push(name),
        }
    }
    Clash {
        parts: parts.collect(),
        condition: joined(conditions.chain(["true".into()]), " and "),
        reads: positions(sent, &reads),
        computed,
        nulls_clash: index.nulls_clash,
        is_deferred: index.is_deferrable,
    }
}

fn unique(index: &Index, shape: &Shape) -> Unique {
    let comparable = index.parts.iter().filter(|part| part.is_deterministic && !index.is_exclusion);
    let names = comparable.filter_map(|part| part.column.clone());
    let mut columns: Vec<_> = names.filter_map(|name| positions(&shape.layout.columns, &[name])).flatten().collect();
    columns.sort_unstable();
    columns.dedup();
    Unique { id: index.oid.into(), columns, nulls_clash: index.nulls_clash, deferred: index.is_deferrable }
}

async fn bindings(
    db: &Connection,
    table: &Table,
    types: &Types,
    indexes: &[Index],
    shape: &Shape,
) -> Result<Vec<Binding>> {
    let mut bindings = Vec::new();
    for column in &shape.layout.columns {
        let (target, name, kind) = (&shape.target, &column.name, &column.kind);
        let is_foreign = shape.layout.family != FAMILY;
        let wanted = if is_foreign { definition::type_for(kind.portable.class) } else { &kind.name };
        let attribute = table.attribute(name).ok_or_else(|| {
            db.refuse(format_args!("target table {target} has no column {name}. Add it, with the type {wanted}"))
        })?;
        if is_foreign {
            portable::check_readable(column).map_err(|why| db.refuse(format_args!("for {target}, {why}")))?;
        }
        let binding = Binding::new(db, types, kind, is_foreign, attribute, index_collation(indexes, attribute)).await?;
        bindings.push(binding.ok_or_else(|| {
            let own = format!("{} {}", attribute.declared_type, types.structure(attribute.type_oid));
            let theirs = format!("{} {}", kind.name, kind.structure);
            db.refuse(format_args!(
                "column {name} of {target} is {own}, which cannot take the source's {theirs}. Define it as {wanted}"
            ))
        })?);
    }
    Ok(bindings)
}

/// The id of the shape's target, and the name of what is written: that table, or one partition of it.
async fn destination(db: &Connection, shape: &Shape) -> Result<(Option<u32>, TableName)> {
    let Some(partition) = &shape.partition else { return Ok((None, shape.target.clone())) };
    let root = db.table_named(&shape.target).await?.oid;
    let sql = format!(
        "select nspname as schema, relname as name from pg_class c join pg_namespace n on n.oid = relnamespace
         where c.oid = any({TREE}) and relname = $2::text"
    );
    match &db.structs::<TableName>(&sql, &[&root, partition]).await?[..] {
        [only] => Ok((Some(root), only.clone())),
        _ => Err(db.refuse(format_args!(
            "target table {} needs a partition {partition} like the source's, whose key is not its table's",
            shape.target
        ))),
    }
}

pub async fn describe(db: &Connection, mut shape: Shape) -> Result<TargetTable> {
    let (root, written) = destination(db, &shape).await?;
    let name = quoting::table(&written);
    // Taken first, so that whatever is altered while we read makes it stale.
    let sql = format!("select {}", FINGERPRINT.replace("{oid}", "to_regclass($1)::oid"));
    let fingerprint = db.value(&sql, &[&name]).await?;
    let table = db.table_named(&written).await?;
    if shape.layout.family != FAMILY {
        respell(&mut shape.layout, table.attributes.iter().map(|attribute| &attribute.name));
    }
    let refuse = |why: String| Err(db.refuse(format_args!("target table {} {why}", shape.target)));
    if !matches!(table.class, 'r' | 'p') {
        return refuse("is not a table".into());
    } else if !table.is_logged {
        return refuse(format!("would be emptied by a crash. Run: ALTER TABLE {name} SET LOGGED"));
    } else if !table.is_writable {
        return refuse("needs SELECT, INSERT, UPDATE, DELETE and TRUNCATE granted to the site file's user".into());
    } else if table.hides_rows {
        return refuse("hides rows from the site file's user. Give that user BYPASSRLS".into());
    }
    let types = db.types_of(&table).await?;
    let indexes = db.indexes(table.oid).await?;
    let columns = bindings(db, &table, &types, &indexes, &shape).await?;
    let sequences: Vec<u32> = columns.iter().filter_map(|column| column.sequence).collect();
    let around = db.structs(&SURROUNDINGS.replace("{tree}", TREE), &[&table.oid, &sequences]).await?.pop();
    let around: Surroundings = around.ok_or_else(|| db.refuse("its catalog cannot be read"))?;
    if let Some(sequence) = around.locked_sequence {
        return refuse(format!("draws from {sequence}, which needs SELECT and UPDATE granted to the site file's user"));
    }

    let layout = &shape.layout;
    let is_filled = |column: &Attribute| {
        let has_default = column.expression.is_some() || column.has_type_default || !column.identity.is_empty();
        has_default || layout.columns.iter().any(|sent| sent.name == column.name)
    };
    // A trigger may fill it.
    let is_excused = around.is_watched || !shape.has_whole_rows();
    if let Some(column) = table.attributes.iter().find(|column| !is_excused && column.not_null && !is_filled(column)) {
        return refuse(format!(
            "needs a value for column {}, which the source lacks. Give it a default, or drop it",
            column.name
        ));
    }
    let key = &layout.key;
    let leading = |index: &Index| positions(&layout.columns, &[index.parts.first()?.column.clone()?])?.pop();
    let indexed: Vec<usize> =
        indexes.iter().filter(|index| index.is_valid && index.predicate.is_none()).filter_map(leading).collect();
    if !key.is_empty() && !indexed.iter().any(|column| key.contains(column)) {
        let key = joined(key.iter().map(|&at| columns[at].name.clone()), ", ");
        return refuse(format!("has no index on the source's key. Run: CREATE UNIQUE INDEX ON {name} ({key})"));
    }
    let is_the_key = |index: &Index| {
        let is_plain = index.is_unique && !index.is_deferrable && index.plain_columns().is_some();
        is_plain && unique(index, &shape).columns == *key && index.parts.len() == key.len()
    };
    let others = || indexes.iter().filter(|index| (index.is_unique || index.is_exclusion) && !is_the_key(index));
    let key_clash = (!key.is_empty()).then(|| Clash {
        parts: key.iter().map(|&at| columns[at].comparable()).collect(),
        condition: "true".into(),
        reads: Some(key.clone()),
        computed: String::new(),
        nulls_clash: false,
        is_deferred: false,
    });
    let evictable = others().filter(|index| !index.is_exclusion).map(|index| clash(index, &table, &types, &shape));
    let is_hint = |&at: &usize| columns[at].equality.is_some() && (columns[at].not_null || indexed.contains(&at));
    let stored: Vec<_> = table.attributes.iter().filter(|column| column.generated.is_empty()).collect();

    let mut links = db.links(table.oid, &layout.columns).await?;
    let only_at_source: Vec<_> = layout.links.iter().filter(|link| !links.contains(link)).cloned().collect();
    links.extend(only_at_source);
    Ok(TargetTable {
        id: root.unwrap_or(table.oid).into(),
        equality: columns.iter().map(|column| column.equality).collect(),
        uniques: others().map(|index| unique(index, &shape)).collect(),
        links,
        folds: !around.is_watched,
        key_is_enforced: indexes.iter().any(is_the_key),
        stored_columns: stored.iter().map(|column| column.name.clone()).collect(),
        onward: Vec::new(),
        detail: Arc::new(Detail {
            oid: table.oid,
            name,
            rows: table.rows_sql(),
            fingerprint,
            stored: stored
                .iter()
                .map(|column| {
                    (identifier(&column.name), layout.columns.iter().position(|sent| sent.name == column.name))
                })
                .collect(),
            clashes: key_clash.into_iter().chain(evictable).collect(),
            hints: (0..columns.len()).filter(is_hint).collect(),
            // TRUNCATE refuses a referenced table even with foreign keys off, and one with trigger events pending.
            can_truncate: !around.is_referenced && !around.is_watched,
            is_watched: around.is_watched,
            columns,
        }),
        shape,
    })
}
