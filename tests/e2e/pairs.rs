//! Runs one test body on several pairs of engines.

/// `on_pairs!([mariadb, mysql_to_postgres]: one, other)` makes the tests `one::mariadb`, `one::mysql_to_postgres` and
/// so on from functions that take a `Pair`. Those with a MySQL server exist only under the feature `mysql-tests`.
macro_rules! on_pairs {
    ($pairs:tt: $($body:ident),+ $(,)?) => {
        $(on_pairs!(@module $body $pairs);)+
    };
    (@module $body:ident [$($pair:ident),+]) => {
        mod $body {
            // Keeps a body that is only for MySQL compiled and linted without the feature.
            const _: fn(qrep_deploy::Pair) = super::$body;
            $(on_pairs!(@pair $pair $pair $body);)+
        }
    };
    (@pair mariadb $($names:ident)+) => { on_pairs!(@test MariaDb MariaDb $($names)+); };
    (@pair mariadb_to_postgres $($names:ident)+) => { on_pairs!(@test MariaDb Postgres $($names)+); };
    (@pair postgres_to_mariadb $($names:ident)+) => { on_pairs!(@test Postgres MariaDb $($names)+); };
    (@pair mysql $($names:ident)+) => { on_pairs!(@optional MySql MySql $($names)+); };
    (@pair mysql_to_mariadb $($names:ident)+) => { on_pairs!(@optional MySql MariaDb $($names)+); };
    (@pair mariadb_to_mysql $($names:ident)+) => { on_pairs!(@optional MariaDb MySql $($names)+); };
    (@pair mysql_to_postgres $($names:ident)+) => { on_pairs!(@optional MySql Postgres $($names)+); };
    (@pair postgres_to_mysql $($names:ident)+) => { on_pairs!(@optional Postgres MySql $($names)+); };
    (@optional $($words:ident)+) => {
        #[cfg(feature = "mysql-tests")]
        on_pairs!(@test $($words)+);
    };
    (@test $source:ident $target:ident $name:ident $body:ident) => {
        #[test]
        fn $name() {
            use qrep_deploy::{Engine, Pair};
            super::$body(Pair { source: Engine::$source, target: Engine::$target });
        }
    };
}
