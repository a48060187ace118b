//! Where and how to connect: the parameters of a URL, and libpq's environment variables for those that it leaves out.
//!
//! No message quotes the URL. It is not one that the `url` crate takes, since it may list several hosts, or a user and
//! no host. The driver's parser fills in defaults, which would hide what the environment has to supply.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use postgres_native_tls::MakeTlsConnector;
use regex::Regex;
use tokio_postgres::Config;
use tokio_postgres::config::Host;

use super::tls::{self, Protection};

/// Each of libpq's variables that changes a connection, and its parameter.
const VARIABLES: [(&str, &str); 29] = [
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGPORT", "port"),
    ("PGDATABASE", "dbname"),
    ("PGUSER", "user"),
    ("PGPASSWORD", "password"),
    ("PGPASSFILE", "passfile"),
    ("PGOPTIONS", "options"),
    ("PGAPPNAME", "application_name"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGLOADBALANCEHOSTS", "load_balance_hosts"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGSSLMODE", "sslmode"),
    ("PGREQUIRESSL", "requiressl"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
    ("PGSSLCERTMODE", "sslcertmode"),
    ("PGSSLSNI", "sslsni"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
    ("PGSSLMAXPROTOCOLVERSION", "ssl_max_protocol_version"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLCRLDIR", "sslcrldir"),
    ("PGSERVICE", "service"),
    ("PGREQUIREPEER", "requirepeer"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGGSSENCMODE", "gssencmode"),
];

/// Parameters that semel cannot honour, with the values that ask for nothing. To ignore one would weaken a connection.
const UNSUPPORTED: [(&str, &[&str]); 7] = [
    ("sslcrl", &[]),
    ("sslcrldir", &[]),
    ("service", &[]),
    ("requirepeer", &[]),
    ("require_auth", &[]),
    ("gssencmode", &["disable", "prefer"]),
    ("sslcertmode", &["allow"]),
];

const FORM: &str =
    "write it as postgres://user:password@host:5432/database?sslmode=require, with the password percent-encoded";

pub struct Target {
    pub config: Config,
    pub tls: MakeTlsConnector,
    pub protection: Protection,
    /// The server, for messages.
    pub shown: String,
}

pub struct Parameter {
    pub value: String,
    /// The variable that gave it, or its name in the URL.
    pub source: String,
    /// The value as a path. The URL's paths start at the pipeline file, and the environment's at the working folder.
    pub path: PathBuf,
}

pub type Parameters = BTreeMap<String, Parameter>;

/// `folder` is where relative paths start.
pub fn parse(url: &str, folder: &Path) -> Result<Target, String> {
    resolve(url, folder, &|name| std::env::var(name).ok())
}

fn resolve(url: &str, folder: &Path, variable: &dyn Fn(&str) -> Option<String>) -> Result<Target, String> {
    let mut parameters = Parameters::new();
    for (name, parameter) in VARIABLES {
        let given = variable(name).map(|value| Parameter { path: value.clone().into(), value, source: name.into() });
        parameters.extend(given.map(|given| (parameter.to_owned(), given)));
    }
    for (name, value) in split(url).ok_or_else(|| format!("the url cannot be read\n  fix: {FORM}"))? {
        let source = format!("{name} in the url");
        parameters.insert(name, Parameter { path: folder.join(&value), value, source });
    }
    parameters.retain(|_, parameter| !parameter.value.is_empty());
    for (name, harmless) in UNSUPPORTED {
        if let Some(Parameter { source, .. }) = parameters.remove(name).filter(|it| !harmless.contains(&&*it.value)) {
            return Err(format!(
                "semel cannot honour {source}, and does not connect without it\n  \
                 fix: remove it, or end the url's parameters with `{name}=` to do without it"
            ));
        }
    }
    let passfile = parameters.remove("passfile").map(|parameter| parameter.path);
    let (tls, protection) = tls::connector(&mut parameters)?;
    let mut config = configure(&parameters)?;
    config.ssl_mode(protection.mode());
    for (name, setting) in [("PGTZ", "TimeZone"), ("PGDATESTYLE", "DateStyle")] {
        if let Some(value) = variable(name).filter(|value| !value.is_empty() && value != "default") {
            let others = config.get_options().unwrap_or_default().to_owned();
            config.options(format!("-c {setting}={} {others}", value.replace(' ', "\\ ")));
        }
    }
    let port = *config.get_ports().first().unwrap_or(&5432);
    let passfile = passfile.or_else(|| Some(Path::new(&variable("HOME")?).join(".pgpass")));
    if let Some(file) = passfile.filter(|_| config.get_password().is_none()) {
        let host = if let [Host::Tcp(host), ..] = config.get_hosts() { host } else { "localhost" };
        let user = config.get_user().map(str::to_owned).or_else(|| variable("USER")).unwrap_or_default();
        if let Some(password) = look_up(&file, [host, &port.to_string(), config.get_dbname().unwrap_or(&user), &user]) {
            config.password(password);
        }
    }
    let shown = match config.get_hosts() {
        // With a second `@`, part of the password has been taken for the host.
        [Host::Tcp(host)] if url.matches('@').count() <= 1 => format!("PostgreSQL at {host}:{port}"),
        _ => "PostgreSQL".into(),
    };
    Ok(Target { config, tls, protection, shown })
}

/// The parameters that a URL gives, in order.
fn split(url: &str) -> Option<Vec<(String, String)>> {
    static URL: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?s)^postgres(?:ql)?://(?:([^:@]*)(?::([^@]*))?@)?([^/?]*)(?:/([^?]*))?(?:\?(.*))?$";
        Regex::new(pattern).expect("a valid pattern")
    });
    // An `@` in a parameter does not end a login, or the rest of a password would be taken for the host.
    let names = VARIABLES.iter().map(|(_, name)| *name).chain(["sslpassword"]);
    let starts = names.flat_map(|name| ['?', '&'].map(|mark| url.find(&format!("{mark}{name}="))));
    let (head, parameters) = url.split_at(starts.flatten().min().unwrap_or(url.len()));
    let url = head.to_owned() + &parameters.replace('@', "%40");
    let parts = URL.captures(&url)?;
    let [user, password, servers, database, query] =
        [1, 2, 3, 4, 5].map(|at| parts.get(at).map_or("", |it| it.as_str()));
    let servers = servers
        .split(',')
        .map(|server| server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, "")));
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.map(|(host, port)| (host.trim_matches(['[', ']']), port)).unzip();
    let (hosts, ports) = (hosts.join(","), if ports.concat().is_empty() { String::new() } else { ports.join(",") });
    let fixed = [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    let fixed = fixed.into_iter().filter(|(_, value)| !value.is_empty()).map(Some);
    let named = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('='));
    let decode = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    fixed.chain(named).map(|pair| decode(pair?.0).zip(decode(pair?.1))).collect()
}

/// Has the driver read the parameters, and gives what they leave out its default.
fn configure(parameters: &Parameters) -> Result<Config, String> {
    let mut text = "application_name=semel connect_timeout=5".to_owned();
    for (name, Parameter { value, source, .. }) in parameters {
        let pair = format!(" {name}='{}'", value.replace('\\', "\\\\").replace('\'', "\\'"));
        match pair.parse::<Config>() {
            Ok(_) => text += &pair,
            Err(_) if VARIABLES.iter().any(|(variable, _)| variable == source) => {
                return Err(format!("semel cannot use the value of {source}\n  fix: correct it, or unset it"));
            }
            Err(_) => return Err(format!("the url has an unknown parameter, or cannot be read\n  fix: {FORM}")),
        }
    }
    if !parameters.contains_key("host") {
        // TLS needs a host's name, and libpq's builds differ in where they look for the server's socket.
        let address = parameters.get("hostaddr").map(|address| &*address.value);
        let folder = if Path::new("/var/run/postgresql").exists() { "/var/run/postgresql" } else { "/tmp" };
        text += &format!(" host={}", address.unwrap_or(folder));
    }
    text.parse().map_err(|_| format!("the url cannot be read\n  fix: {FORM}"))
}

/// The password on the first line of a password file that matches the host, port, database and user. Like libpq, this
/// ignores a file that others can read.
fn look_up(file: &Path, wanted: [&str; 4]) -> Option<String> {
    static FIELD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"((?:\\.|[^:\\])*):").expect("a valid pattern"));
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\(.)").expect("a valid pattern"));
    if file.metadata().ok()?.permissions().mode() & 0o077 != 0 {
        tracing::warn!(
            "the password file {} is ignored, since others can read it; run chmod 600 on it",
            file.display()
        );
        return None;
    }
    std::fs::read_to_string(file).ok()?.lines().find_map(|line| {
        let fields: Vec<_> = FIELD.captures_iter(&format!("{line}:")).map(|field| field[1].to_owned()).collect();
        let password = fields.get(4)?;
        let is_match =
            fields.iter().zip(wanted).all(|(field, it)| field == "*" || ESCAPE.replace_all(field, "$1") == it);
        is_match.then(|| ESCAPE.replace_all(password, "$1").into_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(url: &str, variables: &[(&str, &str)]) -> Result<Target, String> {
        let variable = |name: &str| variables.iter().find(|(found, _)| *found == name).map(|it| it.1.to_owned());
        resolve(url, Path::new(""), &variable)
    }

    fn summary(url: &str, variables: &[(&str, &str)]) -> String {
        let Target { config, protection, .. } = target(url, variables).unwrap();
        let password = String::from_utf8_lossy(config.get_password().unwrap_or_default());
        let (user, database) = (config.get_user().unwrap_or_default(), config.get_dbname().unwrap_or_default());
        format!("{user} {password} {:?} {:?} {database} {protection:?}", config.get_hosts(), config.get_ports())
    }

    #[test]
    fn the_environment_supplies_what_the_url_leaves_out() {
        let all = [
            ("PGHOST", "h"),
            ("PGPORT", "7"),
            ("PGUSER", "u"),
            ("PGPASSWORD", "it's \\"),
            ("PGDATABASE", "d"),
            ("PGSSLMODE", "verify-full"),
        ];
        for (url, wanted) in [
            ("postgres://", r#"u it's \ [Tcp("h")] [7] d NameChecked"#),
            ("postgres://me@db", r#"me it's \ [Tcp("db")] [7] d NameChecked"#),
            (
                "postgresql://a:b+%40/?@[::1]:1,x/y?sslmode=disable",
                r#"a b+@/? [Tcp("::1"), Tcp("x")] [1, 5432] y Plain"#,
            ),
            ("postgres://[::1]/?password=&sslmode=require", r#"u  [Tcp("::1")] [7] d Encrypted"#),
            ("postgres://db/y?user=me@home&password=p@ss", r#"me@home p@ss [Tcp("db")] [7] y NameChecked"#),
            ("postgres://a@/y?host=%2Frun", r#"a it's \ [Unix("/run")] [7] y Plain"#),
        ] {
            assert_eq!(summary(url, &all), wanted, "{url}");
        }
        assert!(summary("postgres://h", &[("PGREQUIRESSL", "1")]).ends_with("Encrypted"));
    }

    #[test]
    fn what_cannot_be_honoured_is_an_error_that_names_its_variable() {
        for variable in [
            ("PGSSLCRL", "list.pem"),
            ("PGSERVICE", "live"),
            ("PGGSSENCMODE", "require"),
            ("PGREQUIREAUTH", "scram-sha-256"),
            ("PGSSLCERTMODE", "require"),
            ("PGSSLMODE", "verify"),
            ("PGSSLROOTCERT", "/missing.pem"),
            ("PGSSLMINPROTOCOLVERSION", "TLSv9"),
            ("PGPORT", "high"),
        ] {
            let error = target("postgres://u:secret@h/d", &[variable]).err().unwrap();
            assert!(error.contains(variable.0) && !error.contains("secret"), "{error}");
        }
        assert!(target("postgres://h?service=", &[("PGSERVICE", "live"), ("PGGSSENCMODE", "disable")]).is_ok());
    }

    #[test]
    fn no_part_of_a_key_password_is_taken_for_the_host() {
        let error = target("postgres://db/y?sslpassword=p@hunter2", &[]).err().unwrap();
        assert!(error.contains("unknown parameter") && !error.contains("hunter2"), "{error}");
    }

    #[test]
    fn a_password_file_gives_its_first_match() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "# note\nh:5432:other:u:no\nh:*:d:u:a\\:b\n*:*:*:*:last\n").unwrap();
        let variables = [("PGPASSFILE", file.path().to_str().unwrap())];
        for (url, start) in [("u@h/d", "u a:b "), ("v@h/d", "v last "), ("u:own@h/d", "u own ")] {
            assert!(summary(&format!("postgres://{url}"), &variables).starts_with(start), "{url}");
        }
    }
}
