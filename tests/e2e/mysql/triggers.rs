//! The server has no switch that silences a target's triggers, so `asnclp` guards each one.

use qrep_deploy::Pair;

use crate::fixture::{Fixture, OrFail};

on_pairs!([mariadb, mysql, postgres_to_mariadb]: they_fire_only_for_local_writes);
on_pairs!([mariadb, mysql]: a_later_one_stops_the_queue_until_it_is_guarded);

const SCHEMA: &str = "create table letters (id int primary key, body varchar(40))";
const SUBSCRIBE: &str = "CREATE QSUB USING REPLQMAP A_TO_B (SUBNAME POST letters EXIST TARGET NAME letters);";
const LETTERS: &str = "select * from letters order by id";

fn triggers(test: &Fixture, columns: &str) -> Vec<String> {
    let query = format!(
        "select {columns} from information_schema.triggers where trigger_schema = database() order by trigger_name"
    );
    test.target.connect().or_fail().query(&query).or_fail()
}

fn they_fire_only_for_local_writes(pair: Pair) {
    const TRAITS: &str = "trigger_name, action_timing, event_manipulation, action_order, definer, sql_mode";
    let mut test = Fixture::between(pair, SCHEMA);
    test.at_source("insert into letters values (1, 'loaded'), (2, 'doomed')");
    // Their order is neither that of their names nor that of their creation.
    test.at_target(
        "create table bin (id int);
         create user if not exists clerk@localhost;
         grant all on shop.* to clerk@localhost;
         create trigger a_second before insert on letters for each row set new.body = concat(new.body, ' two;é');
         create trigger keep after delete on letters for each row begin
             declare gone int default old.id;
             insert into bin values (gone);
         end;
         set sql_mode = 'PIPES_AS_CONCAT,ANSI_QUOTES';
         create definer = clerk@localhost trigger b_first before insert on letters for each row precedes a_second
             set new.\"body\" = new.body || ' one'",
    );
    let before = triggers(&test, TRAITS);
    test.expect_script(SUBSCRIBE, 0, &["guard"]);
    assert_eq!(triggers(&test, TRAITS), before);

    let guarded_once = triggers(&test, "action_statement");
    test.expect_script(SUBSCRIBE, 0, &[]);
    assert_eq!(triggers(&test, "action_statement"), guarded_once);

    test.start_and_settle();
    test.at_source("insert into letters values (3, 'logged'); delete from letters where id = 2");
    test.expect(LETTERS, &["1|loaded", "3|logged"]);
    test.at_target("insert into letters values (4, 'local'); delete from letters where id = 1");
    test.expect_now(LETTERS, &["3|logged", "4|local one two;é"]);
    test.expect_now("select id from bin", &["1"]);
}

fn a_later_one_stops_the_queue_until_it_is_guarded(pair: Pair) {
    let mut test = Fixture::between(pair, SCHEMA);
    test.expect_script(SUBSCRIBE, 0, &[]);
    test.start_both().or_fail();
    test.at_source("insert into letters values (1, 'quiet')");
    test.settle();

    test.at_target(
        "create trigger shout before insert on letters for each row set new.body = concat(new.body, ' isn''t')",
    );
    test.at_source("insert into letters values (2, 'quiet')");
    test.expect_stop(&["shout"]);
    test.expect_now(LETTERS, &["1|quiet"]);

    test.expect_script(SUBSCRIBE, 0, &["guard"]);
    test.expect_qrep(&["resume"], 0, &[]);
    test.expect(LETTERS, &["1|quiet", "2|quiet"]);
}
