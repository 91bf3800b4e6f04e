//! MySQL keeps JSON in a binary form, and MariaDB as text.

use qrep_deploy::Pair;

use crate::fixture::{Fixture, OrFail};

on_pairs!([mariadb, mysql, mysql_to_mariadb]: documents_arrive_unchanged);
on_pairs!([mariadb_to_mysql]: text_becomes_a_document);
on_pairs!([mysql, mysql_to_mariadb]: partial_updates_are_completed);

const SCHEMA: &str = "create table papers (id int primary key, body json)";

/// Each arrives as row 1 and up by the load, and as row 101 and up by the log.
fn by_load_and_by_log(pair: Pair, documents: &[&str]) -> Fixture {
    let insert = |first_id: usize| {
        let rows = (first_id..).zip(documents).map(|(id, body)| format!("insert into papers values ({id}, {body})"));
        rows.collect::<Vec<_>>().join("; ")
    };
    let mut test = Fixture::between(pair, SCHEMA);
    test.at_source(&insert(1));
    test.replicate(&["papers"]);
    test.at_source(&insert(101));
    test
}

fn documents_arrive_unchanged(pair: Pair) {
    let mut test = by_load_and_by_log(
        pair,
        &[
            "null",
            "'null'",
            r#"'{"bb": {}, "a": [[], true, false, null], "": "\\"\\\\\\n\\u0001é🦀"}'"#,
            "'[-32768, 32768, -2147483649, 4294967295, -9223372036854775808, 18446744073709551615]'",
            "'[0.30000000000000004, 1.7976931348623157e308, 123456789.12345679, 1.0, 1e-7, 1e15]'",
            "json_object('price', 98765432109876543210.0123456789, 'zeros', 1.500, 'small', -0.01)",
            "json_array(date '2020-02-29', time '-01:02:03.5', timestamp '2020-02-29 01:02:03.000004')",
            // Past 64 kB the binary form has wider offsets.
            "json_object('long', repeat('x', 70000), 'inline', 70000, 'after', json_array(1, 'two'))",
        ],
    );
    test.expect_same("select id, replace(cast(body as char), repeat('x', 1000), '*') from papers order by id");
    test.expect_now(
        "select json_extract(body, '$.price') from papers where id % 100 = 6",
        &["98765432109876543210.0123456789"; 2],
    );
}

fn text_becomes_a_document(pair: Pair) {
    let mut test = by_load_and_by_log(pair, &[r#"'{"b":0.30000000000000004,  "a":[18446744073709551615,"é"]}'"#]);
    test.expect(
        "select json_type(body), body from papers",
        &[r#"OBJECT|{"a": [18446744073709551615, "é"], "b": 0.30000000000000004}"#; 2],
    );
}

fn partial_updates_are_completed(pair: Pair) {
    let mut test = by_load_and_by_log(
        pair,
        &[
            r#"json_object('pad', repeat('-', 500), 'n', 1, 'odd key', 'before', 'list', json_array(1, 2, 3), 'gone', 0)"#,
        ],
    );
    test.source.set_global("binlog_row_value_options", "PARTIAL_JSON").or_fail();
    test.at_source(
        r#"update papers set body = json_set(body, '$.n', 2, '$."odd key"', 'after');
           update papers set body = json_remove(body, '$.list[0]', '$.gone');
           update papers set body = json_replace(body, '$.list[1]', 9);
           update papers set body = json_set(body, '$.list[2]', 7, '$.new', true)"#,
    );
    test.expect(
        "select json_extract(body, '$.n'), json_extract(body, '$.\"odd key\"'), json_extract(body, '$.list'),
             json_extract(body, '$.gone', '$.new') from papers",
        &[r#"2|"after"|[2, 9, 7]|[true]"#; 2],
    );
    test.expect_same("select id, body from papers order by id");
}
