//! What the catalog says about a table now.

use qrep_common::Result;
use qrep_common::shape::{Column, Layout, Link, TableName};
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use super::connection::Connection;
use super::types::Types;
use super::{FAMILY, Format, quoting};
use crate::target::positions;

/// From this version on, the log holds stored generated columns, and must.
pub const PUBLISHES_GENERATED: i32 = 180_000;

/// Table `$1` and its partitions, as an array. `pg_partition_tree` would wait for their locks.
pub const TREE: &str = "array(with recursive tree(oid) as (select $1::oid union all select inhrelid
    from tree join pg_inherits on inhparent = tree.oid join pg_class c on c.oid = inhrelid and relispartition)
    select oid from tree)";

#[derive(Debug, Deserialize)]
pub struct Table {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    pub class: char,
    pub is_logged: bool,
    pub is_owned: bool,
    pub is_writable: bool,
    pub hides_rows: bool,
    pub attributes: Vec<Attribute>,
}

#[derive(Debug, Deserialize)]
pub struct Attribute {
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
    /// With its modifier, and its domain if any.
    pub declared_type: String,
    pub not_null: bool,
    /// `s` stored, `v` virtual, or empty.
    pub generated: String,
    /// `a` always, `d` by default, or empty.
    pub identity: String,
    /// The default, or the generation expression.
    pub expression: Option<String>,
    /// Where it is not the type's own.
    pub collation: Option<String>,
    pub is_deterministic: bool,
    pub has_type_default: bool,
    /// The sequence whose next value is its default, casts apart.
    pub sequence: Option<u32>,
    pub sequence_options: Option<String>,
}

const TABLE: &str = "
    select c.oid::int8, nspname as schema, relname as name, relkind as class, relpersistence = 'p' as is_logged,
        pg_has_role(relowner, 'usage') as is_owned, row_security_active(c.oid) as hides_rows,
        (select bool_and(has_table_privilege(c.oid, p)) from unnest('{select,insert,update,delete,truncate}'::text[]) p)
            as is_writable,
        array(select to_json(a) from (
            select attname as name, atttypid::int8 as type_oid, atttypmod as modifier,
                format_type(atttypid, atttypmod) as declared_type, attnotnull as not_null, attgenerated as generated,
                attidentity as identity, own.expression, typdefaultbin is not null as has_type_default,
                nullif(attcollation, typcollation)::regcollation::text as collation,
                coalesce((select collisdeterministic from pg_collation l where l.oid = attcollation), true)
                    as is_deterministic,
                sequence::int8,
                (select format(' (increment %s minvalue %s maxvalue %s start %s)', seqincrement, seqmin, seqmax, seqstart)
                 from pg_sequence where seqrelid = sequence and seqtypid = atttypid) as sequence_options
            from pg_attribute join pg_type t on t.oid = atttypid
                left join pg_attrdef d on (adrelid, adnum) = (attrelid, attnum),
                -- Naming the table costs time for each of its columns, and only a generated one can refer to it.
                lateral (select pg_get_expr(adbin, case when attgenerated = '' then 0 else adrelid end)) own(expression),
                lateral (select case
                    when attidentity <> '' then pg_get_serial_sequence(c.oid::regclass::text, attname)
                    else replace(substring(coalesce(own.expression, pg_get_expr(typdefaultbin, 0))
                        from '^[(]*nextval[(]''((?:[^'']|'''')*)''::regclass[)](?:[)]::[a-z]+)*$'), '''''', '''')
                    end) named(name),
                lateral (select named.name::regclass::oid) s(sequence)
            where attrelid = c.oid and attnum > 0 and not attisdropped order by attnum) a) as attributes
    from pg_class c join pg_namespace n on n.oid = relnamespace where c.oid = $1";

#[derive(Debug, Deserialize)]
pub struct Index {
    pub oid: u32,
    /// On the table itself, and not on one of its partitions.
    pub is_own: bool,
    pub is_identity: bool,
    pub is_unique: bool,
    pub is_exclusion: bool,
    pub is_deferrable: bool,
    pub is_valid: bool,
    pub nulls_clash: bool,
    pub parts: Vec<IndexPart>,
    pub predicate: Option<String>,
    /// Every column that an expression or the predicate reads, and perhaps others.
    pub reads: Vec<String>,
    /// For a partition's own index, the condition that its rows meet.
    pub partition_condition: Option<String>,
    /// If it backs a constraint.
    pub constraint: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct IndexPart {
    /// `None` for an expression.
    pub column: Option<String>,
    pub sql: String,
    pub is_deterministic: bool,
    /// ` collate …`, or empty.
    pub collate: String,
    pub operator_schema: String,
}

impl Index {
    /// Its columns, if it has no expression and covers every row.
    pub fn plain_columns(&self) -> Option<Vec<String>> {
        let covers_all = self.is_own && self.is_valid && self.predicate.is_none();
        self.parts.iter().map(|part| part.column.clone().filter(|_| covers_all)).collect()
    }
}

const INDEXES: &str = "
    select indexrelid::int8 as oid, indrelid = $1 as is_own, indisreplident as is_identity,
        indisunique as is_unique, indisexclusion as is_exclusion, not indimmediate as is_deferrable,
        indisvalid as is_valid, coalesce((to_jsonb(i) -> 'indnullsnotdistinct')::bool, false) as nulls_clash,
        array(select json_build_object(
                'column', (select attname from pg_attribute where (attrelid, attnum) = (indrelid, indkey[k - 1])),
                'sql', pg_get_indexdef(indexrelid, k, false),
                'collate', coalesce(' collate ' || nullif(indcollation[k - 1], 0)::regcollation, ''),
                'operator_schema', (select nspname from pg_opclass o join pg_type t on t.oid = opcintype
                                    join pg_namespace n on n.oid = typnamespace where o.oid = indclass[k - 1]),
                'is_deterministic',
                coalesce((select collisdeterministic from pg_collation l where l.oid = indcollation[k - 1]), true))
              from generate_series(1, indnkeyatts) k order by k) as parts,
        pg_get_expr(indpred, indrelid) as predicate,
        array(select attname from pg_depend join pg_attribute on (attrelid, attnum) = (refobjid, refobjsubid)
              where classid = 'pg_class'::regclass and objid = indexrelid and refobjid = indrelid) as reads,
        case when indrelid <> $1 then pg_get_partition_constraintdef(indrelid) end as partition_condition,
        (select pg_get_constraintdef(c.oid) from pg_constraint c
         where conrelid = indrelid and conindid = indexrelid and contype in ('p', 'u')) as constraint
    from pg_index i where indisready and indrelid = any({tree})
        and (indrelid = $1 or not exists (select from pg_inherits where inhrelid = indexrelid))
    order by indisprimary desc, indnkeyatts, indexrelid";

#[derive(Debug, Deserialize)]
struct ForeignKey {
    label: String,
    is_parent: bool,
    is_child: bool,
    parent_columns: Vec<String>,
    child_columns: Vec<String>,
    is_comparable: bool,
}

const FOREIGN_KEYS: &str = "
    select concat(conrelid::regclass, pairs.child_columns, confrelid::regclass) as label,
        confrelid = any(family) as is_parent, conrelid = any(family) as is_child, pairs.*
    from (select {tree} || array(select relid::oid from pg_partition_ancestors($1::oid))) f(family), pg_constraint, lateral (
        select array_agg(p.attname order by n) as parent_columns, array_agg(c.attname order by n) as child_columns,
            bool_and(p.atttypid = c.atttypid
                or array[p.atttypid, c.atttypid]::regtype[] <@ '{int2,int4,int8}'
                or array[p.atttypid, c.atttypid]::regtype[] <@ '{text,varchar}') as is_comparable
        from unnest(confkey, conkey) with ordinality k(parent, child, n)
        join pg_attribute p on (p.attrelid, p.attnum) = (confrelid, parent)
        join pg_attribute c on (c.attrelid, c.attnum) = (conrelid, child)) pairs
    where contype = 'f' and conparentid = 0 and (conrelid = any(family) or confrelid = any(family)) order by label";

/// The collation under which some index can find a column's values, where that cannot change which are equal.
pub fn index_collation<'a>(indexes: &'a [Index], attribute: &Attribute) -> &'a str {
    let unique_first = indexes.iter().filter(|index| index.is_unique).chain(indexes);
    let mut parts =
        unique_first.filter(|index| index.is_valid && index.predicate.is_none()).flat_map(|index| &index.parts);
    let part = parts.find(|part| part.column.as_ref() == Some(&attribute.name));
    part.filter(|part| part.is_deterministic && attribute.is_deterministic).map_or("", |part| &part.collate)
}

impl Table {
    pub fn table_name(&self) -> TableName {
        TableName { schema: self.schema.clone(), name: self.name.clone() }
    }

    /// Its own rows in a statement: those of its partitions, and not those of tables that inherit from it.
    pub fn rows_sql(&self) -> String {
        format!("{}{}", if self.class == 'p' { "" } else { "only " }, quoting::table(&self.table_name()))
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }
}

impl Connection {
    pub async fn table(&self, oid: u32) -> Result<Option<Table>> {
        Ok(self.structs(TABLE, &[&oid]).await?.pop())
    }

    pub async fn table_named(&self, name: &TableName) -> Result<Table> {
        let oid: Option<u32> = self.value("select to_regclass($1)::oid", &[&quoting::table(name)]).await?;
        let table = self.table(oid.unwrap_or_default()).await?;
        table.ok_or_else(|| self.refuse(format_args!("table {name} does not exist")))
    }

    pub async fn types_of(&self, table: &Table) -> Result<Types> {
        Types::load(self, table.attributes.iter().map(|attribute| attribute.type_oid).collect()).await
    }

    pub async fn indexes(&self, table: u32) -> Result<Vec<Index>> {
        self.structs(&INDEXES.replace("{tree}", TREE), &[&table]).await
    }

    /// The table's ends of foreign keys, in terms of `columns`.
    pub async fn links(&self, table: u32, columns: &[Column]) -> Result<Vec<Link>> {
        let mut links = Vec::new();
        for key in self.structs::<ForeignKey>(&FOREIGN_KEYS.replace("{tree}", TREE), &[&table]).await? {
            let ends = [(key.is_parent, true, &key.parent_columns), (key.is_child, false, &key.child_columns)];
            for (_, is_parent, names) in ends.into_iter().filter(|(is_ours, ..)| *is_ours) {
                let columns = positions(columns, names).filter(|_| key.is_comparable).unwrap_or_default();
                links.push(Link { id: xxh3_64(key.label.as_bytes()), is_parent, columns });
            }
        }
        Ok(links)
    }

    pub fn is_in_log(&self, attribute: &Attribute) -> bool {
        attribute.generated.is_empty() || attribute.generated == "s" && self.version >= PUBLISHES_GENERATED
    }

    /// The layout in which the log would send the table's rows now.
    pub async fn layout(
        &self,
        table: &Table,
        types: &Types,
        key: &[String],
        format: Option<&Format>,
    ) -> Result<Layout> {
        let logged = table.attributes.iter().filter(|attribute| self.is_in_log(attribute));
        let mut columns: Vec<_> = logged
            .map(|attribute| types.column(&attribute.name, attribute.type_oid, attribute.modifier, format))
            .collect::<Result<_>>()?;
        columns.sort_by(|a, b| a.name.cmp(&b.name));
        let mut key = positions(&columns, key).ok_or_else(|| {
            self.refuse(format_args!("table {} has lost a column of its key ({})", table.table_name(), key.join(", ")))
        })?;
        key.sort_unstable();
        Ok(Layout { family: FAMILY.into(), links: self.links(table.oid, &columns).await?, columns, key })
    }
}
