//! The sandbox's own SQL, as PostgreSQL spells it.

pub(crate) fn commit_loop(count: u64, statements: &str) -> String {
    format!(
        "do $loop$ declare n bigint := 0; begin
             while n < {count} loop
                 n := n + 1;
                 if n < {count} then set local synchronous_commit = off; end if;
                 {statements};
                 commit;
             end loop;
         end $loop$"
    )
}

pub(crate) fn row_expression_query(table: &str) -> String {
    format!(
        "select format('row(%s)::text', string_agg(quote_ident(attname), ', ' order by attname))
         from pg_attribute where attrelid = $name${table}$name$::regclass and attnum > 0 and not attisdropped"
    )
}

pub(crate) fn hash(text: &str) -> String {
    format!("hashtextextended({text}, 0)")
}
