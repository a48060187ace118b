//! Whether a receiver can be reached. Any request might have an effect, so none is made.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use super::pool::base;
use super::spec::HttpSink;
use crate::sinks::Occasion;
use crate::web;

pub fn probe(config: &HttpSink, occasion: Occasion) -> Result<(), String> {
    let url = base(config);
    let proxy = web::proxy(&url)?;
    // A run starts all the same: the outbox keeps the records until the receiver is back.
    if occasion == Occasion::Start || proxy.is_some() {
        return Ok(());
    }
    let port = url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 });
    let host = format!("{}:{port}", url.host().unwrap_or_default());
    let outcome = host.to_socket_addrs().and_then(|addresses| {
        let mut outcome = Err(io::ErrorKind::NotFound.into());
        for address in addresses {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, Duration::from_secs(5)).map(drop));
        }
        outcome
    });
    outcome.map_err(|error| format!("cannot connect to {host}: {error}\n  fix: start the receiver, or correct `url`"))
}
