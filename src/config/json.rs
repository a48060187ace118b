//! A TOML value as JSON, for the records of a test.

use toml::de::DeValue;

use super::Item;
use crate::model::json;

impl Item<'_> {
    /// The bytes of a record's key or value: a string as it is, and a table as JSON.
    pub fn record_bytes(&self) -> Option<Vec<u8>> {
        match self.value {
            DeValue::String(_) => self.text().map(String::into_bytes),
            DeValue::Array(_) => {
                self.wrong_type("a table or a string", "write an array as JSON text, such as '[1, 2]'")
            }
            _ => {
                let mut bytes = Vec::new();
                self.write_json(&mut bytes).map(|()| bytes)
            }
        }
    }

    /// Numbers keep their digits, and a TOML time becomes a string.
    fn write_json(&self, out: &mut Vec<u8>) -> Option<()> {
        let (brackets, parts): (_, Vec<_>) = match self.value {
            DeValue::Table(_) => (b"{}", self.children().into_iter().map(|(name, item)| (Some(name), item)).collect()),
            DeValue::Array(_) => (b"[]", self.one_or_many().into_iter().map(|item| (None, item)).collect()),
            DeValue::String(_) | DeValue::Datetime(_) => {
                return self.scalar("a string").map(|text| json::write_string(&text, out));
            }
            DeValue::Float(_) if self.written().ends_with(char::is_alphabetic) => {
                return self.refuse(format!("JSON has no number {}", self.written()), "write it as a string");
            }
            _ => {
                out.extend(self.written().bytes().skip_while(|&byte| byte == b'+').filter(|&byte| byte != b'_'));
                return Some(());
            }
        };
        let mut whole = true;
        out.push(brackets[0]);
        for (index, (name, item)) in parts.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            if let Some(name) = name {
                json::write_string(name, out);
                out.push(b':');
            }
            whole &= item.write_json(out).is_some();
        }
        out.push(brackets[1]);
        whole.then_some(())
    }
}
