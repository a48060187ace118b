//! `${VAR}`, `${VAR:-default}` and `${file:PATH}` inside strings.

use super::Document;
use super::wording::quoted;

const MAX_NESTING: usize = 8;

#[derive(Default)]
pub struct Expansion {
    pub text: String,
    /// Whether some of `text` came from a variable or a file, and so may be a secret.
    pub from_outside: bool,
    pub failures: Vec<Failure>,
}

pub struct Failure {
    /// The reference is well written, but what it names is not there.
    pub missing: bool,
    pub what: String,
    pub fix: String,
}

/// What a variable or a file holds is taken as it is, and not searched for more references.
pub fn expand(written: &str, document: &Document<'_>) -> Expansion {
    let mut expansion = Expansion::default();
    expansion.text = expansion.replace(written, document, 0);
    expansion
}

impl Expansion {
    fn replace(&mut self, mut rest: &str, document: &Document<'_>, depth: usize) -> String {
        let mut text = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                text.extend([before, "${"]);
                rest = after;
                continue;
            }
            let Some(end) = closing_brace(after) else {
                self.malformed("a \"${\" has no closing \"}\"");
                return text;
            };
            text.push_str(before);
            text.push_str(&self.look_up(&after[..end], document, depth).unwrap_or_default());
            rest = &after[end + 1..];
        }
        text + rest
    }

    fn look_up(&mut self, reference: &str, document: &Document<'_>, depth: usize) -> Option<String> {
        if depth == MAX_NESTING {
            self.malformed("variables are nested too deeply");
            return None;
        }
        if let Some(path) = reference.strip_prefix("file:") {
            return self.file(path, document, depth);
        }
        let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, rest)| (name, Some(rest)));
        let starts_well = name.starts_with(|first: char| !first.is_ascii_digit());
        if !starts_well || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            // The text is not shown: it may be the middle of a password.
            self.malformed("what follows \"${\" is not the name of a variable");
            return None;
        }
        match (document.env.var(name), default) {
            (Some(value), _) if !value.is_empty() || default.is_none() => {
                self.from_outside = true;
                Some(value)
            }
            (_, Some(default)) => Some(self.replace(default, document, depth + 1)),
            (_, None) => {
                let fix = format!("set it, or give it a default: ${{{name}:-value}}");
                self.failures.push(Failure { missing: true, what: format!("the variable {name} is not set"), fix });
                None
            }
        }
    }

    fn file(&mut self, written: &str, document: &Document<'_>, depth: usize) -> Option<String> {
        let failures = self.failures.len();
        let path = self.replace(written, document, depth + 1);
        if self.failures.len() > failures {
            return None;
        }
        let (what, fix) = match document.read_text(&document.resolve(&path)) {
            Ok(text) => {
                self.from_outside = true;
                return Some(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text).to_owned());
            }
            Err(unreadable) => unreadable,
        };
        let what = format!("the file {} {what}", quoted(written));
        self.failures.push(Failure { missing: true, what, fix: fix.into() });
        None
    }

    fn malformed(&mut self, what: &str) {
        let fix = "write ${NAME}, ${NAME:-default} or ${file:PATH}; for a literal ${ write $${".into();
        self.failures.push(Failure { missing: false, what: what.into(), fix });
    }
}

/// Where the reference that `text` is inside of ends.
fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 0_usize;
    for (at, brace) in text.match_indices(['{', '}']) {
        match (brace, open) {
            ("{", _) => open += 1,
            (_, 0) => return Some(at),
            _ => open -= 1,
        }
    }
    None
}
