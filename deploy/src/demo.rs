//! `qrep demo`: pgbench's writes reach a second server, although both programs are killed on the way.

use std::io::{self, Write};
use std::path::Path;
use std::thread;
use std::time::Duration;

use crate::error::Attempt;
use crate::{Engine, Error, OneWay, Output, Pair, Role, Sandbox};

const TABLES: [&str; 4] = ["pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history"];
const PATIENCE: Duration = Duration::from_secs(120);
const BETWEEN_KILLS: Duration = Duration::from_secs(3);

/// `programs` is the folder that holds the four programs. Fails unless both sites end with the same rows.
pub fn run(programs: &Path) -> Result<(), Error> {
    heading("Starting two PostgreSQL servers and a RabbitMQ broker in temporary folders")?;
    let sandbox = Sandbox::start(|_| &[])?;
    let mut sites = OneWay::new(&sandbox, Pair::both(Engine::Postgres), programs)?;
    heading("The site file, qrep.toml")?;
    show(&sites.site_file)?;

    load(&mut sites)?;
    write_through_kills(&mut sites)?;
    show_command(sites.wait(PATIENCE)?)?;
    show_command(sites.qrep(&["status"])?)?;
    compare(&sites)?;
    heading("Both sites hold the same rows. Stopping the servers and removing their folders")
}

fn load(sites: &mut OneWay) -> Result<(), Error> {
    heading("Creating pgbench's tables at A; B is empty")?;
    sites.source.pgbench(&["--initialize", "--quiet"])?.wait_for_success(PATIENCE)?;

    let subscriptions = format!("CREATE QSUB USING REPLQMAP A_TO_B ({});", TABLES.join("), ("));
    heading("The script")?;
    show(&OneWay::script(&subscriptions))?;
    show_command(sites.asnclp(&[], &subscriptions)?)?;

    heading("Starting qcapture --server A and qapply --server B, which load the tables")?;
    sites.start_both()?;
    show_command(sites.wait(PATIENCE)?)
}

fn write_through_kills(sites: &mut OneWay) -> Result<(), Error> {
    let seconds = (BETWEEN_KILLS * 3).as_secs().to_string();
    heading(&format!("Running pgbench at A for {seconds} seconds"))?;
    let mut pgbench = sites.source.pgbench(&["--no-vacuum", "--client=4", "--time", &seconds])?;
    for role in [Role::Apply, Role::Capture] {
        thread::sleep(BETWEEN_KILLS);
        show(&format!("Killing {} with SIGKILL, and starting it again", role.program()))?;
        sites.kill(role)?;
        sites.start(role, &[])?;
    }
    pgbench.wait_for_success(PATIENCE)?;
    let committed = sites.source.connect()?.value("select count(*) from pgbench_history")?;
    show(&format!("pgbench committed {committed} transactions"))
}

fn compare(sites: &OneWay) -> Result<(), Error> {
    heading("Comparing every row of A and B")?;
    for table in TABLES {
        sites.source.require_equal(&sites.target, table)?;
        let rows = sites.target.connect()?.value(&format!("select count(*) from {table}"))?;
        show(&format!("{table:<18}{rows:>8} rows, equal"))?;
    }
    Ok(())
}

fn show_command(output: Output) -> Result<(), Error> {
    heading(&format!("$ {}", output.command))?;
    show(&output.require_success()?.text())
}

fn heading(text: &str) -> Result<(), Error> {
    print(&format!("\n{text}"))
}

fn show(text: &str) -> Result<(), Error> {
    text.lines().try_for_each(|line| print(format!("    {line}").trim_end()))
}

/// Unlike `println!`, this does not panic when the reader of a pipe has gone.
fn print(line: &str) -> Result<(), Error> {
    writeln!(io::stdout(), "{line}").attempting("write to standard output")
}
