//! `[registry]`.

use super::{all, security};
use crate::config::{Item, Table, keys};
use crate::format::decode::Decoding;
use crate::format::encode::Encoding;
use crate::model::url;
use crate::plan::graph::Graph;
use crate::plan::settings::RegistrySettings;
use crate::plan::sink::SinkKind;

pub fn read(top: &Table<'_>) -> Option<RegistrySettings> {
    let table = top.get("registry")?.for_connection().table(&keys::REGISTRY)?;
    let urls = table.require("url", "\"http://localhost:8081\"").and_then(|item| urls(&item));
    let [username, password] = ["username", "password"].map(|key| table.optional(key, Item::text));
    if table.mentions("password") {
        table.require("username", "\"semel\"");
    }
    // Both may come from variables that default to nothing.
    let login = username?.filter(|name| !name.is_empty()).zip(Some(password?.unwrap_or_default()));
    let refuse_plaintext = security::plaintext_guard(&table);
    let urls = urls?;
    if login.is_some() && urls.iter().filter_map(|text| url::parse(text)).any(|url| url::is_plaintext(&url)) {
        refuse_plaintext(&table.get("url")?, "the registry's password", "use https");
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

/// Reports each source and sink that cannot do without a registry, if the file has none.
pub fn check_needs(top: &Table<'_>, graph: &Graph<'_>) {
    if top.mentions("registry") {
        return;
    }
    let sources = graph.sources.iter().filter(|draft| {
        let mut decodings = draft.source.iter().flat_map(|source| [&source.decoding, &source.key_decoding]);
        decodings.any(|decoding| matches!(decoding, Some(Decoding::Registry(_))))
    });
    let sinks = graph.sinks.iter().filter(|draft| {
        let Some(SinkKind::Kafka(sink)) = &draft.kind else { return false };
        [&sink.encoding, &sink.key_encoding]
            .iter()
            .any(|encoding| matches!(encoding.as_deref(), Some(Encoding::Registry(..))))
    });
    for item in sources.map(|draft| &draft.item).chain(sinks.map(|draft| &draft.item)) {
        item.error(
            "this needs a schema registry, and there is no [registry]",
            "add [registry] with its url; for bare values with no schema id, give schema or key_schema a file, and no subject",
        );
    }
}
