//! What the rows of a source table look like at one place in the log.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::cascade::Onward;
use crate::portable::Portable;

/// As the catalog spells it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

/// Only engines look inside.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnType {
    /// The type's name in SQL, without its length or precision.
    pub name: String,
    /// Its length or precision.
    pub modifier: i32,
    /// Two types with the same structure can read each other's values.
    pub structure: String,
    /// Values are in the type's text form instead of its binary form.
    pub as_text: bool,
    /// All that an engine of another family reads.
    pub portable: Portable,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: ColumnType,
}

/// One end of a foreign key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// The same at both ends.
    pub id: u64,
    pub is_parent: bool,
    /// In the order of the constraint. Empty if the values at the two ends cannot be compared outside the database.
    pub columns: Vec<usize>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// The family of engines whose types these are.
    pub family: String,
    /// Sorted by name, so that the partitions of a table and its load all agree.
    pub columns: Vec<Column>,
    /// Ascending. Empty for a keyless table, whose changes carry whole before-images.
    pub key: Vec<usize>,
    pub links: Vec<Link>,
}

impl Layout {
    pub fn key_columns(&self) -> Vec<Column> {
        self.key.iter().filter_map(|&at| self.columns.get(at).cloned()).collect()
    }

    pub fn is_well_formed(&self) -> bool {
        let mut used = self.key.iter().chain(self.links.iter().flat_map(|link| &link.columns));
        self.key.is_sorted_by(|a, b| a < b) && used.all(|&at| at < self.columns.len())
    }
}

/// All that apply must know to write a subscription's changes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub subscription: String,
    pub target: TableName,
    /// Set where the key is unique only within one partition: the target's partition of this name is written.
    pub partition: Option<String>,
    pub layout: Layout,
    /// The target holds only some of the rows so far, so a missing one is no conflict.
    pub loading: bool,
    /// Set in the shape of a cascade, whose layout is a foreign key's columns.
    pub onward: Option<Onward>,
}

impl Shape {
    /// False for a truncate or a cascade, which insert nothing.
    pub fn has_whole_rows(&self) -> bool {
        !self.layout.columns.is_empty() && self.onward.is_none()
    }
}

/// A hash of the encoded shape.
pub type ShapeId = u64;
