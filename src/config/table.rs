//! A table with a fixed set of keys.

use super::Item;
use super::keys::Keys;
use super::wording::{nearest, one_of, quoted};

pub struct Table<'a> {
    pub item: Item<'a>,
    pub keys: &'static Keys,
    entries: Vec<(&'a str, Item<'a>)>,
    /// Keys that an unknown one was taken for. To call them missing too would report one slip twice.
    misspelt: Vec<&'static str>,
}

impl<'a> Item<'a> {
    /// Reads a table, and reports each key in it that is not among `keys`.
    pub fn table(&self, keys: &'static Keys) -> Option<Table<'a>> {
        let (entries, unknown): (Vec<_>, Vec<_>) =
            self.entries()?.into_iter().partition(|(name, _)| keys.names().any(|key| key == *name));
        let mut misspelt = Vec::new();
        for (name, item) in unknown {
            let absent = keys.names().filter(|key| entries.iter().all(|(given, _)| given != key));
            let near = nearest(name, absent);
            misspelt.extend(near);
            let fix = match near {
                Some(near) => format!("did you mean \"{near}\"?"),
                None => format!("remove it, or use {}", one_of(keys.names())),
            };
            item.error(format!("unknown key {} in {}", quoted(name), keys.title), fix);
        }
        Some(Table { item: self.clone(), keys, entries, misspelt })
    }

    /// Reads a step or a sink, whose `type` decides what other keys it has.
    pub fn typed_table<T: Copy>(
        &self,
        noun: &str,
        types: &[T],
        describe: fn(&T) -> (&'static str, &'static Keys),
    ) -> Option<(T, Table<'a>)> {
        let chosen = self.type_among(noun, &types.iter().map(|each| (describe(each).0, *each)).collect::<Vec<_>>())?;
        Some((chosen, self.table(describe(&chosen).1)?))
    }

    fn type_among<T: Copy>(&self, noun: &str, types: &[(&str, T)]) -> Option<T> {
        let entries = self.entries()?;
        if let Some((_, item)) = entries.iter().find(|(name, _)| *name == "type") {
            return item.keyword(noun, types);
        }
        match entries.iter().find(|(name, _)| nearest(name, ["type"]).is_some()) {
            Some((name, item)) => item.refuse(format!("unknown key {}", quoted(name)), "did you mean \"type\"?"),
            None => {
                let names = one_of(types.iter().map(|(name, _)| *name));
                self.refuse("\"type\" is missing", format!("add type = {names}"))
            }
        }
    }
}

impl<'a> Table<'a> {
    pub fn accepts(&self, key: &str) -> bool {
        self.keys.names().any(|known| known == key)
    }

    pub fn get(&self, key: &str) -> Option<Item<'a>> {
        assert!(self.accepts(key), "{key} is not declared for {}", self.keys.title);
        self.entries.iter().find(|(name, _)| *name == key).map(|(_, item)| item.clone())
    }

    /// Whether the key is there, even if misspelt.
    pub fn mentions(&self, key: &str) -> bool {
        self.get(key).is_some() || self.misspelt.contains(&key)
    }

    /// `example` is a value for the key, as TOML.
    pub fn require(&self, key: &str, example: &str) -> Option<Item<'a>> {
        if !self.mentions(key) {
            self.item.error(format!("\"{key}\" is missing"), format!("add it, such as {key} = {example}"));
        }
        self.get(key)
    }

    /// The value of a key as `read` gives it, or `default` if it is left out. `None` means that it is unknown.
    pub fn get_or<T>(&self, key: &str, default: T, read: impl FnOnce(&Item<'a>) -> Option<T>) -> Option<T> {
        match self.get(key) {
            Some(item) => read(&item),
            None => (!self.mentions(key)).then_some(default),
        }
    }

    /// As [`Self::get_or`], for a key with no default.
    pub fn optional<T>(&self, key: &str, read: impl FnOnce(&Item<'a>) -> Option<T>) -> Option<Option<T>> {
        self.get_or(key, None, |item| read(item).map(Some))
    }

    /// The same table with no keys given, from which to read the defaults.
    pub fn emptied(&self) -> Self {
        Self { item: self.item.clone(), keys: self.keys, entries: Vec::new(), misspelt: Vec::new() }
    }

    /// A table inside this one. One that is left out reads as empty, so that its defaults apply.
    pub fn section(&self, key: &str, keys: &'static Keys, mark: fn(Item<'a>) -> Item<'a>) -> Table<'a> {
        self.get(key).and_then(|item| mark(item).table(keys)).unwrap_or_else(|| {
            let misspelt = if self.mentions(key) { keys.names().collect() } else { Vec::new() };
            Table { keys, misspelt, ..self.emptied() }
        })
    }
}
