//! Whether a server's settings and the user's rights will do.

use std::collections::BTreeMap;

use qrep_common::Result;
use qrep_common::shape::TableName;

use super::connection::Connection;
use super::quoting;
use crate::session::Side;
use crate::sql_text::joined;

const OLDEST_MYSQL: [u32; 3] = [8, 0, 20];
const OLDEST_MARIADB: [u32; 3] = [10, 6, 0];
/// Twice the largest message, which the spill table must take.
const SMALLEST_PACKET: usize = 16 << 20;

/// A variable, the values that will do, and the value for the configuration file.
type Setting = (&'static str, &'static [&'static str], &'static str);

/// Without these, the log lacks changes or cannot be read.
const WHOLE_LOG: [Setting; 6] = [
    ("log_bin", &["ON"], "binlog"),
    ("binlog_format", &["ROW"], "ROW"),
    ("binlog_row_image", &["FULL"], "FULL"),
    ("binlog_row_metadata", &["FULL"], "FULL"),
    // With 2, the log and the catalog may spell a table differently.
    ("lower_case_table_names", &["0", "1"], "1"),
    // A load relies on commits becoming visible in the order of the log.
    ("binlog_order_commits", &["ON"], "ON"),
];
const GTIDS: [Setting; 2] = [("gtid_mode", &["ON"], "ON"), ("enforce_gtid_consistency", &["ON"], "ON")];
/// Without these, a power cut can leave the log and the tables with different transactions.
const SYNCED_LOG: Setting = ("sync_binlog", &["1"], "1");
const DURABLE_COMMITS: Setting = ("innodb_flush_log_at_trx_commit", &["1", "3"], "1");
/// A target that logs at all must be able to log rows.
const ROW_CAPABLE: Setting = ("binlog_format", &["ROW", "MIXED"], "ROW");

/// Where the binary log ends, and whether it leaves databases out.
pub struct LogEnd {
    pub file: String,
    pub offset: u64,
    is_filtered: bool,
}

impl Connection {
    /// The lines that the configuration needs. A variable that this server does not have is no fault.
    async fn lines_needed(&self, settings: &[Setting]) -> Result<Vec<String>> {
        let names = joined(settings.iter().map(|(name, ..)| quoting::literal(name)), ", ");
        let mut values = BTreeMap::new();
        for mut row in self.run(format!("show global variables where variable_name in ({names})")).await? {
            values.insert(row.text()?, row.text()?);
        }
        let is_wrong =
            |(name, good, _): &&Setting| values.get(*name).is_some_and(|value| !good.contains(&value.as_str()));
        Ok(settings.iter().filter(is_wrong).map(|(name, _, value)| format!("{name} = {value}")).collect())
    }

    fn refuse_settings(&self, lines: &[String]) -> Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        let remedy = "Put these lines under [mysqld] in its configuration, and restart it";
        Err(self.refuse(format_args!("its settings will not do. {remedy}:\n    {}", lines.join("\n    "))))
    }

    /// Fails unless the log holds every change, in a form that can be read.
    pub async fn check_log_settings(&self) -> Result<()> {
        self.refuse_settings(&self.lines_needed(&[&WHOLE_LOG[..], &GTIDS].concat()).await?)?;
        if self.log_end().await?.is_filtered {
            let remedy = "Remove binlog_do_db and binlog_ignore_db from its configuration, and restart it";
            return Err(self.refuse(format_args!("its binary log leaves databases out. {remedy}")));
        }
        Ok(())
    }

    pub async fn log_end(&self) -> Result<LogEnd> {
        let is_renamed = !self.facts.is_mariadb && self.facts.version >= [8, 2, 0];
        let mut found = self.one(if is_renamed { "show binary log status" } else { "show master status" }).await?;
        let (file, offset, filters) = (found.text()?, found.int()?, [found.text()?, found.text()?]);
        Ok(LogEnd { file, offset, is_filtered: filters.iter().any(|databases| !databases.is_empty()) })
    }

    pub async fn check_settings(&self, side: Side) -> Result<()> {
        let (product, oldest) =
            if self.facts.is_mariadb { ("MariaDB", OLDEST_MARIADB) } else { ("MySQL", OLDEST_MYSQL) };
        if self.facts.version < oldest {
            return Err(self
                .refuse(format_args!("it is older than {product} {}", oldest.map(|part| part.to_string()).join("."))));
        }
        let mut found = self.one("select @@read_only not in ('0', 'OFF'), @@log_bin").await?;
        if found.int::<u8>()? == 1 {
            return Err(self.refuse("it is read-only. Name the primary in the site file"));
        }
        let settings = match side {
            Side::Capture => [&WHOLE_LOG[..], &GTIDS, &[SYNCED_LOG, DURABLE_COMMITS]].concat(),
            Side::Apply if found.int::<u8>()? == 1 => vec![DURABLE_COMMITS, ROW_CAPABLE],
            Side::Apply => vec![DURABLE_COMMITS],
        };
        let mut lines = self.lines_needed(&settings).await?;
        if side == Side::Apply && self.facts.largest_packet < SMALLEST_PACKET {
            lines.push("max_allowed_packet = 64M".into());
        }
        self.refuse_settings(&lines)?;

        let control = TableName { schema: self.address.control_schema.clone(), name: String::new() };
        let own = ["CREATE", "DROP", "SELECT", "INSERT", "UPDATE", "DELETE", "CREATE TEMPORARY TABLES"];
        self.require(&own, Some(&control)).await?;
        if side == Side::Capture {
            let needed = match self.facts.is_mariadb {
                true => &["REPLICATION SLAVE", "BINLOG MONITOR"][..],
                false => &["REPLICATION SLAVE", "REPLICATION CLIENT", "XA_RECOVER_ADMIN"],
            };
            self.require(needed, None).await?;
            self.check_log_settings().await?;
        }
        Ok(())
    }
}
