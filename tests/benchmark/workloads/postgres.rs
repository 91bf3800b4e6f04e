//! The workloads as PostgreSQL spells them.

use super::Sql;

pub const TPCB: Sql = Sql {
    schema: "
        create table banks (id int primary key, balance bigint not null);
        create table tills (id int primary key, bank int not null, balance bigint not null);
        create table customers (id int primary key, bank int not null, balance bigint not null, name char(80));
        create table journal (id bigint primary key, customer int, till int, amount int, booked timestamptz)",
    contents: "
        insert into banks select id, 0 from generate_series(0, 9) id;
        insert into tills select id, id / 10, 0 from generate_series(0, 99) id;
        insert into customers select id, id % 10, 0, 'customer ' || id from generate_series(1, :rows) id",
    transaction: "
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
};

pub const UNIFORM: Sql = Sql {
    schema: "
        create table products (id int primary key, shelf int not null, title text not null, blurb text not null);
        create index on products (shelf)",
    contents: "
        insert into products
        select id, :any_row, md5(id::text), rpad(encode(sha256(int4send(id)), 'hex'), 150, '.')
        from generate_series(1, :rows) id",
    transaction: "
        declare
            moved int := :any_row;
            renamed int := :any_row;
        begin
            update products set shelf = :any_row where id = moved;
            update products set title = md5('edition ' || n) where id = renamed;
        end",
};

pub const INSERTS: Sql = Sql {
    schema: "create table clicks (id bigint primary key, visitor uuid, clicked timestamptz, page text)",
    contents: "",
    transaction: "insert into clicks values (n, md5(n::text)::uuid, now(), '/products/' || n % 1000)",
};

const READINGS: &str =
    "create table readings (id bigint primary key, sensor int, taken timestamptz, level float8, payload text)";
const FILL_READINGS: &str = "
    insert into readings
    select id, id % 5000, timestamptz '2024-01-01 00:00Z' + id * interval '1 s', random(),
           rpad(encode(sha384(int8send(id)), 'hex'), 250, '.')
    from generate_series(1, :rows) id";

pub const BULK: Sql = Sql { schema: READINGS, contents: "", transaction: FILL_READINGS };

pub const LOAD: Sql = Sql { schema: READINGS, contents: FILL_READINGS, transaction: "" };

pub const DELETES: Sql = Sql {
    schema: "
        create table baskets (token text primary key, owner text not null);
        create table basket_lines (
            token text references baskets, article text, quantity int not null, primary key (token, article))",
    contents: "
        insert into baskets select md5(id::text), 'shopper ' || id from generate_series(1, :rows) id;
        insert into basket_lines select token, article, 1 from baskets, unnest('{bread,milk,tea}'::text[]) article",
    transaction: "
        delete from basket_lines where token = md5(n::text);
        delete from baskets where token = md5(n::text)",
};
