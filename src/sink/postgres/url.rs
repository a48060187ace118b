//! A connection URL, with libpq's TLS parameters, which the driver does not know. No message quotes it.

use std::fs;
use std::path::Path;
use std::time::Duration;

use native_tls::{Certificate, Identity, TlsConnector};
use postgres_native_tls::MakeTlsConnector;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

const TLS_PARAMETERS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

pub struct Target {
    pub config: Config,
    pub tls: MakeTlsConnector,
    /// The server, for messages.
    pub shown: String,
}

/// `folder` is where relative paths start.
pub fn parse(url: &str, folder: &Path) -> Result<Target, String> {
    let after_password = url.find('@').unwrap_or(0);
    let query_at = url[after_password..].find('?').map_or(url.len(), |at| after_password + at);
    let (mut tls, mut others) = ([const { None }; 4], Vec::new());
    for parameter in url[query_at..].trim_start_matches('?').split('&').filter(|parameter| !parameter.is_empty()) {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        match TLS_PARAMETERS.iter().position(|known| *known == name) {
            Some(index) => tls[index] = Some(percent_decode(value)),
            None => others.push(parameter),
        }
    }
    let mut config: Config = format!("{}?{}", &url[..query_at], others.join("&")).parse().map_err(|_| {
        "the url has an unknown parameter, or cannot be read\n  fix: write it as \
         postgres://user:password@host:5432/database?sslmode=require, with the password percent-encoded"
    })?;
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(Duration::from_secs(5));
    }
    if config.get_application_name().is_none() {
        config.application_name("semel");
    }
    let tls = connector(&mut config, tls, folder)?;
    let shown = match config.get_hosts() {
        // With a second `@`, part of the password has been taken for the host.
        [Host::Tcp(host)] if url.matches('@').count() <= 1 => {
            format!("PostgreSQL at {host}:{}", config.get_ports().first().unwrap_or(&5432))
        }
        _ => "PostgreSQL".into(),
    };
    Ok(Target { config, tls: MakeTlsConnector::new(tls), shown })
}

fn connector(config: &mut Config, parameters: [Option<String>; 4], folder: &Path) -> Result<TlsConnector, String> {
    let [mode, root, cert, key] = parameters;
    let system_roots = root.as_deref() == Some("system");
    let (mode, checks_issuer, checks_name) = match mode.as_deref() {
        None if system_roots => (SslMode::Require, true, true),
        Some("disable") => (SslMode::Disable, false, false),
        None | Some("allow" | "prefer") => (SslMode::Prefer, root.is_some(), false),
        Some("require") => (SslMode::Require, root.is_some(), system_roots),
        // The system's authorities sign for anyone, so the issuer alone would prove nothing.
        Some("verify-ca") => (SslMode::Require, true, root.is_none() || system_roots),
        Some("verify-full") => (SslMode::Require, true, true),
        Some(_) => {
            return Err("unknown sslmode\n  fix: use disable, prefer, require, verify-ca or verify-full".into());
        }
    };
    config.ssl_mode(mode);
    let read = |parameter: &str, path: &str| {
        fs::read(folder.join(path))
            .map_err(|error| format!("cannot read {parameter} {path}: {error}\n  fix: correct the path in the url"))
    };
    let mut builder = TlsConnector::builder();
    builder.danger_accept_invalid_certs(!checks_issuer).danger_accept_invalid_hostnames(!checks_name);
    if let Some(path) = root.filter(|_| !system_roots) {
        let roots = Certificate::stack_from_pem(&read("sslrootcert", &path)?).ok().filter(|roots| !roots.is_empty());
        builder.disable_built_in_roots(true);
        for root in roots.ok_or_else(|| format!("{path} holds no certificate\n  fix: give sslrootcert a PEM file"))? {
            builder.add_root_certificate(root);
        }
    }
    match (cert, key) {
        (Some(cert), Some(key)) => {
            let fix = "give them as PEM, and the key as unencrypted PKCS #8 (openssl pkey writes that)";
            let identity = Identity::from_pkcs8(&read("sslcert", &cert)?, &read("sslkey", &key)?);
            builder.identity(identity.map_err(|error| format!("cannot use {cert} and {key}: {error}\n  fix: {fix}"))?);
        }
        (None, None) => {}
        _ => return Err("the url has only one of sslcert and sslkey\n  fix: give both".into()),
    }
    builder.build().map_err(|error| format!("cannot set up TLS: {error}"))
}

fn percent_decode(text: &str) -> String {
    let mut parts = text.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        match part.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => bytes.extend([byte].into_iter().chain(part.bytes().skip(2))),
            None => bytes.extend([b'%'].into_iter().chain(part.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
