//! The workloads as MySQL and MariaDB spell them.

use super::Sql;

pub const TPCB: Sql = Sql {
    schema: "
        create table banks (id int primary key, balance bigint not null);
        create table tills (id int primary key, bank int not null, balance bigint not null);
        create table customers (id int primary key, bank int not null, balance bigint not null, name char(80));
        create table journal (id bigint primary key, customer int, till int, amount int, booked datetime(6))",
    contents: "
        insert into tills select n - 1, (n - 1) div 10, 0 from :hundred;
        insert into banks select distinct bank, 0 from tills;
        insert into customers select n, n % 10, 0, concat('customer ', n) from :numbers",
    transaction: "
        set @payer = :any_row, @desk = cast(floor(rand() * 100) as signed), @paid = 1 + floor(rand() * 5000);
        update customers set balance = balance + @paid where id = @payer;
        update tills set balance = balance + @paid where id = @desk;
        update banks set balance = balance + @paid where id = @desk div 10;
        insert into journal values (n, @payer, @desk, @paid, now(6))",
};

pub const UNIFORM: Sql = Sql {
    schema: "
        create table products (
            id int primary key, shelf int not null, title varchar(40) not null, blurb varchar(200) not null,
            index (shelf))",
    contents: "insert into products select n, :any_row, md5(n), rpad(sha2(n, 256), 150, '.') from :numbers",
    transaction: "
        set @moved = :any_row, @renamed = :any_row;
        update products set shelf = :any_row where id = @moved;
        update products set title = md5(concat('edition ', n)) where id = @renamed",
};

pub const INSERTS: Sql = Sql {
    schema: "create table clicks (id bigint primary key, visitor binary(16), clicked datetime(6), page varchar(80))",
    contents: "",
    transaction: "insert into clicks values (n, unhex(md5(n)), now(6), concat('/products/', n % 1000))",
};

const READINGS: &str =
    "create table readings (id bigint primary key, sensor int, taken datetime(6), level double, payload varchar(250))";
/// Inside a transaction, a bare `n` would be the transaction's number.
const FILL_READINGS: &str = "
    insert into readings
    select id, id % 5000, timestamp '2024-01-01 00:00:00' + interval id second, rand(), rpad(sha2(id, 384), 250, '.')
    from (select numbers.n id from :numbers) ids";

pub const BULK: Sql = Sql { schema: READINGS, contents: "", transaction: FILL_READINGS };

pub const LOAD: Sql = Sql { schema: READINGS, contents: FILL_READINGS, transaction: "" };

pub const DELETES: Sql = Sql {
    schema: "
        create table baskets (token char(32) primary key, owner varchar(40) not null);
        create table basket_lines (
            token char(32), article varchar(20), quantity int not null, primary key (token, article),
            foreign key (token) references baskets (token))",
    contents: "
        insert into baskets select md5(n), concat('shopper ', n) from :numbers;
        insert into basket_lines select token, article, 1
        from baskets, (select 'bread' article union all select 'milk' union all select 'tea') articles",
    transaction: "
        delete from basket_lines where token = md5(n);
        delete from baskets where token = md5(n)",
};
