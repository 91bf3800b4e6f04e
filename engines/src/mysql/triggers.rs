//! Keeps a target's triggers from replicated rows: what they did at the source arrives through the log.
//!
//! No setting turns triggers off, so each one's body is wrapped in a test of a variable that only agents set.

use qrep_common::shape::TableName;
use qrep_common::{Kind, Result};

use super::connection::{Connection, RAW_STRINGS, STRICT_MODE};
use super::quoting::{self, identifier, literal};
use super::tokens::{Token, Tokens};
use crate::portable::charset;

pub const MARK_AS_AGENT: &str = "@qrep_apply = 1";
const GUARD: &str = "IF @qrep_apply IS NULL THEN";
const TRIAL_NAME: &str = "qrep_trial";

pub struct Trigger {
    pub name: String,
    /// As in `AFTER INSERT`.
    moment: String,
    definer: String,
    pub is_guarded: bool,
}

/// The guard must open the body, and an `END IF` close it. The catalog garbles the strings between them.
fn is_guarded(body: &str) -> bool {
    let words = body.to_uppercase().split_whitespace().collect::<Vec<_>>().join(" ");
    words.starts_with(&GUARD.to_uppercase()) && words.trim_end_matches([';', ' ']).ends_with("END IF")
}

impl Connection {
    /// In the order in which they fire.
    pub async fn triggers(&self, table: &TableName) -> Result<Vec<Trigger>> {
        let sql = "select trigger_name, action_timing, event_manipulation, definer, action_statement
                   from information_schema.triggers where event_object_schema = ? and event_object_table = ?
                   order by action_order";
        let found = self.records(sql, &[&table.schema, &table.name]).await?;
        let read = |mut row: crate::session::Record| {
            let (name, moment) = (row.text()?, format!("{} {}", row.text()?, row.text()?.replace(',', " OR ")));
            Ok(Trigger { name, moment, definer: row.text()?, is_guarded: is_guarded(&row.text()?) })
        };
        found.into_iter().map(read).collect()
    }

    /// Fails, with the remedy, unless the user may replace the table's triggers.
    pub async fn check_may_guard(&self, table: &TableName) -> Result<()> {
        self.require(&["LOCK TABLES"], Some(table)).await?;
        if self.one("select @@log_bin and not @@log_bin_trust_function_creators").await?.int::<u8>()? == 0 {
            return Ok(());
        }
        let other_way = |error: qrep_common::Error| {
            error.kind.because(format_args!("{error}. Or run: SET GLOBAL log_bin_trust_function_creators = 1"))
        };
        self.require(&["SUPER"], None).await.map_err(other_way)
    }

    pub async fn guard_triggers(&self, table: &TableName) -> Result<()> {
        if self.triggers(table).await?.iter().all(|trigger| trigger.is_guarded) {
            return Ok(());
        }
        // Nobody may write while a trigger is missing.
        let db = Connection::open(&self.address).await?;
        db.run(format!("use {}", identifier(&table.schema))).await?;
        db.lock_table(table, "write", self).await?;
        let triggers = db.triggers(table).await?;
        for (at, trigger) in triggers.iter().enumerate().filter(|(_, trigger)| !trigger.is_guarded) {
            let next = triggers[at + 1..].iter().find(|other| other.moment == trigger.moment);
            let guarded = db.guard(table, trigger, next).await;
            guarded.map_err(|error| error.within(format_args!("cannot guard trigger {} of {table}", trigger.name)))?;
        }
        db.run("unlock tables").await.map(drop)
    }

    async fn guard(&self, table: &TableName, trigger: &Trigger, next: Option<&Trigger>) -> Result<()> {
        // Only this gives the body as it was written.
        let mut shown = self.one(format!("show create trigger {}", identifier(&trigger.name))).await?;
        let (_, mode, written, charset, collation) =
            (shown.text()?, shown.text()?, shown.bytes()?, shown.text()?, shown.text()?);
        let unreadable = || self.address.error(Kind::Refused, format_args!("put its body between {GUARD} and END IF"));
        let written =
            charset::decode(if charset == "binary" { "utf8" } else { &charset }, &written).ok_or_else(unreadable)?;
        let mut tokens = Tokens::new(&written, !mode.contains("NO_BACKSLASH_ESCAPES"));
        if !tokens.pass("for each row") {
            return Err(unreadable());
        }
        if tokens.eat("follows") || tokens.eat("precedes") {
            tokens.next();
        }
        let (body, place) = (tokens.rest.trim(), next.map(|next| format!("precedes {}", identifier(&next.name))));
        let end = if tokens.last() == Some(Token::Sign(';')) { "" } else { ";" };
        let create = |name: &str| {
            let (definer, moment, table) =
                (quoting::account(&trigger.definer), &trigger.moment, identifier(&table.name));
            let (name, place) = (identifier(name), place.as_deref().unwrap_or_default());
            format!(
                "create definer = {definer} trigger {name} {moment} on {table} for each row {place} {GUARD}\n{body}\n{end}\nEND IF"
            )
        };
        let settings = format!("sql_mode = {}, collation_connection = {}", literal(&mode), literal(&collation));
        self.run(format!("set names utf8mb4, {settings}")).await?;
        // A trial first: a trigger that has been dropped and cannot be created again would be lost.
        let (trial, own) = (identifier(TRIAL_NAME), identifier(&trigger.name));
        self.run(create(TRIAL_NAME)).await?;
        self.run(format!("drop trigger {own}")).await?;
        let replaced = async {
            self.run(create(&trigger.name)).await?;
            self.run(format!("drop trigger {trial}")).await
        };
        replaced.await.map_err(|error| error.within(format_args!("a copy of it is left as {TRIAL_NAME}")))?;
        self.run(format!("{RAW_STRINGS}, sql_mode = '{STRICT_MODE}'")).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_body_that_is_wrapped_whole_is_guarded() {
        for (body, expected) in [
            ("IF @qrep_apply IS NULL THEN\nset new.n = 1 -- why\n;\nEND IF", true),
            ("if @QREP_APPLY is null then set new.n = 1; end if", true),
            ("IF @qrep_apply IS NULL THEN set new.s = 'can't'; END IF", true),
            ("set new.n = 1", false),
            ("begin IF @qrep_apply IS NULL THEN set new.n = 1; END IF; set new.m = 1; end", false),
        ] {
            assert_eq!(is_guarded(body), expected, "{body}");
        }
    }
}
