//! What a statement in the log means to replication.

use qrep_common::shape::TableName;

use super::key_changes::{self, KeyChange};
use crate::mysql::tokens::{Token, Tokens};

#[derive(Debug, PartialEq)]
pub enum Statement {
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    XaStart,
    /// Each with the transaction's name as the server spells it.
    XaEnd(String),
    XaCommit(String),
    XaRollback(String),
    Truncate(TableName),
    /// Changes rows, and has no row events. The names may be those of the tables that it writes, and of functions.
    Writes {
        tables: Vec<TableName>,
        calls: Vec<TableName>,
    },
    /// Takes rows away or brings others, with the tables or partitions that hold them.
    Replaces(Vec<TableName>),
    DropsSchema(String),
    Creates(Vec<TableName>),
    Alters(TableName, Vec<KeyChange>),
    Other,
}

/// Every name up to `end`, where that stands outside parentheses, and those that a parenthesis follows.
fn names(mut tokens: Tokens<'_>, schema: &str, end: &str) -> (Vec<TableName>, Vec<TableName>) {
    let (mut names, mut calls, mut depth, mut has_ended) = (Vec::new(), Vec::new(), 0usize, false);
    while let Some(next) = tokens.peek() {
        has_ended |= depth == 0 && next.is(end);
        match (next, tokens.table(schema)) {
            (Token::Sign('('), _) => depth += 1,
            (Token::Sign(')'), _) => depth = depth.saturating_sub(1),
            (_, Some(name)) => {
                calls.extend((tokens.peek() == Some(Token::Sign('('))).then(|| name.clone()));
                names.extend((!has_ended).then_some(name));
            }
            _ => {}
        }
    }
    [&mut names, &mut calls].into_iter().for_each(|found| {
        found.sort();
        found.dedup();
    });
    (names, calls)
}

fn eat_any(tokens: &mut Tokens<'_>, choices: &[&str]) -> bool {
    choices.iter().any(|keywords| tokens.eat(keywords))
}

fn alter(mut tokens: Tokens<'_>, schema: &str) -> Statement {
    tokens.eat("online");
    // It drops the rows that would clash.
    let mut replaces = tokens.eat("ignore");
    if !tokens.eat("table") {
        return Statement::Other;
    }
    tokens.eat("if exists");
    let Some(table) = tokens.table(schema) else { return Statement::Other };
    let (changes, mut tables) = (key_changes::parse(tokens.clone(), &table), vec![table.clone()]);
    let moves_rows =
        ["drop", "truncate", "exchange", "convert", "discard", "import"].map(|verb| format!("{verb} partition"));
    let moves_rows: Vec<_> =
        moves_rows.iter().map(String::as_str).chain(["discard tablespace", "import tablespace"]).collect();
    while tokens.peek().is_some() {
        if eat_any(&mut tokens, &["rename column", "rename index", "rename key"]) {
        } else if eat_any(&mut tokens, &["rename to", "rename as", "rename", "with table", "to table", "convert table"])
        {
            replaces = true;
            tables.extend(tokens.table(schema));
        } else if eat_any(&mut tokens, &moves_rows) {
            replaces = true;
        } else {
            tokens.next();
        }
    }
    if replaces { Statement::Replaces(tables) } else { Statement::Alters(table, changes) }
}

impl Statement {
    /// `schema` is that of bare names.
    pub fn parse(mut tokens: Tokens<'_>, schema: &str) -> Self {
        if tokens.eat("set statement") {
            tokens.pass("for");
        }
        let Some(Token::Word(verb)) = tokens.next() else { return Self::Other };
        let one_name = |tokens: &mut Tokens<'_>| tokens.name().unwrap_or_default();
        let writes = |tokens: Tokens<'_>, end| {
            let (tables, calls) = names(tokens, schema, end);
            Self::Writes { tables, calls }
        };
        let writes_next = |mut tokens: Tokens<'_>| Self::Writes {
            tables: Vec::from_iter(tokens.table(schema)),
            calls: names(tokens, schema, "").1,
        };
        match verb.to_ascii_lowercase().as_str() {
            "begin" => Self::Begin,
            "commit" => Self::Commit,
            "rollback" if tokens.eat("to") => Self::RollbackTo(one_name(&mut tokens).to_lowercase()),
            "rollback" => Self::Rollback,
            "savepoint" => Self::Savepoint(one_name(&mut tokens).to_lowercase()),
            "xa" if tokens.eat("start") => Self::XaStart,
            "xa" if tokens.eat("end") => Self::XaEnd(tokens.rest.trim().into()),
            "xa" if tokens.eat("commit") => Self::XaCommit(tokens.rest.trim().into()),
            "xa" if tokens.eat("rollback") => Self::XaRollback(tokens.rest.trim().into()),
            "truncate" => {
                tokens.eat("table");
                tokens.table(schema).map_or(Self::Other, Self::Truncate)
            }
            "insert" | "replace" => {
                while eat_any(&mut tokens, &["low_priority", "delayed", "high_priority", "ignore", "into"]) {}
                writes_next(tokens)
            }
            "load" if tokens.pass("into table") => writes_next(tokens),
            "update" => writes(tokens, "set"),
            "delete" => writes(tokens, "where"),
            "with" | "analyze" if !eat_any(&mut tokens, &["table", "tables"]) => writes(tokens, ""),
            "select" | "do" | "call" => Self::Writes { tables: Vec::new(), calls: names(tokens, schema, "").1 },
            "drop" | "rename" if eat_any(&mut tokens, &["table", "tables"]) => {
                Self::Replaces(names(tokens, schema, "").0)
            }
            "drop" if eat_any(&mut tokens, &["database", "schema"]) => {
                tokens.eat("if exists");
                Self::DropsSchema(one_name(&mut tokens))
            }
            "create" if eat_any(&mut tokens, &["or replace database", "or replace schema"]) => {
                Self::DropsSchema(one_name(&mut tokens))
            }
            "create" if tokens.eat("or replace table") => Self::Replaces(Vec::from_iter(tokens.table(schema))),
            "create" if eat_any(&mut tokens, &["table if not exists", "table"]) => {
                Self::Creates(Vec::from_iter(tokens.table(schema)))
            }
            "alter" => alter(tokens, schema),
            _ => Self::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(name: &str) -> TableName {
        let (schema, name) = name.split_once('.').unwrap_or(("s", name));
        TableName { schema: schema.into(), name: name.into() }
    }

    fn parse(sql: &str) -> Statement {
        Statement::parse(Tokens::new(sql, true), "s")
    }

    #[test]
    fn statements_are_known_however_they_are_spelled() {
        for (sql, expected) in [
            ("/* truncate x */ TRUNCATE -- y\n TABLE `o`.`a``b`", Statement::Truncate(table("o.a`b"))),
            ("/*!40000 truncate t */", Statement::Truncate(table("t"))),
            ("SET STATEMENT max_statement_time=1 FOR truncate \"t\"", Statement::Truncate(table("t"))),
            ("ROLLBACK TO `Commit`", Statement::RollbackTo("commit".into())),
            ("XA COMMIT X'61',X'',1", Statement::XaCommit("X'61',X'',1".into())),
            (
                "alter table t add c text comment 'drop partition', rename column a to b",
                Statement::Alters(table("t"), vec![KeyChange::RenamesColumn("a".into(), "b".into())]),
            ),
            ("alter table t exchange partition p with table u", Statement::Replaces(vec![table("t"), table("u")])),
            ("alter table t truncate partition p", Statement::Replaces(vec![table("t")])),
            ("DROP TEMPORARY TABLE t", Statement::Other),
        ] {
            assert_eq!(parse(sql), expected, "{sql}");
        }
    }

    #[test]
    fn a_table_that_is_only_read_is_not_written() {
        for (sql, is_written) in [
            ("replace into sums select count(*) from t", false),
            ("update u set n = (select max(n) from t)", false),
            ("delete from u where id in (select id from t)", false),
            ("insert ignore t values (1)", true),
            ("update u join (select 1 where 1) x, t set t.n = 1", true),
            ("delete t.* from u, s.t", true),
            ("with x as (select 1) update t set n = 1", true),
            ("LOAD DATA INFILE 'into table u' INTO TABLE `t`", true),
        ] {
            let Statement::Writes { tables, .. } = parse(sql) else { panic!("{sql}") };
            assert_eq!(tables.contains(&table("t")), is_written, "{sql}");
        }
    }
}
