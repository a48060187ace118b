//! What every HTTP client of semel has in common: the `http` sink's, the registry's and the one for OAuth tokens.

use std::net::IpAddr;
use std::time::Duration;

use ureq::config::ConfigBuilder;
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};
use ureq::typestate::AgentScope;
use ureq::{Agent, Proxy};

/// It follows no redirect, which would take records or secrets to a server that the pipeline file does not name.
pub fn client(proxy: Option<Proxy>, timeout: Duration) -> ConfigBuilder<AgentScope> {
    let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(RootCerts::PlatformVerifier);
    Agent::config_builder()
        .tls_config(tls.build())
        .proxy(proxy)
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_global(Some(timeout))
        .user_agent(concat!("semel/", env!("CARGO_PKG_VERSION")))
}

/// The proxy that the usual variables name for this URL. It could not reach this machine's loopback addresses.
pub fn proxy(url: &Uri) -> Option<Proxy> {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    Proxy::try_from_env().filter(|proxy| !is_loopback && !proxy.is_no_proxy(url))
}
