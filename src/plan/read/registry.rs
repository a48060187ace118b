//! `[registry]`.

use crate::config::keys::{Declared, Keys, default, keys, optional, required};
use crate::config::{Item, Table, all};
use crate::model::url;
use crate::plan::settings::RegistrySettings;

pub const REGISTRY: Keys = Keys { title: "[registry]", parts: &[RegistryKeys::ROWS] };

keys! {
    struct RegistryKeys {
        /// `http://` or `https://`, with a path if the registry has one. Several, as a list or with commas, are tried in
        /// order.
        url: Vec<String> = required("\"http://localhost:8081\"", urls),
        /// For HTTP basic authentication.
        username: Option<String> = optional("none", |item| item.text()),
        password: Option<String> = optional("none", |item| item.text()),
        /// Lets the password go beyond loopback [with no TLS](security.md#connections-with-no-tls).
        allow_plaintext: bool = default("false", |item| item.boolean()),
    }
}

pub fn read(top: &Table<'_>) -> Option<RegistrySettings> {
    let table = top.get("registry")?.for_connection().table(&REGISTRY)?;
    let keys = RegistryKeys::read(&table);
    if table.mentions("password") {
        table.require("username", "\"semel\"");
    }
    // Both may come from variables that default to nothing.
    let (login, urls) =
        (keys.username?.filter(|name| !name.is_empty()).zip(Some(keys.password?.unwrap_or_default())), keys.url?);
    if login.is_some() && urls.iter().filter_map(|text| url::parse(text)).any(|url| url::is_plaintext(&url)) {
        table.get("url")?.refuse_plaintext(keys.allow_plaintext, "the registry's password", "use https");
    }
    Some(RegistrySettings { urls, login })
}

fn urls(list: &Item<'_>) -> Option<Vec<String>> {
    let entries = list.at_least_one("URL")?.into_iter().map(|item| {
        let text = item.text()?;
        // The text is not shown, in case it has a password in it.
        if text.contains('@') {
            return item.refuse("this URL has a user name in it", "give it as username and password under [registry]");
        }
        let urls: Vec<_> = text.split(',').map(|url| url.trim().trim_end_matches('/').to_owned()).collect();
        if urls.iter().all(|text| url::parse(text).is_some() && !text.contains(['?', '#'])) {
            return Some(urls);
        }
        item.refuse("this is not the URL of a registry", "write one such as \"https://registry:8081\"")
    });
    Some(all(entries)?.concat())
}
