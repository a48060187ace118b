//! The parts of a URL. A text is split as in RFC 3986, so a path with no host, as in a server's log, has parts too.

use super::call::Stop;
use super::text::slice;
use super::{Function, function};

pub const FUNCTIONS: &[Function] = &[
    function(&["url_host"], "url", |call| {
        let url = call.text(0)?;
        let authority = split(&url).authority.ok_or(Stop::Null)?;
        let address = authority.rsplit_once('@').map_or(authority, |(_, address)| address);
        // An IPv6 address is in brackets, and has colons of its own.
        let host = address.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(address, |(host, _)| host);
        if host.is_empty() { Err(Stop::Null) } else { Ok(host.to_lowercase().into()) }
    }),
    function(&["url_path"], "url", |call| Ok(slice(call.text(0)?, |url| split(url).path))),
    function(&["url_param"], "url, name", |call| {
        let (url, wanted) = (call.text(0)?, call.text(1)?);
        let mut parameters = form_urlencoded::parse(split(&url).query.as_bytes());
        Ok(parameters.find(|(name, _)| *name == wanted).ok_or(Stop::Null)?.1.into_owned().into())
    }),
];

struct Parts<'a> {
    authority: Option<&'a str>,
    path: &'a str,
    query: &'a str,
}

fn split(url: &str) -> Parts<'_> {
    let url = url.split_once('#').map_or(url, |(url, _)| url).trim_ascii();
    let (url, query) = url.split_once('?').unwrap_or((url, ""));
    let rest = url.split_once(':').filter(|(scheme, _)| !scheme.contains('/')).map_or(url, |(_, rest)| rest);
    let Some(rest) = rest.strip_prefix("//") else { return Parts { authority: None, path: rest, query } };
    // Browsers end the host at a backslash too, so `https://a.example\@b.example` leads to a.example.
    let (authority, path) = rest.split_at(rest.find(['/', '\\']).unwrap_or(rest.len()));
    Parts { authority: Some(authority), path, query }
}
