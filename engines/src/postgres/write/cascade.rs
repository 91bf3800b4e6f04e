//! The SQL that changes the children of given parents, in one table. `s` is the feed and `t` the table.

use qrep_common::cascade::Reference;
use qrep_common::shape::TableName;

use super::describe::Detail;
use super::feed::{self, Feed};
use super::statements::{FEED, Gives, Planned};
use crate::postgres::quoting::{self, identifier, joined};
use crate::target::Step;

impl Detail {
    /// The feed of the step, and the condition that `t` is a child of `s`.
    fn children<'a>(&self, step: &Step<'a>, with_new: bool) -> (Feed<'a>, String) {
        let all: Vec<usize> = (0..self.columns.len()).collect();
        let mut feed = Feed::new(all.clone(), if with_new { all } else { Vec::new() });
        step.edits.iter().enumerate().for_each(|(number, edit)| feed.push(number, *edit));
        let equal = self.columns.iter().enumerate();
        let equal = equal
            .map(|(at, column)| column.refers_to(&format!("t.{}", column.name), &column.as_target(&feed::old(at))));
        (feed, joined(equal, " and "))
    }

    pub fn plan_cascade<'a>(&self, step: &Step<'a>) -> Planned<'a> {
        let updates = step.edits.iter().any(|edit| !edit.new.is_empty());
        let ((feed, is_child), rows) = (self.children(step, updates), &self.rows);
        let assignments = self.columns.iter().enumerate();
        let assignments =
            assignments.map(|(at, column)| format!("{} = {}", column.name, column.as_target(&feed::new(at))));
        let sql = match updates {
            true => format!("update {rows} t set {} from {FEED} where {is_child}", joined(assignments, ", ")),
            false => format!("delete from {rows} t using {FEED} where {is_child}"),
        };
        self.planned(feed, vec![(sql, Gives::Nothing)])
    }

    pub fn selection<'a>(&self, step: &Step<'a>, columns: &[String]) -> (String, Feed<'a>) {
        let (feed, is_child) = self.children(step, false);
        let values = joined(columns.iter().map(|name| quoting::as_text(&format!("t.{}", identifier(name)))), ", ");
        (format!("select distinct {values} from {FEED}, {} t where {is_child}", self.rows), feed)
    }

    pub fn orphan_removal(&self, reference: &Reference<TableName>) -> String {
        let pairs = || self.columns.iter().zip(&reference.parent_columns);
        let refers = joined(pairs().map(|(own, _)| format!("t.{} is not null", own.name)), " and ");
        let is_parent = pairs()
            .map(|(own, theirs)| own.refers_to(&format!("t.{}", own.name), &format!("p.{}", identifier(theirs))));
        let (parents, is_parent) = (quoting::table(&reference.parent), joined(is_parent, " and "));
        format!("delete from {} t where {refers} and not exists (select from {parents} p where {is_parent})", self.rows)
    }
}
