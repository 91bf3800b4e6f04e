//! The user's rights. The catalog hides without a word what a user has no right to, such as triggers.

use qrep_common::Result;
use qrep_common::shape::TableName;

use super::connection::Connection;
use super::tokens::{Token, Tokens};

struct Grant {
    privileges: Vec<String>,
    /// `None` for all.
    schema: Option<String>,
    table: Option<String>,
}

pub struct Grants(Vec<Grant>);

fn parse(line: &str) -> Option<Grant> {
    let (privileges, object) = line.strip_prefix("GRANT ")?.split_once(" ON ")?;
    let mut tokens = Tokens::new(object, false);
    let [schema, _, table] = [tokens.next()?, tokens.next()?, tokens.next()?].map(|part| match part {
        Token::Sign(_) => None,
        name => name.name().map(str::to_owned),
    });
    Some(Grant { privileges: privileges.split(',').map(|name| name.trim().to_owned()).collect(), schema, table })
}

/// A grant on a whole schema names it by a pattern, as `LIKE` does.
fn is_like(pattern: &[char], name: &[char]) -> bool {
    match (pattern, name) {
        (['%', rest @ ..], _) => (0..=name.len()).any(|skipped| is_like(rest, &name[skipped..])),
        (['_', rest @ ..], [_, others @ ..]) => is_like(rest, others),
        (['\\', wanted, rest @ ..] | [wanted, rest @ ..], [first, others @ ..]) => {
            wanted == first && is_like(rest, others)
        }
        _ => pattern.is_empty() && name.is_empty(),
    }
}

impl Grants {
    /// On `table`, or else on the whole server.
    pub fn allow(&self, privilege: &str, table: Option<&TableName>) -> bool {
        let chars = |text: &str| text.chars().collect::<Vec<_>>();
        self.0.iter().any(|grant| {
            let covers = match (&grant.schema, &grant.table, table) {
                (None, ..) => true,
                (Some(_), _, None) => false,
                (Some(pattern), None, Some(table)) => is_like(&chars(pattern), &chars(&table.schema)),
                (Some(schema), Some(name), Some(table)) => (schema, name) == (&table.schema, &table.name),
            };
            covers && grant.privileges.iter().any(|own| own == privilege || own == "ALL PRIVILEGES")
        })
    }
}

impl Connection {
    /// Those of the user and of its active roles.
    pub async fn grants(&self) -> Result<Grants> {
        let lines = self.run("show grants").await?.iter_mut().map(|row| row.text()).collect::<Result<Vec<_>>>()?;
        Ok(Grants(lines.iter().filter_map(|line| parse(line)).collect()))
    }

    /// Fails with the statement that grants whichever of them the user lacks.
    pub async fn require(&self, privileges: &[&str], table: Option<&TableName>) -> Result<()> {
        let grants = self.grants().await?;
        let lacking: Vec<_> = privileges.iter().copied().filter(|name| !grants.allow(name, table)).collect();
        if lacking.is_empty() {
            return Ok(());
        }
        let object = table.map_or("*.*".into(), |table| format!("{}.*", super::quoting::identifier(&table.schema)));
        let user = super::quoting::account(&self.one("select current_user()").await?.text()?);
        Err(self.refuse(format_args!("{user} lacks rights. Run: GRANT {} ON {object} TO {user}", lacking.join(", "))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_right_counts_at_any_level_above_the_table() {
        let table = TableName { schema: "shop_1".into(), name: "orders".into() };
        for (line, allows) in [
            ("GRANT ALL PRIVILEGES ON *.* TO `repl`@`%`", true),
            ("GRANT SELECT, TRIGGER ON `shop\\_%`.* TO `repl`@`%`", true),
            ("GRANT TRIGGER ON `shop_1`.`orders` TO `repl`@`%`", true),
            ("GRANT TRIGGER ON `shop`.* TO `repl`@`%`", false),
            ("GRANT SELECT ON *.* TO `repl`@`%`", false),
            ("GRANT `writer`@`%` TO `repl`@`%`", false),
        ] {
            assert_eq!(Grants(Vec::from_iter(parse(line))).allow("TRIGGER", Some(&table)), allows, "{line}");
        }
    }
}
