//! What an `ALTER TABLE` in the log does to foreign keys.

use std::collections::BTreeMap;

use qrep_common::shape::TableName;

use crate::mysql::foreign_keys::{self, ForeignKey};
use crate::mysql::tokens::Tokens;

#[derive(Debug, PartialEq)]
pub enum KeyChange {
    Adds(Box<ForeignKey>),
    Drops(String),
    RenamesColumn(String, String),
    /// Only the catalog can tell.
    Unknown,
}

/// `tokens` are those after the table's name.
pub fn parse(mut tokens: Tokens<'_>, table: &TableName) -> Vec<KeyChange> {
    let (mut changes, mut name) = (Vec::new(), None);
    let next_name = |tokens: &mut Tokens<'_>| {
        while ["column", "if exists", "to"].iter().any(|words| tokens.eat(words)) {}
        tokens.name().unwrap_or_default()
    };
    while tokens.peek().is_some() {
        if tokens.eat("drop foreign key") || tokens.eat("drop constraint") {
            changes.push(KeyChange::Drops(next_name(&mut tokens)));
        } else if tokens.eat("rename column") || tokens.eat("change") {
            changes.push(KeyChange::RenamesColumn(next_name(&mut tokens), next_name(&mut tokens)));
        } else if tokens.eat("constraint foreign key") || tokens.eat("foreign key") {
            let key = foreign_keys::parse_one(&mut tokens, table, name.take());
            changes.push(key.map_or(KeyChange::Unknown, |key| KeyChange::Adds(Box::new(key))));
        } else if tokens.eat("constraint") {
            name = tokens.name().filter(|_| tokens.peek().is_some_and(|next| next.is("foreign")));
        } else if tokens.next().is_some_and(|token| token.is("references")) {
            // In a column's definition, this makes a key on some servers only.
            changes.push(KeyChange::Unknown);
        }
    }
    changes
}

impl KeyChange {
    /// False if the table's keys are no longer known. `folds_names` says that the server keeps names in lower case.
    pub fn apply(self, table: &TableName, all: &mut BTreeMap<TableName, Vec<ForeignKey>>, folds_names: bool) -> bool {
        let Some(own) = all.get_mut(table) else { return false };
        match self {
            KeyChange::Adds(mut key) => {
                key.child = table.clone();
                if folds_names {
                    [&mut key.parent.schema, &mut key.parent.name]
                        .into_iter()
                        .for_each(|name| *name = name.to_lowercase());
                }
                if key.name.is_empty() {
                    let prefix = format!("{}_ibfk_", table.name);
                    let numbers = own.iter().filter_map(|other| other.name.strip_prefix(&prefix)?.parse::<u32>().ok());
                    key.name = format!("{prefix}{}", u64::from(numbers.max().unwrap_or_default()) + 1);
                }
                own.retain(|other| other.name != key.name);
                own.push(*key);
            }
            KeyChange::Drops(name) => {
                return own.extract_if(.., |key| key.name.eq_ignore_ascii_case(&name)).count() > 0;
            }
            KeyChange::RenamesColumn(old, new) => {
                for ForeignKey { parent, child, parent_columns, child_columns, .. } in all.values_mut().flatten() {
                    let ends = [(parent, parent_columns), (child, child_columns)].into_iter();
                    let names = ends.filter(|(end, _)| *end == table).flat_map(|(_, names)| names);
                    names.filter(|name| name.eq_ignore_ascii_case(&old)).for_each(|name| name.clone_from(&new));
                }
            }
            KeyChange::Unknown => return false,
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use qrep_common::cascade::Action;

    use super::*;

    #[test]
    fn keys_follow_the_statements() {
        let table = TableName { schema: "s".into(), name: "c".into() };
        let mut all = BTreeMap::from([(table.clone(), Vec::new())]);
        let mut alter =
            |sql| parse(Tokens::new(sql, true), &table).into_iter().all(|change| change.apply(&table, &mut all, false));
        assert!(alter(
            "add foreign key (a) references p (id), add constraint k foreign key i (b) references p (id) on update set null on delete cascade"
        ));
        assert!(alter("drop foreign key c_ibfk_1, change column b `d` int"));
        assert!(!alter("drop foreign key unheard_of"));
        let [key] = &all[&table][..] else { panic!("{all:?}") };
        assert_eq!(
            (&*key.name, &*key.child_columns[0], key.on_delete, key.on_update),
            ("k", "d", Action::Cascade, Action::SetNull)
        );
    }
}
