//! The kinds of database server that the sandbox can run.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Postgres,
    MariaDb,
    MySql,
}

impl Engine {
    /// A table `numbers` for a `from` clause, whose column `n` counts from 1 to `count`.
    pub fn numbers(self, count: u64) -> String {
        match self {
            Self::Postgres => format!("generate_series(1::bigint, {count}) numbers (n)"),
            Self::MariaDb => format!("(select cast(seq as signed) n from seq_1_to_{count}) numbers"),
            Self::MySql => format!(
                "(with recursive counted (k) as (select 1 union all select k + 1 from counted where k < {count})
                  select k n from counted) numbers"
            ),
        }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Postgres => "PostgreSQL",
            Self::MariaDb => "MariaDB",
            Self::MySql => "MySQL",
        })
    }
}

/// The engines at the two ends of a replication.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair {
    pub source: Engine,
    pub target: Engine,
}

impl Pair {
    pub const fn both(engine: Engine) -> Self {
        Self { source: engine, target: engine }
    }
}
