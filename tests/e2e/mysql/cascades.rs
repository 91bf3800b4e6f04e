//! InnoDB logs no row that a foreign key's action changes, so qrep repeats the source's actions at the target.

use qrep_deploy::{Engine, LoadPhase, Pair};

use crate::fixture::{Fixture, OrFail};

on_pairs!([mariadb, mysql, mariadb_to_postgres, mysql_to_postgres]:
    into_a_target_with_the_foreign_keys,
    into_a_target_without_them,
    while_the_tables_load,
);
on_pairs!([mariadb, mysql, mariadb_to_postgres]: from_a_parent_that_is_not_subscribed);
on_pairs!([mariadb, mysql]: the_middle_table_must_be_on_the_same_queue_map);
on_pairs!([mariadb, mysql]: keys_act_as_they_were_at_the_time, a_fixed_key_brings_its_spaces);
on_pairs!([mariadb]: a_new_middle_table_is_asked_for, within_one_statement_on_a_keyless_table);
on_pairs!([mariadb, mysql, mariadb_to_postgres]: children_are_those_that_the_sources_collation_sees);
on_pairs!([mariadb, mariadb_to_postgres]: branches_go_while_a_tree_loads);
on_pairs!([postgres_to_mariadb, postgres_to_mysql]: postgres_logs_its_own_and_the_target_adds_none);

/// A new id for a region reaches the shelves through the depots' key.
const TABLES: [(&str, &str, &str); 5] = [
    ("regions", "id int primary key", ""),
    (
        "depots",
        "region int, id int, primary key (region, id)",
        ", foreign key (region) references regions (id) on delete cascade on update cascade",
    ),
    (
        "shelves",
        "id int primary key, region int, depot int",
        ", foreign key (region, depot) references depots (region, id) on delete cascade on update cascade",
    ),
    (
        "drivers",
        "id int primary key, region int",
        ", foreign key (region) references regions (id) on delete set null on update set null",
    ),
    ("staff", "id int primary key, boss int", ", foreign key (boss) references staff (id) on delete cascade"),
];

const ROWS: &str = "
    insert into regions values (1), (2), (3), (4);
    insert into depots values (1, 1), (1, 2), (2, 1), (3, 1), (4, 1);
    insert into shelves values (11, 1, 1), (12, 1, 2), (21, 2, 1), (31, 3, 1), (41, 4, 1), (99, 1, null);
    insert into drivers values (1, 1), (2, 2), (3, 3), (4, 4);
    insert into staff values (1, null), (2, 1), (3, 2), (4, 3), (5, 1)";

const SHELVES: &str = "select * from shelves order by id";

fn names() -> [&'static str; 5] {
    TABLES.map(|(name, ..)| name)
}

fn sites(pair: Pair, target_has_foreign_keys: bool) -> Fixture {
    let test = Fixture::between(pair, "");
    for (name, columns, foreign_key) in TABLES {
        test.at_source(&format!("create table {name} ({columns}{foreign_key})"));
        test.at_target(&format!(
            "create table {name} ({columns}{})",
            if target_has_foreign_keys { foreign_key } else { "" }
        ));
    }
    test
}

#[track_caller]
fn expect_all_same(test: &mut Fixture) {
    for (name, columns, _) in TABLES {
        let order = if columns.contains(',') { "1, 2" } else { "1" };
        test.expect_same(&format!("select * from {name} order by {order}"));
    }
    test.expect_no_exceptions();
}

fn every_action(pair: Pair, target_has_foreign_keys: bool) {
    let mut test = sites(pair, target_has_foreign_keys);
    test.at_source(ROWS);
    test.replicate(&names());

    test.at_source(
        "delete from regions where id = 1; update regions set id = 20 where id = 2; delete from staff where id = 2",
    );
    test.expect(SHELVES, &["21|20|1", "31|3|1", "41|4|1", "99|1|NULL"]);
    test.expect_now("select * from drivers order by id", &["1|NULL", "2|NULL", "3|3", "4|4"]);
    test.expect_now("select id from staff order by id", &["1", "5"]);
    expect_all_same(&mut test);

    // Folded, the changes to region 3 would come to nothing, and those to its new shelf to an insert.
    test.as_backlog(&[
        "insert into shelves values (32, 3, 1)",
        "delete from regions where id = 3",
        "insert into regions values (3)",
        "insert into depots values (3, 1)",
        "insert into shelves values (33, 3, 1)",
        "update regions set id = 30 where id = 3",
        "update shelves set id = 34 where id = 33",
    ]);
    test.expect(SHELVES, &["21|20|1", "34|30|1", "41|4|1", "99|1|NULL"]);
    expect_all_same(&mut test);

    if pair.source != Engine::Postgres {
        test.at_source(
            "set foreign_key_checks = 0; delete from regions where id = 4; update regions set id = 2 where id = 20",
        );
        test.expect("select region from depots order by 1", &["4", "20", "30"]);
        expect_all_same(&mut test);
    }
}

fn into_a_target_with_the_foreign_keys(pair: Pair) {
    every_action(pair, true);
}

fn into_a_target_without_them(pair: Pair) {
    every_action(pair, false);
}

/// A second cascade would leave the logged changes without their rows, which shows as conflicts.
fn postgres_logs_its_own_and_the_target_adds_none(pair: Pair) {
    every_action(pair, true);
}

fn while_the_tables_load(pair: Pair) {
    const REGIONS: u32 = 3000;
    let mut test = sites(pair, false);
    test.at_target("create index by_depot on shelves (region, depot); create index by_region on drivers (region)");
    let numbers = |count: u32| pair.source.numbers(count.into());
    test.at_source(&format!(
        "insert into regions select n from {};
         insert into depots select id, 1 from regions;
         insert into drivers select id, id from regions;
         insert into shelves select n, n % {REGIONS} + 1, 1 from {};
         insert into staff values (1, null)",
        numbers(REGIONS),
        numbers(REGIONS * 10),
    ));
    // Slowly enough for a debug build on a busy machine. Only even regions go, so that rows are left.
    let writer = test.keep_writing(|tick| {
        if tick % 5 != 0 || tick > 4000 {
            return "do 0".into();
        }
        let n = tick / 5;
        let (deleted, moved) = (n * 2 % REGIONS, (n * 14 + 1) % REGIONS);
        format!("delete from regions where id = {deleted}; update regions set id = -id where id in ({moved}, -{moved})")
    });
    test.replicate(&names());
    writer.stop().or_fail();
    expect_all_same(&mut test);
}

fn from_a_parent_that_is_not_subscribed(pair: Pair) {
    let mut test = sites(pair, false);
    test.at_source(ROWS);
    test.at_target("drop table regions");
    test.replicate(&["depots", "drivers"]);
    test.at_source("delete from regions where id = 1; update regions set id = 20 where id = 2");
    test.expect("select * from depots order by region", &["3|1", "4|1", "20|1"]);
    test.expect_now("select * from drivers order by id", &["1|NULL", "2|NULL", "3|3", "4|4"]);
    test.expect_no_exceptions();
}

/// Which shelves go with a region can be told only from the depots at the target.
fn the_middle_table_must_be_on_the_same_queue_map(pair: Pair) {
    let mut test = sites(pair, false);
    test.at_source(ROWS);
    let subscription = |map, table| format!("CREATE QSUB USING REPLQMAP {map} ({table} EXIST TARGET NAME {table});");
    let ends = subscription("A_TO_B", "regions") + &subscription("A_TO_B", "shelves");
    test.expect_script(&ends, 1, &["depots"]);
    test.expect_script(&format!("CREATE REPLQMAP ASIDE; {}{ends}", subscription("ASIDE", "depots")), 1, &["depots"]);

    test.expect_script(&(ends + &subscription("A_TO_B", "depots")), 0, &[]);
    test.start_and_settle();
    test.at_source("delete from regions where id < 4");
    test.expect(SHELVES, &["41|4|1", "99|1|NULL"]);
}

/// By the time that the log is read, the catalog has other keys.
fn keys_act_as_they_were_at_the_time(pair: Pair) {
    let mut test = sites(pair, false);
    test.at_source(ROWS);
    test.at_target("insert into drivers values (1, 1), (2, 2), (3, 3), (4, 4)");
    test.subscribe(&["drivers"], LoadPhase::None).or_fail();
    test.at_source(
        "alter table drivers comment 'about to change';
         delete from regions where id = 1;
         alter table drivers drop foreign key drivers_ibfk_1;
         delete from regions where id = 2;
         insert into regions values (2);
         alter table drivers add foreign key (region) references regions (id) on delete cascade;
         delete from regions where id = 3;
         alter table regions rename column id to number",
    );
    test.start_both().or_fail();
    test.expect("select * from drivers order by id", &["1|NULL", "2|2", "4|4"]);
}

/// The target's own collation tells every one of these texts from the others.
fn children_are_those_that_the_sources_collation_sees(pair: Pair) {
    let mut test = Fixture::between(pair, "");
    let (lax, exact) = match pair.source {
        Engine::MySql => ("utf8mb4_0900_ai_ci", "collate utf8mb4_0900_bin"),
        _ => ("utf8mb4_unicode_nopad_ci", "collate utf8mb4_nopad_bin"),
    };
    test.at_source(&format!(
        "create table towns (name varchar(9) primary key) collate {lax};
         create table streets (id int primary key, town varchar(9),
             foreign key (town) references towns (name) on delete cascade) collate {lax};
         insert into towns values ('Málaga'), ('Málaga ');
         insert into streets values (1, 'Málaga'), (2, 'MALAGA'), (3, 'Málaga ')"
    ));
    let options = if pair.target == Engine::Postgres { "" } else { exact };
    test.at_target(&format!("create table streets (id int primary key, town varchar(9)) {options}"));
    test.replicate(&["streets"]);
    test.at_source("delete from towns where name = 'Málaga'");
    test.expect("select id from streets", &["3"]);
}

/// The second row's before-image shows what deleting the first did to it.
fn within_one_statement_on_a_keyless_table(pair: Pair) {
    let schema = "create table notes (id int, reply_to int, index (id), foreign key (reply_to) references notes (id) on delete set null)";
    let mut test = Fixture::replicating_between(pair, schema, &["notes"]);
    test.at_source("insert into notes values (1, null), (2, 1), (3, 2)");
    test.settle();
    test.at_source("delete from notes where id < 3 order by id");
    test.expect("select * from notes", &["3|NULL"]);
    test.expect_no_exceptions();
}

fn a_new_middle_table_is_asked_for(pair: Pair) {
    let mut test = sites(pair, false);
    test.at_source(ROWS);
    test.at_source("alter table depots drop foreign key depots_ibfk_1");
    test.replicate(&["shelves"]);
    test.at_source(
        "alter table depots add foreign key (region) references regions (id) on delete cascade;
         delete from regions where id < 4",
    );
    test.expect_unhealthy_soon(&["cascade", "shelves", "not subscribed"]);
    test.replicate(&["depots"]);
    test.expect(SHELVES, &["41|4|1", "99|1|NULL"]);
}

/// Children come before their parents in the key's order, so a cascade meets rows that have yet to load.
fn branches_go_while_a_tree_loads(pair: Pair) {
    const BRANCHES: u32 = 3000;
    let mut test = sites(pair, false);
    test.at_target("create index by_boss on staff (boss)");
    let numbers = pair.source.numbers(BRANCHES.into());
    test.at_source(&format!("insert into staff select 3 * {BRANCHES} + n, null from {numbers}"));
    for level in [2, 1, 0] {
        test.at_source(&format!(
            "insert into staff select {level} * {BRANCHES} + n, ({level} + 1) * {BRANCHES} + n from {numbers}"
        ));
    }
    let writer = test.keep_writing(|n| format!("delete from staff where id = {}", 3 * BRANCHES + n * 2 % BRANCHES));
    test.replicate(&["staff"]);
    writer.stop().or_fail();
    test.expect_same("select * from staff order by id");
}

fn a_fixed_key_brings_its_spaces(pair: Pair) {
    let mut test = Fixture::replicating_between(
        pair,
        "create table zones (code char(4) primary key) collate utf8mb4_general_ci;
         create table gates (id int primary key, zone varchar(8),
             foreign key (zone) references zones (code) on update cascade) collate utf8mb4_general_ci",
        &["zones", "gates"],
    );
    test.at_source("insert into zones values ('n'); insert into gates values (1, 'n'); update zones set code = 'é'");
    test.expect("select hex(zone) from gates", &["C3A92020"]);
    test.expect_converged(&["zones", "gates"]);
}
