//! Values at the edges of every column type that MySQL and MariaDB share, and a table that holds them all.

/// Lets zero and invalid dates in, and nothing that would be cut or rounded.
pub const SQL_MODE: &str = "set sql_mode = 'STRICT_ALL_TABLES,ALLOW_INVALID_DATES'";

/// Enough for every value of each type, and a null.
pub const ROWS: usize = 8;

pub const TYPES: &[(&str, &[&str])] = &[
    ("tinyint", &["-128", "127", "-1", "0"]),
    ("tinyint unsigned", &["255", "128", "0"]),
    ("smallint", &["-32768", "32767", "-1"]),
    ("smallint unsigned", &["65535", "32768"]),
    ("mediumint", &["-8388608", "8388607", "-1", "-65536"]),
    ("mediumint unsigned", &["16777215", "8388608"]),
    // Between the integers, since the dialects disagree on whether the log's list of signs counts it.
    ("year", &["0", "1901", "2155", "2000"]),
    ("int", &["-2147483648", "2147483647", "-1"]),
    ("int unsigned", &["4294967295", "2147483648"]),
    ("int(6) zerofill", &["42", "0", "4294967295"]),
    ("bigint", &["-9223372036854775808", "9223372036854775807", "9007199254740993"]),
    ("bigint unsigned", &["18446744073709551615", "9223372036854775808"]),
    (
        "decimal(65, 30)",
        &[
            "99999999999999999999999999999999999.999999999999999999999999999999",
            "-99999999999999999999999999999999999.999999999999999999999999999999",
            "-0.000000000000000000000000000001",
            "1000000000.000000001",
            "0",
        ],
    ),
    ("decimal(4, 4)", &["0.9999", "-0.0001", "0"]),
    ("decimal(18, 0)", &["-999999999999999999", "1000000000"]),
    ("decimal(7, 2) zerofill", &["1.5", "99999.99"]),
    ("float", &["3.4028234e38", "-1.17549435e-38", "1.0000001", "16777215", "0.1", "1e-45"]),
    ("float(7, 3)", &["1234.567", "-0.001"]),
    ("double", &["1.7976931348623157e308", "-2.2250738585072014e-308", "0.30000000000000004e0", "5e-324", "0"]),
    ("bit(1)", &["0", "1"]),
    ("bit(9)", &["256", "511", "92", "0"]),
    ("bit(64)", &["18446744073709551615", "9223372036854775808", "39"]),
    ("date", &["'1000-01-01'", "'9999-12-31'", "'0000-00-00'", "'2021-00-00'", "'2021-02-31'", "'0001-01-01'"]),
    ("time", &["'-838:59:59'", "'838:59:59'", "'-00:00:01'", "'00:00:00'"]),
    ("time(1)", &["'-00:00:00.1'", "'-01:02:03.9'", "'25:00:00.5'"]),
    ("time(4)", &["'-00:00:00.0001'", "'-00:00:59.9999'", "'-12:00:00'"]),
    ("time(6)", &["'-838:59:58.999999'", "'-00:00:00.000001'", "'00:00:00.000001'"]),
    ("datetime", &["'1000-01-01 00:00:00'", "'9999-12-31 23:59:59'", "'0000-00-00 00:00:00'"]),
    ("datetime(3)", &["'1969-12-31 23:59:59.999'", "'2020-02-29 00:00:00.01'"]),
    ("datetime(6)", &["'9999-12-31 23:59:59.999999'", "'2020-00-10 01:02:03.000001'"]),
    ("timestamp null", &["'1970-01-01 00:00:01'", "'2038-01-19 03:14:07'", "'0000-00-00 00:00:00'"]),
    ("timestamp(6) null", &["'1970-01-01 00:00:01.000001'", "'2038-01-19 03:14:07.999999'"]),
    ("char(5)", &["''", "' a'", "'a\\t'", "'🦀🦀🦀🦀🦀'"]),
    // Over 255 bytes, which the log folds into the type's code.
    ("char(255)", &["repeat('🦀', 255)", "'b'"]),
    ("varchar(300)", &["''", "'a  '", r#"'\'"\\\0\n\r\Z%_?'"#, "repeat('é', 300)", "'NULL'", r"'\\N'"]),
    ("binary(4)", &["x''", "x'61'", "x'00000001'", "x'FF202020'"]),
    ("varbinary(8)", &["x''", "x'00'", "x'6100'", "x'6120'", "x'C328FF5C27'"]),
    ("tinyblob", &["x''", "repeat(x'FF', 255)"]),
    ("blob", &["repeat(x'00', 300)"]),
    ("mediumblob", &["repeat(x'5C80', 33000)"]),
    ("longblob", &["x''", "x'00FF'"]),
    ("text", &["''", "'e\u{301} \u{FEFF}\u{10FFFF} '"]),
    ("varchar(9) character set latin1", &["x'E9FF'", "x'80'", "x'818D8F909D'"]),
    ("text character set cp1251", &["'Ёжик №1'", "x'88'"]),
    ("varchar(9) character set utf16", &["'a🦀'", "''", "'\u{FEFF}z '"]),
    ("char(4) character set utf32", &["'a'", "'\u{2020}'"]),
    ("char(4) character set ucs2", &["'\u{2020}'", "'ß'"]),
    // The second byte of the last is a backslash.
    ("varchar(9) character set gbk", &["'数据'", "x'D55C'"]),
    ("varchar(9) character set sjis", &["'表ソ'"]),
    ("varchar(9) character set utf8mb3", &["'€'"]),
    ("enum('z', '', '2', '1', 'it''s', 'a,b')", &["'z'", "''", "'2'", "'1'", "'it''s'", "'a,b'"]),
    ("enum('süß', 'é') character set latin1", &["'é'", "'süß'"]),
    ("set('r', 'w', 'x', '4', 'e', 'f', 'g', 'h', 'ninth')", &["''", "'r,x'", "'4'", "'ninth'", "511"]),
    ("point", &["point(1.5, -0.1)", "st_geomfromtext('point(10 60)', 4326)"]),
    (
        "geometry",
        &[
            "st_geomfromtext('polygon((0 0, 4 0, 4 4, 0 0))', 3857)",
            "st_geomfromtext('geometrycollection(point(1 2), linestring(0 0, 1e100 1))')",
        ],
    ),
    // After the geometries, since the dialects disagree on whether the log's list of character sets counts those.
    ("varchar(9) character set koi8r", &["'щи'"]),
];

pub fn column(index: usize) -> String {
    format!("c{index}")
}

/// The samples' columns follow `first_columns`.
pub fn create_table(table: &str, first_columns: &str) -> String {
    let columns = TYPES.iter().enumerate().map(|(index, (name, _))| format!("{} {name}", column(index)));
    format!("create table {table} ({first_columns}, {})", columns.collect::<Vec<_>>().join(", "))
}

/// `c0 = …, c1 = …`. Any [`ROWS`] consecutive numbers cover every value.
pub fn assignments(number: usize) -> String {
    let each = TYPES.iter().enumerate().map(|(index, (_, values))| {
        assert!(values.len() < ROWS);
        format!("{} = {}", column(index), values.get(number % ROWS).unwrap_or(&"null"))
    });
    each.collect::<Vec<_>>().join(", ")
}
