//! The tables and backlogs to be drained.
//!
//! In the SQL, `:rows` is the scaled number of rows, `:any_row` a random number from 1 to that, and `n` the number of
//! the transaction. The random sequence is the same for both contenders. `:numbers` and `:hundred` are tables that count
//! up to `:rows` and to 100.

mod mysql;
mod postgres;

use qrep_deploy::Engine;

use crate::Scale;

pub struct Workload {
    pub name: &'static str,
    pub summary: &'static str,
    pub tables: &'static [&'static str],
    pub rows: u64,
    pub work: Work,
    postgres: Sql,
    mysql: Sql,
}

pub struct Sql {
    pub schema: &'static str,
    /// Fills the tables before the clock starts.
    pub contents: &'static str,
    pub transaction: &'static str,
}

pub enum Work {
    /// Many small transactions, each of which changes `changes` rows.
    Backlog { transactions: u64, changes: u64 },
    /// One transaction that changes `:rows` rows.
    OneTransaction,
    /// Only the source has the contents, and they are copied.
    InitialLoad,
}

impl Workload {
    pub fn row_changes(&self, scale: Scale) -> u64 {
        match self.work {
            Work::Backlog { transactions, changes } => scale.of(transactions) * changes,
            Work::OneTransaction | Work::InitialLoad => scale.of(self.rows),
        }
    }

    pub fn sql(&self, engine: Engine) -> &Sql {
        if engine == Engine::Postgres { &self.postgres } else { &self.mysql }
    }

    pub fn expand(&self, sql: &str, engine: Engine, scale: Scale) -> String {
        let any_row = match engine {
            Engine::Postgres => "(1 + floor(random() * :rows))::int",
            Engine::MariaDb | Engine::MySql => "cast(1 + floor(rand() * :rows) as signed)",
        };
        let rows = scale.of(self.rows);
        let sql = sql.replace(":numbers", &engine.numbers(rows)).replace(":hundred", &engine.numbers(100));
        sql.replace(":any_row", any_row).replace(":rows", &rows.to_string())
    }
}

pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "tpcb",
        summary: "bank transfers that all pass through a few hot rows",
        tables: &["banks", "tills", "customers", "journal"],
        rows: 1_000_000,
        work: Work::Backlog { transactions: 200_000, changes: 4 },
        postgres: postgres::TPCB,
        mysql: mysql::TPCB,
    },
    Workload {
        name: "uniform",
        summary: "updates spread over a large table, half of them to an indexed column",
        tables: &["products"],
        rows: 1_000_000,
        work: Work::Backlog { transactions: 150_000, changes: 2 },
        postgres: postgres::UNIFORM,
        mysql: mysql::UNIFORM,
    },
    Workload {
        name: "inserts",
        summary: "one small insert in each transaction",
        tables: &["clicks"],
        rows: 0,
        work: Work::Backlog { transactions: 300_000, changes: 1 },
        postgres: postgres::INSERTS,
        mysql: mysql::INSERTS,
    },
    Workload {
        name: "bulk",
        summary: "one huge insert",
        tables: &["readings"],
        rows: 1_000_000,
        work: Work::OneTransaction,
        postgres: postgres::BULK,
        mysql: mysql::BULK,
    },
    Workload {
        name: "load",
        summary: "the initial load of a table",
        tables: &["readings"],
        rows: 1_000_000,
        work: Work::InitialLoad,
        postgres: postgres::LOAD,
        mysql: mysql::LOAD,
    },
    Workload {
        name: "deletes",
        summary: "deletes of parents and their children, by text keys",
        tables: &["baskets", "basket_lines"],
        rows: 200_000,
        work: Work::Backlog { transactions: 100_000, changes: 4 },
        postgres: postgres::DELETES,
        mysql: mysql::DELETES,
    },
];
