//! Values of every type arrive exactly: by the load, by insert, by update and in a before-image.

use crate::fixture::{Fixture, OrFail};

/// A type, and values for it as SQL literals.
type Samples<'a> = (&'a str, &'a [&'a str]);

const NUMBERS: &[Samples] = &[
    ("boolean", &["true", "false"]),
    ("smallint", &["'-32768'", "32767"]),
    ("integer", &["'-2147483648'", "2147483647"]),
    ("bigint", &["'-9223372036854775808'", "9223372036854775807"]),
    ("real", &["'-0'", "'1.4e-45'", "'3.4028235e38'", "'NaN'", "'-Infinity'", "0.1"]),
    (
        "double precision",
        &["'-0'", "'5e-324'", "'1.7976931348623157e308'", "'NaN'", "'Infinity'", "0.30000000000000004"],
    ),
    (
        "numeric",
        &["'NaN'", "'-Infinity'", "1.500", "'1e-300'", "'-123456789012345678901234567890.000000000000000000001'"],
    ),
    ("numeric(12, 4)", &["99999999.9999", "'-0.0001'"]),
    ("money", &["'-92233720368547758.08'", "'0.01'"]),
];

const STRINGS: &[Samples] = &[
    (
        "text",
        &["''", r"E'tab\t line\n return\r slash\\ quote'' \\N \\.'", "'žluťoučký 雪 🦀'", "'NULL'", "'{a,\"b\"}'"],
    ),
    ("varchar(5)", &["'ab  '", "'ééééé'"]),
    ("char(5)", &["'ab'", "''"]),
    ("\"char\"", &["'x'", "''"]),
    ("name", &["'a name'"]),
    ("bytea", &["''", r"'\x00ff5c270a00'"]),
    ("bit(5)", &["'10110'"]),
    ("varbit", &["''", "'101100111'"]),
    ("uuid", &["'ffffffff-0000-4000-8000-0123456789ab'"]),
    ("json", &[r#"'{ "b":1,  "a":2, "a":1.0e2 }'"#, "'null'"]),
    ("jsonb", &[r#"'{"n": 1.2300, "deep": [[], {}, null, "\u00e9"]}'"#, "'null'"]),
    ("jsonpath", &["'strict $.a[*] ? (@ > 2)'"]),
    ("xml", &["'<a b=\"c\">&amp; <d/></a>'", "'bare <b>content</b>'"]),
    ("tsvector", &["'fat:2B,4 cat:3 ''two words'':5A'", "''"]),
    ("tsquery", &["'fat & !(rat | cat:*A) <2> mat'"]),
    ("refcursor", &["'portal'"]),
];

const TIMES: &[Samples] = &[
    ("date", &["'4713-01-01 BC'", "'5874897-12-31'", "'infinity'", "'2024-02-29'"]),
    ("time", &["'24:00:00'", "'00:00:00.000001'"]),
    ("timetz", &["'23:59:59.999999+15:59'", "'00:00-03:30'"]),
    ("timestamp", &["'294276-12-31 23:59:59.999999'", "'-infinity'", "'0001-01-01 00:00 BC'"]),
    ("timestamptz", &["'2021-10-31 02:30:00.123456+02'", "'infinity'"]),
    ("timestamp(0)", &["'1999-12-31 23:59:59'"]),
    ("interval", &["'-1 year +2 mons -3 days +04:05:06.000007'", "'1000 hours'", "'178000000 years'"]),
];

const SHAPES_AND_ADDRESSES: &[Samples] = &[
    ("point", &["'(0.1,-1e300)'"]),
    ("line", &["'{1,-1,0.5}'"]),
    ("lseg", &["'[(0,0),(1,2)]'"]),
    ("box", &["'(3,4),(1,2)'"]),
    ("path", &["'[(0,0),(1,1)]'", "'((0,0),(1,1),(2,0))'"]),
    ("polygon", &["'((0,0),(1,1),(2,0))'"]),
    ("circle", &["'<(1,2),3>'"]),
    ("inet", &["'192.0.2.7/24'", "'2001:db8::1'"]),
    ("cidr", &["'198.51.100.0/24'"]),
    ("macaddr", &["'00:00:5e:00:53:01'"]),
    ("macaddr8", &["'02:00:5e:10:00:00:00:01'"]),
];

const RANGES: &[Samples] = &[
    ("int4range", &["'empty'", "'[1,10)'"]),
    ("int8range", &["'(,)'"]),
    ("numrange", &["'(1.50,2.500]'"]),
    ("daterange", &["'[2020-01-01,infinity)'"]),
    ("tsrange", &["'(,2020-01-01 12:00]'"]),
    ("tstzrange", &["'[2020-01-01 12:00+05,)'"]),
    ("int4multirange", &["'{}'", "'{[1,3),[5,)}'"]),
    ("int8multirange", &["'{[1,2)}'"]),
    ("nummultirange", &["'{(0.10,0.20),[3,4]}'"]),
    ("datemultirange", &["'{[2020-01-01,2020-02-01)}'"]),
    ("tsmultirange", &["'{[2020-01-01,2020-02-01)}'"]),
    ("tstzmultirange", &["'{[2020-01-01 00:00Z,)}'"]),
];

const SYSTEM: &[Samples] = &[
    ("oid", &["'4294967295'"]),
    ("xid", &["'4000000000'"]),
    ("xid8", &["'18446744073709551615'"]),
    ("cid", &["'7'"]),
    ("tid", &["'(4294967295,65535)'"]),
    ("pg_lsn", &["'FFFFFFFF/1'"]),
    ("pg_snapshot", &["'10:20:10,14'"]),
    ("txid_snapshot", &["'10:20:'"]),
    ("int2vector", &["'1 2 3'"]),
    ("oidvector", &["'23 25'"]),
    // This one has no binary form.
    ("aclitem", &["'repl=r*w/postgres'"]),
];

/// These are stored as OIDs, which differ between the sites: it is the name that must arrive.
const OBJECT_NAMES: &[Samples] = &[
    ("regclass", &["'pg_class'", "'landmark'"]),
    ("regtype", &["'integer'", "'mood'"]),
    ("regproc", &["'now'", "'twice'"]),
    ("regprocedure", &["'twice(integer)'"]),
    ("regoper", &["'||/'"]),
    ("regoperator", &["'+(integer,integer)'"]),
    ("regnamespace", &["'elsewhere'"]),
    ("regrole", &["'repl'"]),
    ("regconfig", &["'english'"]),
    ("regdictionary", &["'simple'"]),
    ("regcollation", &["'\"C\"'"]),
];

const USER_DEFINED: &[Samples] = &[
    ("mood", &["'calm'", "'not, \"so\" calm'"]),
    ("elsewhere.percent", &["0", "99.50"]),
    ("moods", &["'{calm,NULL}'"]),
    ("visit", &["row('calm', 12.5, '{calm}', 'a \"b\" (c)')", "row(null, null, null, null)"]),
    ("diary", &["row(array[row('calm', 1, '{}', '')::visit, null], row(null, 2, null, 'x'))"]),
    ("mood_range", &["'[calm,]'", "'empty'"]),
    ("mood_multirange", &["'{[calm,]}'"]),
];

const DEFINITIONS: &str = r#"
    create schema elsewhere;
    create table landmark ();
    create function twice(int) returns int language sql as 'select $1 * 2';
    create type mood as enum ('calm', 'not, "so" calm');
    create domain elsewhere.percent as numeric(5, 2) check (value between 0 and 100);
    create domain moods as mood[];
    create type visit as (mood mood, share elsewhere.percent, earlier mood[], remark text);
    create type diary as (visits visit[], latest visit);
    create type mood_range as range (subtype = mood)"#;

fn sites_with_different_oids() -> Fixture {
    let test = Fixture::new("");
    test.at_source(DEFINITIONS);
    let oid = test.source.connect().or_fail().value("select 'mood'::regtype::oid").or_fail();
    // An offset that happens to make the sites agree is followed by one that does not.
    for offset in ["select", "create table offset_oids ()"] {
        let mut target = test.target.connect().or_fail();
        target.run(&format!("begin; {offset}; {DEFINITIONS}")).or_fail();
        if target.holds(&format!("'mood'::regtype::oid <> {oid}")).or_fail() {
            target.run("commit").or_fail();
            break;
        }
    }
    test
}

/// Each type gets a keyed and a keyless table, both with a column for it and a column for an array of it.
fn round_trip(types: &[Samples]) {
    let mut test = sites_with_different_oids();
    let (mut tables, mut inserts, mut changes) = (Vec::new(), String::new(), String::new());
    for (kind, values) in types {
        let values: Vec<String> = values.iter().map(|value| format!("({value})::{kind}")).collect();
        for (suffix, key) in [("keyed", "primary key"), ("keyless", "")] {
            let table = format!("{suffix}_{}", kind.replace(|c: char| !c.is_alphanumeric(), "_"));
            let create = format!("create table {table} (id int {key}, single {kind}, several {kind}[])");
            test.at_source(&create);
            test.at_target(&create);

            let rows = values.iter().map(|value| format!("({value}, array[{value}, {value}])"));
            let rows =
                rows.chain(["(null, '{}')".to_owned(), "(null, null)".to_owned()]).collect::<Vec<_>>().join(", ");
            inserts += &format!(
                "insert into {table} select (select count(*) from {table}) + row_number() over (), *
                 from (values {rows}) samples;"
            );
            changes += &format!(
                "update {table} set single = several[1], id = -id where id % 2 = 0;
                 update {table} set single = {} where id = 1;
                 delete from {table} where id = 3;",
                values[values.len() - 1]
            );
            tables.push(table);
        }
    }

    let tables: Vec<&str> = tables.iter().map(String::as_str).collect();
    test.at_source(&inserts);
    test.replicate(&tables);
    for transaction in [&inserts, &changes] {
        test.at_source(transaction);
        test.settle();
    }
    test.expect_equal(&tables);
}

#[test]
fn numbers() {
    round_trip(NUMBERS);
}

#[test]
fn strings_and_documents() {
    round_trip(STRINGS);
}

#[test]
fn dates_and_times() {
    round_trip(TIMES);
}

#[test]
fn shapes_and_addresses() {
    round_trip(SHAPES_AND_ADDRESSES);
}

#[test]
fn ranges_and_multiranges() {
    round_trip(RANGES);
}

#[test]
fn system_types() {
    round_trip(SYSTEM);
}

#[test]
fn object_names() {
    round_trip(OBJECT_NAMES);
}

#[test]
fn enums_domains_and_composites() {
    round_trip(USER_DEFINED);
}

#[test]
fn arrays_keep_their_dimensions_bounds_and_nulls() {
    let mut test = Fixture::replicating("create table grids (id int primary key, cells text[])", &["grids"]);
    test.at_source(r#"insert into grids values (1, '{{a,NULL},{"NULL",""}}'), (2, '[-1:0]={x,y}'), (3, '{}')"#);
    test.expect("select cells from grids order by id", &[r#"{{a,NULL},{"NULL",""}}"#, "[-1:0]={x,y}", "{}"]);
}

#[test]
fn the_databases_own_formats_do_not_matter() {
    let mut test = Fixture::new("create table moments (id int primary key, day date, span interval, ratio float8)");
    let set = |name: &str, settings: &[&str]| {
        settings.iter().map(|setting| format!("alter database {name} set {setting};")).collect::<String>()
    };
    test.at_source(&set(
        test.source.name(),
        &["datestyle = 'SQL, DMY'", "intervalstyle = sql_standard", "extra_float_digits = -5"],
    ));
    test.at_target(&set(test.target.name(), &["datestyle = 'Postgres, MDY'", "timezone = 'Asia/Kathmandu'"]));
    let insert = |id| format!("insert into moments values ({id}, '2023-04-05', '-1 day -2 hours', 0.1234567890123456)");
    test.at_source(&insert(1));
    test.replicate(&["moments"]);
    test.at_source(&insert(2));
    test.expect(
        "select to_char(day, 'YYYY-MM-DD'), span, ratio from moments",
        &["2023-04-05|-1 days -02:00:00|0.1234567890123456"; 2],
    );
}
