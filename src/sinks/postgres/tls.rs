//! libpq's TLS parameters, which the driver does not know.

use native_tls::{Certificate, Identity, Protocol, TlsConnector};
use postgres_native_tls::MakeTlsConnector;
use tokio_postgres::config::SslMode;

use super::url::{Parameter, Parameters};

/// What a connection is sure to have, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protection {
    Plain,
    EncryptedIfOffered,
    Encrypted,
    IssuerChecked,
    NameChecked,
}

impl Protection {
    pub fn mode(self) -> SslMode {
        match self {
            Self::Plain => SslMode::Disable,
            Self::EncryptedIfOffered => SslMode::Prefer,
            _ => SslMode::Require,
        }
    }
}

/// Takes the parameters that are about TLS out of `parameters`.
pub fn connector(parameters: &mut Parameters) -> Result<(MakeTlsConnector, Protection), String> {
    let is_socket = parameters.get("host").is_none_or(|host| host.value.split(',').all(|host| host.starts_with('/')))
        && !parameters.contains_key("hostaddr");
    let [mode, required, root, cert, key, sni] =
        ["sslmode", "requiressl", "sslrootcert", "sslcert", "sslkey", "sslsni"].map(|name| parameters.remove(name));
    let system_roots = root.as_ref().is_some_and(|root| root.value == "system");
    let protection = match mode.as_ref().map(|mode| (&*mode.value, &mode.source)) {
        Some(("disable", _)) => Protection::Plain,
        Some(("allow" | "prefer", _)) if !system_roots => Protection::EncryptedIfOffered,
        Some(("require", _)) if root.is_none() => Protection::Encrypted,
        // The system's authorities sign for anyone, so the issuer alone would prove nothing.
        Some(("require" | "verify-ca", _)) if root.is_some() && !system_roots => Protection::IssuerChecked,
        Some(("allow" | "prefer" | "require" | "verify-ca" | "verify-full", _)) => Protection::NameChecked,
        Some((_, source)) => {
            return Err(format!("{source} is unknown\n  fix: use disable, prefer, require, verify-ca or verify-full"));
        }
        None if system_roots => Protection::NameChecked,
        None if required.is_some_and(|required| required.value.starts_with('1')) => Protection::Encrypted,
        None => Protection::EncryptedIfOffered,
    };
    // A server never offers TLS on its Unix socket, and libpq does not ask for it there.
    let protection = if is_socket { Protection::Plain } else { protection };
    let mut builder = TlsConnector::builder();
    builder
        .danger_accept_invalid_certs(protection < Protection::IssuerChecked && root.is_none())
        .danger_accept_invalid_hostnames(protection < Protection::NameChecked)
        .use_sni(sni.is_none_or(|sni| sni.value != "0"))
        .min_protocol_version(protocol(parameters.remove("ssl_min_protocol_version"))?.or(Some(Protocol::Tlsv12)))
        .max_protocol_version(protocol(parameters.remove("ssl_max_protocol_version"))?);
    // PostgreSQL 17 wants this with `sslnegotiation=direct`, and older servers ignore it.
    postgres_native_tls::set_postgresql_alpn(&mut builder);
    let is_used = |_: &Parameter| protection != Protection::Plain;
    if let Some(root) = root.filter(is_used).filter(|_| !system_roots) {
        let roots = Certificate::stack_from_pem(&read(&root)?).ok().filter(|roots| !roots.is_empty());
        let unfit = || format!("{} holds no certificate\n  fix: give {} a PEM file", root.value, root.source);
        builder.disable_built_in_roots(true);
        for root in roots.ok_or_else(unfit)? {
            builder.add_root_certificate(root);
        }
    }
    match (cert.filter(is_used), key.filter(is_used)) {
        (Some(cert), Some(key)) => {
            let fix = "give them as PEM, and the key as unencrypted PKCS #8 (openssl pkey writes that)";
            let unfit = |error| format!("cannot use {} and {}: {error}\n  fix: {fix}", cert.value, key.value);
            builder.identity(Identity::from_pkcs8(&read(&cert)?, &read(&key)?).map_err(unfit)?);
        }
        (Some(only), None) | (None, Some(only)) => {
            return Err(format!("{} is given alone\n  fix: give both sslcert and sslkey", only.source));
        }
        (None, None) => {}
    }
    let connector = builder.build().map_err(|error| format!("cannot set up TLS: {error}"))?;
    Ok((MakeTlsConnector::new(connector), protection))
}

fn read(Parameter { value, source, path }: &Parameter) -> Result<Vec<u8>, String> {
    std::fs::read(path).map_err(|error| format!("cannot read {value}: {error}\n  fix: correct the path of {source}"))
}

fn protocol(parameter: Option<Parameter>) -> Result<Option<Protocol>, String> {
    let Some(Parameter { value, source, .. }) = parameter else { return Ok(None) };
    Ok(Some(match &*value.to_ascii_lowercase() {
        "tlsv1" => Protocol::Tlsv10,
        "tlsv1.1" => Protocol::Tlsv11,
        "tlsv1.2" => Protocol::Tlsv12,
        "tlsv1.3" => Protocol::Tlsv13,
        _ => return Err(format!("{source} is unknown\n  fix: use TLSv1.2 or TLSv1.3")),
    }))
}
