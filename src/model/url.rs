//! URLs of HTTP servers, read by the parser that the HTTP client uses.

use core::net::IpAddr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, percent_encode};
use ureq::http::Uri;

/// All but the characters that RFC 3986 calls unreserved.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// An `http` or `https` URL with a host, and with a valid port if it has one.
pub fn parse(text: &str) -> Option<Uri> {
    let url: Uri = text.parse().ok()?;
    let has_port = url.authority()?.as_str().rsplit(['@', ']']).next()?.contains(':');
    let is_http = matches!(url.scheme_str()?, "http" | "https");
    (is_http && !url.host()?.is_empty() && has_port == url.port().is_some()).then_some(url)
}

/// Whether a host is this machine, whatever DNS says. An IPv6 address may have its brackets.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

/// Whether a request to this URL crosses a network with no TLS.
pub fn is_plaintext(url: &Uri) -> bool {
    url.scheme_str() == Some("http") && !url.host().is_some_and(is_loopback)
}

/// Percent-encodes any bytes so that they stay one segment of a path, or one value of a query.
pub fn escape(bytes: &[u8]) -> PercentEncode<'_> {
    percent_encode(bytes, ESCAPED)
}
