//! The SQL that writes a set of rows. `s` is the feed and `t` the target table.
//!
//! Updates and deletes return the numbers of the edits that found a row, as one array.

use std::collections::BTreeMap;

use qrep_common::change::Op;
use qrep_common::row::{Cell, Row};

use super::describe::{Clash, Detail};
use super::feed::{self, Feed};
use crate::postgres::quoting::{joined, operator};
use crate::target::{Edit, Step};

/// Never part of a quoted name or an expression from the catalog, as neither can hold a NUL.
pub const FEED: &str = "\0";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gives {
    Nothing,
    /// The edits that found a row.
    Found,
    /// A row, if some value would not arrive exactly.
    Loss,
}

pub struct Planned<'a> {
    /// Holds `FEED` where the relation `s` goes.
    pub statements: Vec<(String, Gives)>,
    pub feed: Feed<'a>,
    /// It may have to scan the table, and needs a plan made for its number of rows.
    pub scans: bool,
}

fn present(row: Row<'_>) -> impl Iterator<Item = usize> {
    row.enumerate().filter(|(_, cell)| *cell != Cell::Absent).map(|(at, _)| at)
}

impl Detail {
    fn writable(&self, columns: impl IntoIterator<Item = usize>) -> Vec<usize> {
        columns.into_iter().filter(|&at| !self.columns[at].is_generated).collect()
    }

    fn finding(&self, by_key: &str) -> (String, Gives) {
        (format!("select array(select s.n from {FEED}, {} t where {by_key})", self.rows), Gives::Found)
    }

    fn reporting(&self, statement: String, by_key: &str) -> Vec<(String, Gives)> {
        if self.is_watched {
            return vec![self.finding(by_key), (statement, Gives::Nothing)];
        }
        vec![(format!("with w as ({statement} returning s.n) select array(select n from w)"), Gives::Found)]
    }

    pub fn insertable(&self) -> Vec<usize> {
        self.writable(0..self.columns.len())
    }

    pub fn names(&self, columns: &[usize]) -> String {
        joined(columns.iter().map(|&at| self.columns[at].name.clone()), ", ")
    }

    fn matches(&self, at: usize, value: &str) -> String {
        let column = &self.columns[at];
        column.equals(&format!("t.{}", column.name), &column.as_target(value))
    }

    fn has_old_key(&self, key: &[usize]) -> String {
        joined(key.iter().map(|&at| self.matches(at, &feed::old(at))), " and ")
    }

    /// Whole rows compare by their text, which every type has, and which tells apart what `=` may not.
    fn same_text(&self, columns: &[usize], value: fn(usize) -> String) -> String {
        let ours = joined(columns.iter().map(|&at| format!("t.{}", self.columns[at].name)), ", ");
        let theirs = joined(columns.iter().map(|&at| self.columns[at].as_stored(&value(at))), ", ");
        format!("row({ours})::text = row({theirs})::text")
    }

    pub fn planned<'a>(&self, feed: Feed<'a>, statements: Vec<(String, Gives)>) -> Planned<'a> {
        let losses = joined(feed.values().filter_map(|(at, value)| self.columns[at].is_lost(&value)), " or ");
        let check = (!losses.is_empty()).then(|| (format!("select from {FEED} where {losses} limit 1"), Gives::Loss));
        Planned { statements: check.into_iter().chain(statements).collect(), feed, scans: false }
    }

    pub fn plan<'a>(&self, step: &Step<'a>) -> Vec<Planned<'a>> {
        let key = &step.table.shape.layout.key;
        let fed = |mut feed: Feed<'a>| {
            step.edits.iter().enumerate().for_each(|(number, edit)| feed.push(number, *edit));
            feed
        };
        match step.op {
            Op::Insert => {
                let columns = self.insertable();
                let values = joined(columns.iter().map(|&at| self.columns[at].as_target(&feed::new(at))), ", ");
                let (table, names) = (&self.name, self.names(&columns));
                let sql = format!("insert into {table} ({names}) overriding system value select {values} from {FEED}");
                vec![self.planned(fed(Feed::new(Vec::new(), columns)), vec![(sql, Gives::Nothing)])]
            }
            Op::Delete if key.is_empty() => self.plan_keyless_deletes(&step.edits),
            Op::Delete => {
                let by_key = self.has_old_key(key);
                let sql = format!("delete from {} t using {FEED} where {by_key}", self.rows);
                vec![self.planned(fed(Feed::new(key.clone(), Vec::new())), self.reporting(sql, &by_key))]
            }
            Op::Update => self.plan_updates(key, &step.edits, step.table.uniques.is_empty()),
            Op::Cascade => vec![self.plan_cascade(step)],
            Op::Truncate => Vec::new(),
        }
    }

    /// One statement for each set of columns written. Unless `may_regroup`, the edits keep their order.
    fn plan_updates<'a>(&self, key: &[usize], edits: &[Edit<'a>], may_regroup: bool) -> Vec<Planned<'a>> {
        let moves = |edit: &Edit<'_>| edit.old != edit.new && !edit.old.pick(key).eq(edit.new.pick(key));
        let may_regroup = may_regroup && !edits.iter().any(moves);
        let (mut groups, mut written) = (Vec::<(bool, Feed<'a>)>::new(), Vec::new());
        for (number, edit) in edits.iter().enumerate() {
            let moved = moves(edit);
            written.clear();
            written
                .extend(present(edit.new).filter(|at| !self.columns[*at].is_generated && (moved || !key.contains(at))));
            let first = if may_regroup { 0 } else { groups.len().saturating_sub(1) };
            let group =
                groups[first..].iter().position(|(other, feed)| *other == moved && feed.new_columns() == written);
            let group = group.map_or(groups.len(), |offset| first + offset);
            if group == groups.len() {
                groups.push((moved, Feed::new(key.to_vec(), written.clone())));
            }
            groups[group].1.push(number, *edit);
        }
        let plan = |(moved, feed): (bool, Feed<'a>)| {
            let statements = self.update(key, feed.new_columns(), moved);
            self.planned(feed, statements)
        };
        groups.into_iter().map(plan).collect()
    }

    fn update(&self, key: &[usize], written: &[usize], moved: bool) -> Vec<(String, Gives)> {
        let (table, by_key) = (&self.rows, self.has_old_key(key));
        let (identities, settable): (Vec<usize>, Vec<usize>) =
            written.iter().partition(|&&at| self.columns[at].is_identity_always);
        let mut statements = Vec::new();
        // UPDATE cannot set a column that is GENERATED ALWAYS AS IDENTITY, so such a row is deleted and inserted.
        if !identities.is_empty() && moved {
            return vec![(self.replace(written, &by_key), Gives::Found)];
        } else if !identities.is_empty() {
            let unchanged = joined(identities.iter().map(|&at| self.matches(at, &feed::new(at))), " and ");
            statements.push((self.replace(written, &format!("{by_key} and not ({unchanged})")), Gives::Nothing));
        }
        let assign =
            |&at: &usize| format!("{} = {}", self.columns[at].name, self.columns[at].as_target(&feed::new(at)));
        if settable.is_empty() {
            statements.push(self.finding(&by_key));
        } else {
            let assignments = joined(settable.iter().map(assign), ", ");
            statements.extend(
                self.reporting(format!("update {table} t set {assignments} from {FEED} where {by_key}"), &by_key),
            );
        }
        statements
    }

    fn replace(&self, written: &[usize], condition: &str) -> String {
        let values = self.stored.iter().enumerate().map(|(place, (name, sent))| match sent {
            Some(at) if written.contains(at) => format!("{} c{place}", self.columns[*at].as_target(&feed::new(*at))),
            _ => format!("t.{name} c{place}"),
        });
        format!(
            "with gone as (delete from {} t using {FEED} where {condition} returning s.n, {}),
             put as (insert into {} ({}) overriding system value select {} from gone) select array(select n from gone)",
            self.rows,
            joined(values, ", "),
            self.name,
            joined(self.stored.iter().map(|(name, _)| name.clone()), ", "),
            joined((0..self.stored.len()).map(|place| format!("c{place}")), ", "),
        )
    }

    /// Pairs the n-th edit of some values with the n-th row that has them, so that each edit removes exactly one.
    fn plan_keyless_deletes<'a>(&self, edits: &[Edit<'a>]) -> Vec<Planned<'a>> {
        let columns = self.insertable();
        let hints: Vec<usize> = self.writable(self.hints.iter().copied());
        let mut by_nulls = BTreeMap::<Vec<bool>, Feed<'a>>::new();
        for (number, edit) in edits.iter().enumerate() {
            let nulls = edit.old.pick(&hints).map(|cell| cell == Cell::Null).collect();
            by_nulls.entry(nulls).or_insert_with(|| Feed::new(columns.clone(), Vec::new())).push(number, *edit);
        }
        let plan = |(nulls, feed): (Vec<bool>, Feed<'a>)| {
            let narrowing = hints.iter().zip(nulls).map(|(&at, is_null)| match is_null {
                true => format!("t.{} is null", self.columns[at].name),
                false => self.matches(at, &feed::old(at)),
            });
            let condition = joined(narrowing.chain([self.same_text(&columns, feed::old)]), " and ");
            let text = joined(columns.iter().map(|&at| self.columns[at].as_stored(&feed::old(at))), ", ");
            let table = &self.rows;
            let sql = format!(
                "with wanted as (select s.*, min(n) over alike as first, row_number() over alike as turn
                     from {FEED} window alike as (partition by row({text})::text collate \"C\")),
                 held as (select t.tableoid as part, t.ctid as place, s.first, row_number() over (partition by s.first) as turn
                     from wanted s, {table} t where s.n = s.first and {condition}),
                 s as materialized (select part, place, n from held join wanted using (first, turn)),
                 w as (delete from {table} t using s where t.ctid = any(array(select place from s))
                     and t.ctid = s.place and t.tableoid = s.part returning s.n)
                 select array(select n from w)"
            );
            Planned { scans: true, ..self.planned(feed, vec![(sql, Gives::Found)]) }
        };
        by_nulls.into_iter().map(plan).collect()
    }

    /// The feed's new values under the names of their columns, for evaluating the catalog's expressions.
    fn as_row(&self, clash: &Clash, columns: &[usize]) -> String {
        let named = columns
            .iter()
            .map(|&at| format!("{} as {}", self.columns[at].as_stored(&feed::new(at)), self.columns[at].name));
        format!("(select *{} from (select {}) sent) incoming", clash.computed, joined(named, ", "))
    }

    /// A lateral relation `u(u0, u1, …)` of the values that an incoming row has for `clash`.
    fn incoming_values(&self, clash: &Clash, columns: &[usize]) -> String {
        let parts = joined(clash.parts.iter().enumerate().map(|(at, (part, _))| format!("{part} as u{at}")), ", ");
        format!("lateral (select {parts} from {} where {}) u", self.as_row(clash, columns), clash.condition)
    }

    /// A lateral relation of the rows that have the values `u`.
    fn holders(&self, clash: &Clash) -> String {
        let equal = clash.parts.iter().enumerate().map(|(at, (part, schema))| {
            let equal = format!("{part} {} u.u{at}", operator(schema, "="));
            if clash.nulls_clash { format!("({equal} or {part} is null and u.u{at} is null)") } else { equal }
        });
        let equal = joined(equal, " and ");
        format!(
            "lateral (select tableoid as part, ctid as place, xmin as writer from {} held where {equal} and {})",
            self.rows, clash.condition
        )
    }

    /// Gives the number of the edit, the removed row, and whether the two are alike. `None` if nothing can clash.
    pub fn eviction<'a>(&self, step: &Step<'a>, first: Edit<'a>) -> Option<(String, Feed<'a>)> {
        let columns: Vec<usize> = present(first.new).collect();
        let is_known =
            |clash: &&Clash| clash.reads.as_ref().is_some_and(|reads| reads.iter().all(|at| columns.contains(at)));
        let hits = self.clashes.iter().filter(|clash| !clash.is_deferred).filter(is_known).map(|clash| {
            format!("select h.part, h.place from {}, {} h", self.incoming_values(clash, &columns), self.holders(clash))
        });
        let hits = Some(joined(hits, " union ")).filter(|hits| !hits.is_empty())?;
        let key = if step.op == Op::Update { step.table.shape.layout.key.clone() } else { Vec::new() };
        let other_row = if key.is_empty() { "true".into() } else { format!("not ({})", self.has_old_key(&key)) };
        let sql = format!(
            "delete from {} t using {FEED}, lateral ({hits}) hit
             where t.ctid = hit.place and t.tableoid = hit.part and {other_row}
             returning s.n, to_json(t.*)::text, {}",
            self.rows,
            self.same_text(&columns, feed::new),
        );
        Some((sql, Feed::new(key, columns)))
    }

    /// Removes every row that shares `clash`'s values with a row of this transaction, but for the last written.
    /// With `columns`, it looks only at the feed's values.
    pub fn settlement(&self, clash: &Clash, columns: Option<&[usize]>) -> String {
        // Subtransactions are younger than their transaction, so their age is negative.
        let is_ours = |writer: &str| format!("age({writer}) between -100000000 and 0");
        let values = match columns {
            Some(columns) => format!("{FEED}, {}", self.incoming_values(clash, columns)),
            None => {
                let parts = clash.parts.iter().enumerate().map(|(at, (part, _))| format!("{part} as u{at}"));
                format!("(select {} from {} where {}) u", joined(parts, ", "), self.rows, is_ours("xmin"))
            }
        };
        let (holders, table) = (self.holders(clash), &self.rows);
        format!(
            "delete from {table} t using {values}, {holders} loser, {holders} winner
             where t.ctid = loser.place and t.tableoid = loser.part and {}
             and (not {} or (loser.part, loser.place) < (winner.part, winner.place))
             returning null::int4, to_json(t.*)::text, false",
            is_ours("winner.writer"),
            is_ours("loser.writer"),
        )
    }

    pub fn rendering<'a>(&self, row: Row<'a>, columns: &[usize]) -> (String, Feed<'a>) {
        let columns: Vec<usize> = present(row).filter(|at| columns.contains(at)).collect();
        let named = columns
            .iter()
            .map(|&at| format!("{} as {}", self.columns[at].as_source(&feed::new(at)), self.columns[at].name));
        (
            format!("select to_json(q.*)::text from (select {} from {FEED}) q", joined(named, ", ")),
            Feed::of(row, columns),
        )
    }

    /// Fails or gives a row if the column cannot hold the feed's value.
    pub fn trial(&self, at: usize) -> String {
        let (column, value) = (&self.columns[at], feed::new(at));
        let stored = format!("{}::{}", column.as_target(&value), column.declared_type);
        let is_lost = column.is_lost(&value).unwrap_or_else(|| "false".into());
        // With AND, the planner would leave out the cast for a column that takes NULL.
        format!(
            "select from {FEED} where case when num_nulls({stored}) = 1 then {} else {is_lost} end",
            column.not_null
        )
    }
}
