//! Foreign keys whose effects the source's log leaves out, so that apply must repeat them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::portable::Likeness;
use crate::shape::TableName;

/// What happens to a child when its parent goes or changes its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Nothing,
    Cascade,
    SetNull,
}

/// `T` names a table: at the source by its id, and at the target by its name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference<T> {
    pub name: String,
    pub parent: T,
    pub child: T,
    pub parent_columns: Vec<String>,
    pub child_columns: Vec<String>,
    pub on_delete: Action,
    pub on_update: Action,
    /// How each of a child's values may differ from its parent's.
    pub likeness: Vec<Likeness>,
}

/// Where a cascade goes on at the target.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Onward {
    pub references: Vec<Reference<TableName>>,
    /// Those of their children that are loading.
    pub loading: Vec<TableName>,
}

/// The rows that hold these values, which are a row of just these columns.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Match {
    pub columns: Vec<String>,
    pub values: Bytes,
}

impl<T> Reference<T> {
    pub fn between<U>(&self, parent: U, child: U) -> Reference<U> {
        let (name, likeness, Self { on_delete, on_update, .. }) = (self.name.clone(), self.likeness.clone(), self);
        let (parent_columns, child_columns) = (self.parent_columns.clone(), self.child_columns.clone());
        Reference {
            name,
            parent,
            child,
            parent_columns,
            child_columns,
            on_delete: *on_delete,
            on_update: *on_update,
            likeness,
        }
    }

    /// What the children undergo when parents are deleted (`None`) or have these columns changed.
    pub fn action(&self, changed: Option<&[String]>) -> Action {
        let is_referred_to = |name: &String| self.parent_columns.iter().any(|own| own.eq_ignore_ascii_case(name));
        match changed {
            None => self.on_delete,
            Some(changed) if changed.iter().any(is_referred_to) => self.on_update,
            Some(_) => Action::Nothing,
        }
    }
}
