//! The tables and backlogs to be drained.
//!
//! In the SQL, `:rows` is the scaled number of rows, `:any_row` a random number from 1 to that, and `n` the number of
//! the transaction. The random sequence is the same for both contenders.

use crate::Scale;

pub struct Workload {
    pub name: &'static str,
    pub summary: &'static str,
    pub tables: &'static [&'static str],
    pub schema: &'static str,
    pub rows: u64,
    /// Fills the tables before the clock starts.
    pub contents: &'static str,
    pub work: Work,
}

pub enum Work {
    /// Many small transactions, each of which changes `changes` rows.
    Backlog { transactions: u64, changes: u64, statements: &'static str },
    /// One transaction that changes `:rows` rows.
    OneTransaction(&'static str),
    /// Only the source has the contents, and they are copied.
    InitialLoad,
}

impl Workload {
    pub fn row_changes(&self, scale: Scale) -> u64 {
        match self.work {
            Work::Backlog { transactions, changes, .. } => scale.of(transactions) * changes,
            Work::OneTransaction(_) | Work::InitialLoad => scale.of(self.rows),
        }
    }

    pub fn expand(&self, sql: &str, scale: Scale) -> String {
        sql.replace(":any_row", "(1 + floor(random() * :rows))::int").replace(":rows", &scale.of(self.rows).to_string())
    }
}

const READINGS: &str =
    "create table readings (id bigint primary key, sensor int, taken timestamptz, level float8, payload text)";
const FILL_READINGS: &str = "
    insert into readings
    select id, id % 5000, timestamptz '2024-01-01 00:00Z' + id * interval '1 s', random(),
           rpad(encode(sha384(int8send(id)), 'hex'), 250, '.')
    from generate_series(1, :rows) id";

pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "tpcb",
        summary: "bank transfers that all pass through a few hot rows",
        tables: &["banks", "tills", "customers", "journal"],
        schema: "
            create table banks (id int primary key, balance bigint not null);
            create table tills (id int primary key, bank int not null, balance bigint not null);
            create table customers (id int primary key, bank int not null, balance bigint not null, name char(80));
            create table journal (id bigint primary key, customer int, till int, amount int, booked timestamptz)",
        rows: 1_000_000,
        contents: "
            insert into banks select id, 0 from generate_series(0, 9) id;
            insert into tills select id, id / 10, 0 from generate_series(0, 99) id;
            insert into customers select id, id % 10, 0, 'customer ' || id from generate_series(1, :rows) id",
        work: Work::Backlog {
            transactions: 200_000,
            changes: 4,
            statements: "
                declare
                    payer int := :any_row;
                    desk int := floor(random() * 100);
                    paid int := 1 + floor(random() * 5000);
                begin
                    update customers set balance = balance + paid where id = payer;
                    update tills set balance = balance + paid where id = desk;
                    update banks set balance = balance + paid where id = desk / 10;
                    insert into journal values (n, payer, desk, paid, now());
                end",
        },
    },
    Workload {
        name: "uniform",
        summary: "updates spread over a large table, half of them to an indexed column",
        tables: &["products"],
        schema: "
            create table products (id int primary key, shelf int not null, title text not null, blurb text not null);
            create index on products (shelf)",
        rows: 1_000_000,
        contents: "
            insert into products
            select id, :any_row, md5(id::text), rpad(encode(sha256(int4send(id)), 'hex'), 150, '.')
            from generate_series(1, :rows) id",
        work: Work::Backlog {
            transactions: 150_000,
            changes: 2,
            statements: "
                declare
                    moved int := :any_row;
                    renamed int := :any_row;
                begin
                    update products set shelf = :any_row where id = moved;
                    update products set title = md5('edition ' || n) where id = renamed;
                end",
        },
    },
    Workload {
        name: "inserts",
        summary: "one small insert in each transaction",
        tables: &["clicks"],
        schema: "create table clicks (id bigint primary key, visitor uuid, clicked timestamptz, page text)",
        rows: 0,
        contents: "",
        work: Work::Backlog {
            transactions: 300_000,
            changes: 1,
            statements: "insert into clicks values (n, md5(n::text)::uuid, now(), '/products/' || n % 1000)",
        },
    },
    Workload {
        name: "bulk",
        summary: "one huge insert",
        tables: &["readings"],
        schema: READINGS,
        rows: 1_000_000,
        contents: "",
        work: Work::OneTransaction(FILL_READINGS),
    },
    Workload {
        name: "load",
        summary: "the initial load of a table",
        tables: &["readings"],
        schema: READINGS,
        rows: 1_000_000,
        contents: FILL_READINGS,
        work: Work::InitialLoad,
    },
    Workload {
        name: "deletes",
        summary: "deletes of parents and their children, by text keys",
        tables: &["baskets", "basket_lines"],
        schema: "
            create table baskets (token text primary key, owner text not null);
            create table basket_lines (
                token text references baskets, article text, quantity int not null, primary key (token, article))",
        rows: 200_000,
        contents: "
            insert into baskets select md5(id::text), 'shopper ' || id from generate_series(1, :rows) id;
            insert into basket_lines select token, article, 1 from baskets, unnest('{bread,milk,tea}'::text[]) article",
        work: Work::Backlog {
            transactions: 100_000,
            changes: 4,
            statements: "
                delete from basket_lines where token = md5(n::text);
                delete from baskets where token = md5(n::text)",
        },
    },
];
