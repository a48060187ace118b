//! What the stand-in HTTP servers share: a loopback listener, a certificate, and the reading of a request.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::thread::spawn;

use native_tls::{Identity, TlsAcceptor};

use crate::kit::succeed;

pub trait Stream: Read + Write {}

impl<S: Read + Write> Stream for S {}

/// A client's connection, with or without TLS. Dropping it hangs up.
pub type Connection = BufReader<Box<dyn Stream>>;

/// Serves each connection on a thread of its own, and gives the server's URL.
pub fn listen(tls: Option<TlsAcceptor>, serve: impl Fn(Connection) -> Option<()> + Send + Sync + 'static) -> String {
    let scheme = if tls.is_some() { "https" } else { "http" };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, serve) = (format!("{scheme}://{}", listener.local_addr().unwrap()), Arc::new(serve));
    spawn(move || {
        for stream in listener.incoming().flatten() {
            let (serve, tls) = (serve.clone(), tls.clone());
            spawn(move || match tls {
                Some(tls) => serve(BufReader::new(Box::new(tls.accept(stream).ok()?))),
                None => serve(BufReader::new(Box::new(stream))),
            });
        }
    });
    url
}

pub struct Request {
    pub line: String,
    /// By name in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    /// `None` once the client has gone.
    pub fn read(connection: &mut Connection) -> Option<Request> {
        let mut lines = connection.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let line = lines.next()?;
        let split = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
        let headers: BTreeMap<_, _> = lines.filter_map(split).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        connection.read_exact(&mut body).ok()?;
        Some(Request { line, headers, body })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }
}

/// Writes `NAME.key`, and `NAME.crt` for 127.0.0.1, signed by itself.
pub fn make_certificate(folder: &Path, name: &str) {
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN={name} \
         -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt"
    );
    succeed(Command::new("openssl").args(arguments.split(' ')).current_dir(folder));
}

/// TLS under the certificate and the key in these two files of `folder`.
pub fn tls(folder: &Path, certificate: &str, key: &str) -> TlsAcceptor {
    let [certificate, key] = [certificate, key].map(|name| std::fs::read(folder.join(name)).unwrap());
    TlsAcceptor::new(Identity::from_pkcs8(&certificate, &key).unwrap()).unwrap()
}
