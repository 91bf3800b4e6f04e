//! Where to go on reading: the GTIDs that have been read, and how many transactions that makes.
//!
//! A position is that count. It is the same each time, since one server's log has one order.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use mysql_async::Sid;
use qrep_common::{Kind, Result};
use serde::{Deserialize, Serialize};

use super::cursor::malformed;
use crate::mysql::connection::Connection;
use crate::mysql::foreign_keys::ForeignKey;
use crate::sql_text::joined;
use qrep_common::shape::TableName;

#[derive(Debug, Clone, PartialEq)]
pub enum Gtid {
    Mysql { source: u128, tag: String, number: u64 },
    Mariadb { domain: u32, server: u32, number: u64 },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GtidSet {
    source: u128,
    tag: String,
    /// First and last numbers, ascending.
    ranges: Vec<(u64, u64)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Gtids {
    Sets(Vec<GtidSet>),
    /// MariaDB's: the last server and number in each domain.
    Domains(BTreeMap<u32, (u32, u64)>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    pub server: String,
    pub gtids: Gtids,
    pub position: u64,
    /// The number of the log's file and when that was begun, once one has been read.
    pub file: Option<(u64, u32)>,
}

/// Each table whose cascades matter, with its foreign keys as they were at the bookmark.
pub type KnownKeys = Vec<(TableName, Vec<ForeignKey>)>;

impl GtidSet {
    fn add(&mut self, number: u64) {
        let at = self.ranges.partition_point(|(_, last)| last.saturating_add(1) < number);
        match self.ranges.get_mut(at).filter(|(first, _)| *first <= number.saturating_add(1)) {
            Some(range) => *range = (range.0.min(number), range.1.max(number)),
            None => self.ranges.insert(at, (number, number)),
        }
        if self.ranges.get(at + 1).is_some_and(|next| next.0 <= self.ranges[at].1.saturating_add(1)) {
            self.ranges[at].1 = self.ranges.remove(at + 1).1;
        }
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tag = Some(self.tag.clone()).filter(|tag| !tag.is_empty());
        let ranges = self.ranges.iter().map(|(first, last)| format!("{first}-{last}"));
        write!(f, "{:032x}:{}", self.source, joined(tag.into_iter().chain(ranges), ":"))
    }
}

impl fmt::Display for Gtids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match self {
            Gtids::Sets(sets) => joined(sets.iter().map(GtidSet::to_string), ","),
            Gtids::Domains(all) => {
                joined(all.iter().map(|(domain, (server, number))| format!("{domain}-{server}-{number}")), ",")
            }
        })
    }
}

impl Gtids {
    fn parse(text: &str, is_mariadb: bool) -> Option<Self> {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        if is_mariadb {
            let domain = |item: &str| match item.split('-').collect::<Vec<_>>()[..] {
                [domain, server, number] => Some((domain.parse().ok()?, (server.parse().ok()?, number.parse().ok()?))),
                _ => None,
            };
            return items.map(domain).collect::<Option<_>>().map(Gtids::Domains);
        }
        let mut sets = Vec::new();
        for item in items {
            let mut parts = item.split(':');
            let source = u128::from_str_radix(&parts.next()?.replace('-', ""), 16).ok()?;
            sets.push(GtidSet { source, tag: String::new(), ranges: Vec::new() });
            for part in parts {
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                match first.parse() {
                    Ok(first) => sets.last_mut()?.ranges.push((first, last.parse().ok()?)),
                    Err(_) => sets.push(GtidSet { source, tag: part.into(), ranges: Vec::new() }),
                }
            }
        }
        sets.retain(|set| !set.ranges.is_empty());
        Some(Gtids::Sets(sets))
    }

    pub fn add(&mut self, gtid: Gtid) -> Result<()> {
        match (self, gtid) {
            (Gtids::Domains(all), Gtid::Mariadb { domain, server, number }) => {
                all.insert(domain, (server, number));
            }
            (Gtids::Sets(sets), Gtid::Mysql { source, tag, number }) => {
                match sets.iter_mut().find(|set| set.source == source && set.tag == tag) {
                    Some(set) => set.add(number),
                    None => sets.push(GtidSet { source, tag, ranges: vec![(number, number)] }),
                }
            }
            _ => return Err(malformed()),
        }
        Ok(())
    }

    pub fn sids(&self) -> Result<Vec<Sid<'static>>> {
        self.to_string().split_terminator(',').map(|set| set.parse().map_err(|_| malformed())).collect()
    }
}

impl Bookmark {
    pub fn seal(&self, keys: &serde_json::value::RawValue) -> Result<Bytes> {
        serde_json::to_vec(&(self, keys)).map(Bytes::from).map_err(|error| Kind::Damaged.because(error))
    }

    pub fn open(bytes: &[u8]) -> Result<(Self, KnownKeys)> {
        let unreadable =
            |error| Kind::Damaged.because(format_args!("the restart record is not of this engine: {error}"));
        serde_json::from_slice(bytes).map_err(unreadable)
    }
}

pub async fn server_identity(db: &Connection) -> Result<String> {
    db.one(if db.facts.is_mariadb { "select @@global.server_id" } else { "select @@server_uuid" }).await?.text()
}

pub async fn bookmark_now(db: &Connection) -> Result<Bytes> {
    let sql = if db.facts.is_mariadb { "select @@global.gtid_binlog_pos" } else { "select @@global.gtid_executed" };
    let text = db.one(sql).await?.text()?;
    let gtids = Gtids::parse(&text, db.facts.is_mariadb)
        .ok_or_else(|| db.refuse(format_args!("cannot read its GTIDs: {text}")))?;
    let no_keys = serde_json::value::to_raw_value(&KnownKeys::new()).map_err(|error| Kind::Damaged.because(error))?;
    Bookmark { server: server_identity(db).await?, gtids, position: 0, file: None }.seal(&no_keys)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_join_their_ranges_in_any_order() {
        let mut gtids = Gtids::parse("00000000-0000-0000-0000-0000000000ab:1-3:7:red:2,\n", false).unwrap();
        for (tag, number) in [("", 5), ("", 6), ("", 4), ("red", 1), ("", 9), ("", 2)] {
            gtids.add(Gtid::Mysql { source: 0xab, tag: tag.into(), number }).unwrap();
        }
        assert_eq!(gtids.to_string(), format!("{0:032x}:1-7:9-9,{0:032x}:red:1-2", 0xab));
        assert_eq!(gtids.sids().unwrap().len(), 2);
    }

    /// Stored in restart records, so every later version must read it.
    #[test]
    fn the_format_has_not_changed() {
        let stored = r#"[{"server":"7","gtids":{"Domains":{"0":[7,12]}},"position":3,"file":[2,1700000000]},
            [[{"schema":"s","name":"c"},[{"parent":{"schema":"s","name":"p"},"child":{"schema":"s","name":"c"},
            "parent_columns":["id"],"child_columns":["p"],"on_delete":"Cascade","on_update":"Nothing","name":"k",
            "likeness":[{"ignores_case":true,"ignores_accents":false,"ignores_padding":true}]}]]]]"#;
        let (bookmark, keys) = Bookmark::open(stored.as_bytes()).unwrap();
        assert_eq!((bookmark.gtids.to_string().as_str(), bookmark.position, keys[0].1.len()), ("0-7-12", 3, 1));
        let sets: Gtids = serde_json::from_str(r#"{"Sets":[{"source":171,"tag":"","ranges":[[1,7]]}]}"#).unwrap();
        assert_eq!(sets.to_string(), format!("{:032x}:1-7", 171));
    }
}
