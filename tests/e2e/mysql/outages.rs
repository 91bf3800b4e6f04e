//! Programs and servers die in the middle of a backlog, and every transaction still arrives once.

use qrep_deploy::{Pair, Role, Server};

use super::{entry, flowing_ledger};
use crate::fixture::{Fixture, OrFail, wait_until};
use crate::ledger;

on_pairs!([mariadb, mysql]: the_source_crashes, the_target_crashes, each_program_is_killed);

const BACKLOG: u32 = 8000;

fn draining(pair: Pair) -> Fixture {
    let mut test = flowing_ledger(pair);
    test.as_long_backlog(BACKLOG.into(), "insert into ledger values (n, repeat('-', 1000))");
    wait_until(&test.target, "exists (select 1 from ledger)");
    test
}

fn crash(pair: Pair, pick: fn(&Fixture) -> &Server) {
    let mut test = draining(pair);
    pick(&test).crash().or_fail();
    test.expect_qrep(&["status"], 1, &[]);
    pick(&test).start().or_fail();

    test.at_source(&entry(BACKLOG + 1));
    ledger::expect_each_once(&mut test, BACKLOG + 1);
    test.expect_qrep(&["status"], 0, &[]);
}

/// The file that was open then ends without an event that names the next.
fn the_source_crashes(pair: Pair) {
    crash(pair, |test| test.source.server());
}

fn the_target_crashes(pair: Pair) {
    crash(pair, |test| test.target.server());
}

fn each_program_is_killed(pair: Pair) {
    let mut test = draining(pair);
    for (quarters, role) in (0..).zip([Role::Capture, Role::Apply, Role::Apply, Role::Capture]) {
        wait_until(&test.target, &format!("count(*) >= {} from ledger", quarters * BACKLOG / 4));
        test.kill_and_restart(role);
    }
    ledger::expect_each_once(&mut test, BACKLOG);
}
