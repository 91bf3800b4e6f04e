//! Ports and passwords for servers that listen on loopback, where every local user can reach them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use crate::Error;
use crate::error::Attempt;

pub(crate) const HOST: &str = "127.0.0.1";

/// Linux gives clients ports from 32768 up. One of those could be taken while its server is down.
const PORTS: Range<u16> = 10_000..32_768;

pub(crate) fn free_port() -> Result<u16, Error> {
    // A port that we handed out looks free until its server has started.
    static HANDED_OUT: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let mut handed_out = HANDED_OUT.lock().unwrap_or_else(PoisonError::into_inner);
    PORTS
        .map(|_| fastrand::u16(PORTS))
        .find(|&port| TcpListener::bind((HOST, port)).is_ok() && handed_out.insert(port))
        .ok_or(io::ErrorKind::AddrNotAvailable)
        .attempting(format!("find a free port on {HOST}"))
}

pub(crate) fn is_listening(port: u16) -> bool {
    TcpStream::connect((HOST, port)).is_ok()
}

/// Needs no quoting in a URL, in SQL or in a configuration file. A MySQL replica takes at most 32 characters.
pub(crate) fn random_password() -> Result<String, Error> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom").and_then(|mut source| source.read_exact(&mut bytes)).attempting("read /dev/urandom")?;
    Ok(format!("p{:031x}", u128::from_le_bytes(bytes) >> 4))
}
