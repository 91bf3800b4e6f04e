//! A blocking connection at the level of protocol messages, because tokio-postgres has no replication mode.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use postgres_protocol::authentication::{md5_hash, sasl};
use postgres_protocol::message::frontend;
use qrep_common::{Error, Result};
use socket2::Socket;
use tokio_postgres::config::Host;

use super::connection::{Address, CONNECT_TIMEOUT, PINNED_SETTINGS};

const READ_BYTES: usize = 256 << 10;
const LOCAL_WINDOW_BYTES: usize = 32 << 10;

pub struct RawConnection {
    address: Arc<Address>,
    socket: Socket,
    scratch: Box<[u8]>,
    received: BytesMut,

    /// As the other end announced it at login.
    announced_pid: i32,
}

fn dial(address: &Address) -> std::io::Result<Socket> {
    let port = address.config.get_ports().first().copied().unwrap_or(5432);
    let mut result = Err(ErrorKind::NotFound.into());
    match address.config.get_hosts().first() {
        Some(Host::Unix(folder)) => {
            result = UnixStream::connect(folder.join(format!(".s.PGSQL.{port}"))).map(Into::into)
        }
        Some(Host::Tcp(host)) => {
            for candidate in (host.as_str(), port).to_socket_addrs()? {
                result = result.or_else(|_| {
                    let socket = Socket::from(TcpStream::connect_timeout(&candidate, CONNECT_TIMEOUT)?);
                    socket.set_tcp_nodelay(true)?;
                    socket.set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(CONNECT_TIMEOUT))?;
                    Ok(socket)
                });
            }
        }
        None => {}
    }
    result
}

impl RawConnection {
    pub fn open(address: &Arc<Address>, for_replication: bool) -> Result<Self> {
        let mut this = Self {
            socket: dial(address).map_err(|error| address.unreachable(error))?,
            address: address.clone(),
            scratch: vec![0; READ_BYTES].into(),
            received: BytesMut::new(),

            announced_pid: 0,
        };
        this.set_patience(CONNECT_TIMEOUT)?;
        let config = &address.config;
        let settings = [
            ("client_encoding", Some("UTF8")),
            ("user", config.get_user()),
            ("database", config.get_dbname()),
            ("options", config.get_options()),
            ("application_name", config.get_application_name()),
            ("replication", for_replication.then_some("database")),
        ];
        let settings = settings.into_iter().filter_map(|(name, value)| Some((name, value?)));
        this.send(|out| frontend::startup_message(settings, out))?;
        this.log_in()?;
        this.finish()?;
        this.query(PINNED_SETTINGS)?;
        Ok(this)
    }

    fn log_in(&mut self) -> Result<()> {
        let address = self.address.clone();
        let user = address.config.get_user().unwrap_or_default().as_bytes();
        let password = address.config.get_password().unwrap_or_default();
        let mut scram = sasl::ScramSha256::new(password, sasl::ChannelBinding::unsupported());
        let mut proof_is_due = false;
        loop {
            let (tag, mut body) = self.expect()?;
            match (tag, body.try_get_i32().unwrap_or(-1), body.first_chunk::<4>()) {
                (b'R', 0, _) if !proof_is_due => return Ok(()),
                (b'R', 3, _) => self.send(|out| frontend::password_message(password, out))?,
                (b'R', 5, Some(&salt)) => {
                    self.send(|out| frontend::password_message(md5_hash(user, password, salt).as_bytes(), out))?;
                }
                (b'R', 10, _) => {
                    proof_is_due = true;
                    self.send(|out| frontend::sasl_initial_response(sasl::SCRAM_SHA_256, scram.message(), out))?;
                }
                (b'R', 11, _) => {
                    scram.update(&body).map_err(|error| address.unreachable(error))?;
                    self.send(|out| frontend::sasl_response(scram.message(), out))?;
                }
                (b'R', 12, _) => {
                    scram.finish(&body).map_err(|error| address.unreachable(error))?;
                    proof_is_due = false;
                }
                _ => return Err(address.unreachable("it asks for a kind of login that is not supported")),
            }
        }
    }

    /// Whether something between us and the server announced a process of its own.
    pub fn is_pooled(&mut self) -> Result<bool> {
        Ok(self.query("select pg_backend_pid()")? != self.announced_pid.to_string())
    }

    /// Returns the first column of the last row.
    pub fn query(&mut self, sql: &str) -> Result<String> {
        self.send(|out| frontend::query(sql, out))?;
        self.finish()
    }

    /// Reads until the server is ready for a query, or has begun to stream.
    fn finish(&mut self) -> Result<String> {
        let mut value = String::new();
        loop {
            match self.expect()? {
                (b'Z' | b'W', _) => return Ok(value),
                (b'K', mut body) => self.announced_pid = body.try_get_i32().unwrap_or_default(),
                (b'D', body) => {
                    let cell = qrep_common::row::Row(body.get(2..).unwrap_or_default()).next();
                    value = String::from_utf8_lossy(cell.and_then(|cell| cell.value()).unwrap_or_default()).into();
                }
                _ => {}
            }
        }
    }

    fn expect(&mut self) -> Result<(u8, Bytes)> {
        loop {
            if let Some(message) = self.next()? {
                return Ok(message);
            }
            if self.fill()? == 0 {
                return Err(self.address.unreachable("no answer"));
            }
        }
    }

    /// Between two processes of one host, a sender pays for delivering each packet too, and the walsender sends one for
    /// each row. Once our window is full, its rows pile up in its own buffer instead, and arrive as a few large packets.
    pub fn narrow_window_if_local(&self) -> Result<()> {
        let host = |address: std::io::Result<socket2::SockAddr>| Some(address.ok()?.as_socket()?.ip());
        if host(self.socket.peer_addr()).is_some_and(|peer| Some(peer) == host(self.socket.local_addr())) {
            self.socket.set_recv_buffer_size(LOCAL_WINDOW_BYTES).map_err(|error| self.address.unreachable(error))?;
        }
        Ok(())
    }

    pub fn set_patience(&self, patience: Duration) -> Result<()> {
        self.socket.set_read_timeout(Some(patience)).map_err(|error| self.address.unreachable(error))
    }

    pub fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Result<()> {
        let mut out = BytesMut::new();
        write(&mut out).and_then(|()| self.socket.write_all(&out)).map_err(|error| self.address.unreachable(error))
    }

    /// Reads once, and returns how many bytes came: none if the patience ran out.
    pub fn fill(&mut self) -> Result<usize> {
        match self.socket.read(&mut self.scratch) {
            Ok(0) => Err(self.address.unreachable("connection closed")),
            Ok(count) => {
                self.received.extend_from_slice(&self.scratch[..count]);

                Ok(count)
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(0),
            Err(error) => Err(self.address.unreachable(error)),
        }
    }

    pub fn fill_without_waiting(&mut self) -> Result<usize> {
        self.socket.set_nonblocking(true).map_err(|error| self.address.unreachable(error))?;
        let count = self.fill()?;
        self.socket.set_nonblocking(false).map_err(|error| self.address.unreachable(error))?;
        Ok(count)
    }

    /// The tag and body of the next message, if all of it has been read.
    pub fn next(&mut self) -> Result<Option<(u8, Bytes)>> {
        let Some(&[tag, length @ ..]) = self.received.first_chunk::<5>() else { return Ok(None) };
        let length = (u32::from_be_bytes(length) as usize).max(4) + 1;
        if self.received.len() < length {
            return Ok(None);
        }
        let mut body = self.received.split_to(length).freeze();
        body.advance(5);
        if tag == b'E' { Err(self.rejection(&body)) } else { Ok(Some((tag, body))) }
    }

    fn rejection(&self, fields: &[u8]) -> Error {
        let field = |tag| fields.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(&[tag]));
        let text = |tag| String::from_utf8_lossy(field(tag).unwrap_or_default());
        self.address.rejection(&text(b'C'), &text(b'M'))
    }
}

/// Runs work on a raw connection without blocking the runtime.
pub async fn aside<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| qrep_common::Kind::Unreachable.because(error))?
}
