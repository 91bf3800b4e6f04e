//! The sandbox's own SQL, as MySQL and MariaDB spell it.

pub(crate) fn commit_loop(count: u64, statements: &str) -> String {
    format!(
        "set sql_log_bin = 0;
         drop procedure if exists commit_loop;
         create procedure commit_loop() begin
             declare n bigint default 0;
             while n < {count} do
                 set n = n + 1;
                 start transaction;
                 {statements};
                 commit;
             end while;
         end;
         set sql_log_bin = 1;
         set global sync_binlog = 0, global innodb_flush_log_at_trx_commit = 2;
         call commit_loop();
         set global sync_binlog = 1, global innodb_flush_log_at_trx_commit = 1;
         flush engine logs"
    )
}

/// Values go by their bytes, which no collation blurs. A `float` prints only six digits unless it is widened, and then
/// MySQL drops the last to make room for a sign. An `enum` prints its error value like an empty label.
pub(crate) fn row_expression_query(table: &str) -> String {
    let (schema, name) = table.split_once('.').map_or(("database()".to_owned(), table), |(s, n)| (format!("'{s}'"), n));
    format!(
        "select concat('concat_ws(\",\", ', group_concat(
                    'ifnull(hex(cast(', replace(case data_type
                        when 'float' then 'concat(sign(?), abs(? + 0e0))'
                        when 'enum' then 'concat(? + 0 = 0, ?)'
                        else '?' end, '?', concat('`', column_name, '`')), ' as binary)), \"NULL\")'
                    order by cast(lower(column_name) as binary) separator ', '), ')')
         from information_schema.columns where table_schema = {schema} and table_name = '{name}'"
    )
}

pub(crate) fn hash(text: &str) -> String {
    format!("cast(conv(right(md5({text}), 14), 16, 10) as signed)")
}
