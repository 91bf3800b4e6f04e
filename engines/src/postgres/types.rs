//! Column types: what lies under a domain, and whether its binary form means the same at another server.
//!
//! Binary arrays and composites embed type OIDs, but a server ignores those of user-defined types when it reads
//! them. So two types can read each other's values whenever they have the same *structure*.

use hashbrown::HashMap;
use qrep_common::Result;
use qrep_common::shape::{Column, ColumnType};
use serde::Deserialize;

use super::Format;
use super::connection::Connection;
use super::definition::portable;

/// A server rejects the binary form that it gives their empty values.
const UNREADABLE_WHEN_EMPTY: [&str; 3] = ["tsquery", "oidvector", "int2vector"];
pub const BUILT_IN: &str = "pg_catalog";

#[derive(Debug, Deserialize)]
pub struct TypeInfo {
    oid: u32,
    /// As SQL spells it, without a modifier.
    pub name: String,
    short_name: String,
    schema: String,
    class: char,
    base: u32,
    base_modifier: i32,
    element: u32,
    subtype: u32,
    fields: Vec<(String, u32, i32)>,
    has_binary: bool,
    pub has_array: bool,
}

impl TypeInfo {
    /// Where its comparison operators live. Those of enums, arrays, ranges and composites are built in.
    pub fn operator_schema(&self) -> &str {
        if self.class == 'b' && self.element == 0 { &self.schema } else { BUILT_IN }
    }
}

const REACHABLE_TYPES: &str = "
    with recursive needed(oid) as (
        select unnest($1::oid[])
        union
        select inner_type.oid from needed join pg_type t using (oid), lateral (
            select t.typbasetype union all select t.typelem
            union all select rngsubtype from pg_range where t.oid in (rngtypid, rngmultitypid)
            union all select atttypid from pg_attribute where attrelid = t.typrelid and attnum > 0
        ) inner_type(oid))
    select oid::int8, format_type(oid, -1) as name, typname as short_name,
        (select nspname from pg_namespace n where n.oid = typnamespace) as schema,
        typtype as class, typbasetype::int8 as base, typtypmod as base_modifier,
        case when typlen = -1 then typelem::int8 else 0 end as element,
        coalesce((select rngsubtype::int8 from pg_range where oid in (rngtypid, rngmultitypid)), 0) as subtype,
        array(select json_build_array(attname, atttypid::int8, atttypmod) from pg_attribute
              where attrelid = typrelid and attnum > 0 and not attisdropped order by attnum) as fields,
        typsend::oid <> 0 and typreceive::oid <> 0 as has_binary, typarray <> 0 as has_array
    from needed join pg_type using (oid)";

pub struct Types(HashMap<u32, TypeInfo>);

impl Types {
    pub async fn load(db: &Connection, oids: Vec<u32>) -> Result<Self> {
        let found: Vec<TypeInfo> = db.structs(REACHABLE_TYPES, &[&oids]).await?;
        Ok(Self(found.into_iter().map(|info| (info.oid, info)).collect()))
    }

    /// The type under any domains, and the modifier in force. `None` if the type has been dropped.
    pub fn base(&self, oid: u32, modifier: i32) -> Option<(&TypeInfo, i32)> {
        let info = self.0.get(&oid)?;
        if info.class == 'd' { self.base(info.base, modifier.max(info.base_modifier)) } else { Some((info, modifier)) }
    }

    pub fn structure(&self, oid: u32) -> String {
        let Some((info, _)) = self.base(oid, -1) else { return String::new() };
        let inner = |oid, modifier| match self.base(oid, modifier) {
            // Here a built-in type's OID is embedded and checked, so `varchar` cannot be read as `text`.
            Some((inner, -1)) if inner.short_name == "varchar" => "varchar".into(),
            Some((inner, modifier)) if modifier >= 0 && inner.class == 'b' && inner.element == 0 => {
                format!("{}({modifier})", inner.short_name)
            }
            Some((_, modifier)) if modifier >= 0 => format!("{}({modifier})", self.structure(oid)),
            _ => self.structure(oid),
        };
        match info.class {
            'e' => "text".into(),
            'r' => format!("range<{}>", inner(info.subtype, -1)),
            'm' => format!("multirange<{}>", inner(info.subtype, -1)),
            'c' => {
                let fields =
                    info.fields.iter().map(|(name, oid, modifier)| format!("{name} {}", inner(*oid, *modifier)));
                format!("({})", super::quoting::joined(fields, ", "))
            }

            _ if info.element != 0 && info.name.ends_with("[]") => format!("{}[]", inner(info.element, -1)),
            _ if info.short_name == "varchar" => "text".into(),
            _ => info.short_name.clone(),
        }
    }

    /// Whether it holds, at any depth, a catalog OID or something without a dependable binary form.
    fn is_unportable(&self, oid: u32) -> bool {
        let Some((info, _)) = self.base(oid, -1) else { return false };
        let mut inner = [info.element, info.subtype].into_iter().chain(info.fields.iter().map(|field| field.1));
        !info.has_binary
            || info.schema == BUILT_IN
                && (info.short_name.starts_with("reg") || UNREADABLE_WHEN_EMPTY.contains(&&*info.short_name))
            || inner.any(|oid| self.is_unportable(oid))
    }

    /// A source column, as a log in this format sends it. With no format, as text.
    pub fn column(&self, name: &str, oid: u32, modifier: i32, format: Option<&Format>) -> Result<Column> {
        let as_text = format.is_none_or(|format| !format.binary);
        let kind = match self.base(oid, modifier) {
            Some((info, modifier)) => {
                if let Some(format) =
                    format.filter(|format| format.binary && info.has_binary && self.is_unportable(oid))
                {
                    return Err(format.switch_to_text(format_args!("column {name} has no portable binary form")));
                }
                let as_text = as_text || !info.has_binary;
                let structure = self.structure(oid);
                ColumnType {
                    name: info.name.clone(),
                    modifier,
                    portable: portable(&structure, as_text),
                    structure,
                    as_text,
                }
            }
            // The catalog is newer than the log. An empty structure tells apply to trust the target's type.
            None => ColumnType { modifier, as_text, portable: portable("", as_text), ..ColumnType::default() },
        };
        Ok(Column { name: name.to_owned(), kind })
    }
}
