//! Latency: how long single commits take to show at the target, while other writes go on at a steady rate.

use std::time::{Duration, Instant};
use std::{fmt, thread};

use qrep_deploy::{Engine, Error, LoadPhase, Sandbox, Writer, poll};

use crate::Scale;
use crate::contender::{Entrant, PATIENCE};

const SAMPLES: u64 = 1000;
const BACKGROUND_INTERVAL: Duration = Duration::from_millis(1);

pub struct Latency {
    /// In ascending order, and never empty.
    delays: Vec<Duration>,
    background_per_second: f64,
}

pub fn measure(sandbox: &Sandbox, engine: Engine, entrant: Entrant, scale: Scale) -> Result<Latency, Error> {
    let mut contender = entrant.enter(sandbox, engine)?;
    for site in contender.sites() {
        site.connect()?
            .run("create table traffic (id int primary key, body text); create table pings (id int primary key)")?;
    }
    contender.subscribe(&["traffic", "pings"], LoadPhase::None)?;
    contender.start()?;
    contender.catch_up()?;

    let [source, target] = contender.sites();
    let (mut sender, mut receiver) = (source.connect()?, target.connect()?);
    let began = Instant::now();
    let background = Writer::start(source.connect()?, BACKGROUND_INTERVAL, |n| {
        format!("insert into traffic values ({n}, repeat(md5('{n}'), 3))")
    });
    let mut delays = Vec::new();
    for ping in 0..scale.of(SAMPLES) {
        // Uneven pauses, so that the pings do not fall into step with a timer in either contender.
        thread::sleep(Duration::from_micros(ping * 7919 % 15_000));
        let arrived = format!("exists (select 1 from pings where id = {ping})");
        sender.run(&format!("insert into pings values ({ping})"))?;
        let committed = Instant::now();
        poll("a row to reach the target", PATIENCE, || Ok(receiver.holds(&arrived)?.then_some(())))?;
        delays.push(committed.elapsed());
    }
    let background_per_second = f64::from(background.stop()?) / began.elapsed().as_secs_f64();
    delays.sort();
    Ok(Latency { delays, background_per_second })
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let count = self.delays.len();
        let [p50, p99] = [50, 99].map(|rank| self.delays[(count * rank).div_ceil(100) - 1].as_secs_f64() * 1000.0);
        let rate = self.background_per_second;
        write!(f, "p50 {p50:>6.1} ms   p99 {p99:>6.1} ms   {count} samples beside {rate:.0} other commits/s")
    }
}
