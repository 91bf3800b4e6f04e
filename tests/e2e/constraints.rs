//! Unique and foreign keys, which decide what may be folded and what may overtake.

use std::time::Duration;

use qrep_deploy::Writer;

use crate::fixture::{Fixture, OrFail};

fn ranking(columns: &str) -> Fixture {
    let mut test = Fixture::new(&format!("create table ranking ({columns}, team text)"));
    test.at_source("insert into ranking values (1, 1, 'red'), (2, 2, 'green'), (3, 3, 'blue')");
    test.replicate(&["ranking"]);
    test
}

#[test]
fn unique_values_are_swapped_through_a_spare_one() {
    let mut test = ranking("id int primary key, place int unique");
    test.as_backlog(&[
        "update ranking set place = 0 where id = 1",
        "update ranking set place = 1 where id = 2",
        "update ranking set place = 2 where id = 1",
    ]);
    test.expect("select team from ranking order by place", &["green", "red", "blue"]);
    test.expect_equal(&["ranking"]);
}

#[test]
fn a_deferrable_unique_key_is_broken_for_a_moment() {
    let mut test = ranking("id int primary key, place int unique deferrable initially deferred");
    test.at_source("update ranking set place = place % 3 + 1");
    test.expect("select place, team from ranking order by place", &["1|blue", "2|red", "3|green"]);
    test.expect_equal(&["ranking"]);
}

#[test]
fn a_deferrable_primary_key_is_broken_for_a_moment() {
    let mut test = ranking("id int primary key deferrable, place int");
    test.at_source("update ranking set id = id + 1");
    test.expect("select id, team from ranking order by id", &["2|red", "3|green", "4|blue"]);
    test.at_source("update ranking set id = 6 - id");
    test.expect("select id, team from ranking order by id", &["2|blue", "3|green", "4|red"]);
    test.expect_equal(&["ranking"]);
}

/// Each transaction's row claims the value that the row before it has just given up.
fn hand_over_a_value(index: &str, release: &str, claim: &str) {
    let schema = format!(
        "create table logins (id int primary key, email text, active bool); create unique index on logins {index}"
    );
    let mut test = Fixture::replicating(&schema, &["logins"]);
    test.as_long_backlog(
        2000,
        &format!(
            "if n % 2 = 1 then insert into logins values (n, {claim}, true);
             else update logins set {release} where id = n - 1; end if"
        ),
    );
    test.expect("select count(*) from logins", &["1000"]);
    test.expect_equal(&["logins"]);
}

#[test]
fn a_plain_unique_value_changes_hands() {
    hand_over_a_value("(email)", "email = null", "'desk@example.com'");
}

#[test]
fn an_expression_index_orders_values_that_look_different() {
    hand_over_a_value("(lower(email))", "email = 'retired ' || id", "(array['DESK', 'Desk', 'desk'])[n % 3 + 1]");
}

#[test]
fn a_partial_index_orders_rows_that_enter_and_leave_it() {
    hand_over_a_value("(email) where active", "active = false", "'desk@example.com'");
}

#[test]
fn a_reader_of_the_target_never_sees_an_orphan() {
    let schema = "create table orders (id int primary key);
                  create table lines (id int primary key, order_id int not null references orders)";
    let mut test = Fixture::replicating(schema, &["lines", "orders"]);
    let reader = Writer::start(test.target.connect().or_fail(), Duration::from_millis(2), |_| {
        "do $$ begin
             assert not exists (select from lines where order_id not in (select id from orders)), 'a line has no order';
         end $$"
            .to_owned()
    });
    test.as_long_backlog(
        6000,
        "case n % 4
             when 1 then insert into orders values (n / 4);
             when 2 then insert into lines values (n, n / 4);
             when 3 then delete from lines where order_id = n / 4 - 100;
             else delete from orders where id = n / 4 - 101;
         end case",
    );
    test.expect("select (select count(*) from orders), (select count(*) from lines)", &["100|100"]);
    reader.stop().or_fail();
    test.expect_equal(&["orders", "lines"]);
}

#[test]
fn cascades_arrive_from_the_source_and_do_not_run_again() {
    let schema =
        "create table folders (id int primary key, parent int references folders on update cascade on delete cascade)";
    let mut test = Fixture::new(schema);
    test.at_source("insert into folders values (9, null), (1, 9), (2, 1), (8, null), (3, 8)");
    test.replicate(&["folders"]);
    test.at_source("delete from folders where id = 9; update folders set id = 80 where id = 8");
    test.expect("select * from folders order by id", &["3|80", "80|NULL"]);
    test.expect_equal(&["folders"]);
}
