//! Columns whose values the server would choose itself.

use qrep_deploy::Pair;

use crate::fixture::Fixture;

on_pairs!([mariadb, mysql, mysql_to_mariadb, mariadb_to_mysql]: generated_and_invisible_columns);
on_pairs!([mariadb, mysql]: zero_in_an_auto_increment_column, an_automatic_timestamp_is_not_stamped_again, columns_that_round_by_themselves);

fn generated_and_invisible_columns(pair: Pair) {
    let mut test = Fixture::between(
        pair,
        "create table boxes (id int primary key, area int as (side * side) virtual, side int,
                             volume int as (side * side * side) stored, mark varchar(9) invisible default 'none')",
    );
    test.at_source("insert into boxes (id, side, mark) values (1, 2, 'loaded'), (2, 3, 'loaded')");
    test.replicate(&["boxes"]);
    test.at_source(
        "insert into boxes (id, side, mark) values (3, 4, 'logged'); update boxes set side = 5, mark = null where id = 2",
    );
    test.expect(
        "select id, side, area, volume, mark from boxes order by id",
        &["1|2|4|8|loaded", "2|5|25|125|NULL", "3|4|16|64|logged"],
    );
}

fn zero_in_an_auto_increment_column(pair: Pair) {
    let mut test = Fixture::between(
        pair,
        "create table loaded (id int auto_increment primary key); create table logged like loaded",
    );
    let fill = |table| format!("set sql_mode = 'NO_AUTO_VALUE_ON_ZERO'; insert into {table} values (0), (null)");
    test.at_source(&fill("loaded"));
    test.replicate(&["loaded", "logged"]);
    test.at_source(&fill("logged"));
    test.expect("select id from loaded union all select id from logged order by id", &["0", "0", "1", "1"]);
}

/// The source keeps the old stamp, so an update of only the columns that changed would get a new one.
fn an_automatic_timestamp_is_not_stamped_again(pair: Pair) {
    let mut test = Fixture::between(
        pair,
        "create table pages (id int primary key, hits int,
                             edited timestamp not null default current_timestamp on update current_timestamp)",
    );
    test.at_source("insert into pages values (1, 0, '2011-11-11 11:11:11'), (2, 0, '2011-11-11 11:11:11')");
    test.replicate(&["pages"]);
    test.at_source("update pages set hits = 1, edited = edited; update pages set id = 3, edited = edited where id = 2");
    test.expect("select * from pages order by id", &["1|1|2011-11-11 11:11:11", "3|1|2011-11-11 11:11:11"]);
}

/// The server holds this double one step from the nearest, and gives a note when it rounds the generated column.
fn columns_that_round_by_themselves(pair: Pair) {
    let schema = "create table prices (id int primary key, rate double(8, 2), net decimal(8, 2), gross decimal(8, 2) as (net * 1.077) stored)";
    let mut test = Fixture::replicating_between(pair, schema, &["prices"]);
    test.at_source("insert into prices (id, rate, net) values (1, 1.14, 9.99), (2, 1.36, 0.05)");
    test.expect("select * from prices order by id", &["1|1.14|9.99|10.76", "2|1.36|0.05|0.05"]);
    test.expect_converged(&["prices"]);
}
