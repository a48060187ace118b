//! Single values: text, numbers, keywords, durations, sizes, zones and paths.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use jiff::tz::{TimeZone, TimeZoneDatabase};
use toml::de::DeValue;

use super::wording::{self, nearest, quoted, suggest};
use super::{Item, Mistake, variables};
use crate::model::decimal::Rounding;
use crate::model::interval::{MAX_DURATION, parse_duration};
use crate::model::number::Written;
use crate::model::time;

impl Item<'_> {
    /// A string, with its variables replaced.
    pub fn text(&self) -> Option<String> {
        if self.value.is_str() {
            return self.scalar("a string");
        }
        self.wrong_type("a string", "write one value, in quotes")
    }

    /// Any single value as text, so that `3` and `"${N}"` are read alike. `expected` names it in messages.
    pub fn scalar(&self, expected: &str) -> Option<String> {
        self.expand(expected).map(|(text, _)| text)
    }

    /// Reads a single value with a parser whose error, a pair of what and fix, may quote its input.
    /// The error is withheld if some of that input came from a variable or a file.
    pub fn parse<T>(&self, expected: &str, parser: impl FnOnce(&str) -> Result<T, Mistake>) -> Option<T> {
        let (text, from_outside) = self.expand(expected)?;
        match parser(&text) {
            Ok(value) => Some(value),
            Err(_) if from_outside => self.refuse(
                format!("{} does not give {expected}", self.shown()),
                "correct the variable or file; its value is not shown, since it may be a secret",
            ),
            Err((what, fix)) => self.refuse(what, fix),
        }
    }

    fn expand(&self, expected: &str) -> Option<(String, bool)> {
        match self.value {
            DeValue::String(written) => {
                let expansion = variables::expand(written, self.document);
                for failure in expansion.failures.iter().filter(|failure| !(failure.missing && self.may_be_unset())) {
                    self.error(&failure.what, &failure.fix);
                }
                expansion.failures.is_empty().then_some((expansion.text, expansion.from_outside))
            }
            DeValue::Array(_) | DeValue::Table(_) => self.wrong_type(expected, "write a single value"),
            _ => Some((self.written(), false)),
        }
    }

    /// One of a few words, in any letter case. `noun` says what they are.
    pub fn keyword<T: Copy>(&self, noun: &str, choices: &[(&str, T)]) -> Option<T> {
        let word = self.scalar("a word")?;
        match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word.trim())) {
            Some((_, choice)) => Some(*choice),
            None => {
                let fix = suggest(&self.written(), choices.iter().map(|(name, _)| *name));
                self.refuse(format!("unknown {noun} {}", self.shown()), fix)
            }
        }
    }

    pub fn boolean(&self) -> Option<bool> {
        let truth = self.scalar("true or false")?.trim().to_lowercase().parse().ok();
        truth.or_else(|| self.refuse(format!("{} is not true or false", self.shown()), "write true or false"))
    }

    pub fn integer(&self, range: RangeInclusive<u32>) -> Option<u32> {
        let fix = format!("use a whole number from {} to {}", range.start(), range.end());
        let Ok(number) = self.scalar("a whole number")?.trim().parse::<i128>() else {
            return self.refuse(format!("{} is not a whole number", self.shown()), fix);
        };
        let number = u32::try_from(number).ok().filter(|number| range.contains(number));
        number.or_else(|| self.refuse(format!("{} is out of range", self.shown()), fix))
    }

    /// Milliseconds, zero or more.
    pub fn duration(&self) -> Option<i64> {
        self.duration_within(0..=MAX_DURATION)
    }

    pub fn positive_duration(&self) -> Option<i64> {
        self.duration_within(1..=MAX_DURATION)
    }

    pub fn signed_duration(&self) -> Option<i64> {
        self.duration_within(-MAX_DURATION..=MAX_DURATION)
    }

    /// A duration, or the word `never`.
    pub fn duration_or_never(&self) -> Option<Option<i64>> {
        if self.scalar("a duration")?.trim().eq_ignore_ascii_case("never") {
            return Some(None);
        }
        self.duration().map(Some)
    }

    pub fn duration_within(&self, range: RangeInclusive<i64>) -> Option<i64> {
        let shown = self.shown();
        if is_bare_number(self.scalar("a duration")?.trim()) {
            return self.refuse(format!("{shown} has no unit"), "add ms, s, m, h or d, in quotes, such as \"5s\"");
        }
        let split = |error: String| {
            let (what, fix) = error.rsplit_once("; ").unwrap_or((&error, "write one like \"100ms\" or \"1h30m\""));
            (what.to_owned(), fix.to_owned())
        };
        let millis = self.parse("a duration", |text| parse_duration(text).map_err(split))?;
        if range.contains(&millis) {
            return Some(millis);
        }
        if millis.abs() > *range.end() {
            let fix = format!("use \"{}\" or less", wording::duration(*range.end()));
            return self.refuse(format!("{shown} is too long"), fix);
        }
        let fault = if millis < 0 { "negative" } else { "too short" };
        self.refuse(format!("{shown} is {fault}"), format!("use \"{}\" or more", wording::duration(*range.start())))
    }

    /// A number of bytes, no less than `least_kib` KiB.
    pub fn size(&self, least_kib: usize) -> Option<usize> {
        let text = self.scalar("a size")?.trim().to_lowercase();
        let fix = "write a number and a unit (KiB, MiB, GiB, TiB, kB, MB, GB, TB or B), such as \"256MiB\"";
        match parse_size(&text) {
            Some(bytes) if bytes >= least_kib << 10 => Some(bytes),
            Some(_) => self.refuse(format!("{} is too small", self.shown()), format!("use \"{least_kib}KiB\" or more")),
            None if is_bare_number(&text) => self.refuse(format!("{} has no unit", self.shown()), fix),
            None => self.refuse(format!("{} is not a size", self.shown()), fix),
        }
    }

    pub fn time_zone(&self) -> Option<TimeZone> {
        time::zone(self.text()?.trim()).or_else(|| {
            let names: Vec<String> = TimeZoneDatabase::bundled().available().map(|name| name.to_string()).collect();
            let fix = match nearest(&self.written(), names.iter().map(String::as_str)) {
                Some(near) => format!("did you mean {}?", quoted(near)),
                None => "use an IANA name, such as \"Europe/Paris\" or \"UTC\"".into(),
            };
            self.refuse(format!("unknown time zone {}", self.shown()), fix)
        })
    }

    pub fn path(&self) -> Option<PathBuf> {
        let text = self.text()?;
        match check_local_path(&text) {
            Ok(()) => Some(self.beside_file(&text)),
            // The text is not shown, in case it is a URL with a password in it.
            Err((what, fix)) => self.refuse(what, fix),
        }
    }

    /// What a file holds. The error is what is wrong, to follow "the file", and the fix.
    pub fn read_text(&self, path: &Path) -> Result<String, (String, &'static str)> {
        self.document.read_text(path)
    }

    /// Where a path that is relative to the pipeline file leads.
    pub fn beside_file(&self, path: &str) -> PathBuf {
        self.document.resolve(path)
    }
}

/// Refuses what the file system would take for the name of a folder, though something else was meant.
/// The error is what is wrong, and the fix.
fn check_local_path(text: &str) -> Result<(), (&'static str, &'static str)> {
    const URL: &str = "this is a URL, and semel can use only a path on this machine";
    let first = text.trim_start().split('/').next().unwrap_or_default();
    let is_scheme = |word: &&str| {
        word.starts_with(|c: char| c.is_ascii_alphabetic())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "+-.:".contains(c))
    };
    Err(match first.strip_suffix(':').filter(is_scheme) {
        Some(scheme) if scheme.eq_ignore_ascii_case("file") => (URL, "write the path alone, such as \"/data/out\""),
        Some(scheme) if scheme.len() > 1 => (URL, "give a local path, and mount the storage there or copy the files"),
        _ if text.trim().is_empty() => ("the path is empty", "give a path, or leave the key out"),
        _ if text.contains('\0') => ("a path cannot hold a NUL character", "remove it"),
        _ if first.starts_with('~') || first.starts_with('$') && !first.starts_with("${") => (
            "only a shell replaces ~ and $NAME",
            "write ${HOME} or ${NAME}; for a folder that really has this name, start the path with ./",
        ),
        _ if text.contains("{{") => (
            "a path is the same for every record, so it cannot hold {{ }}",
            "remove that part; a file sink's partition_by makes a folder for each value of an expression",
        ),
        _ => return Ok(()),
    })
}

fn is_bare_number(text: &str) -> bool {
    text.parse::<f64>().is_ok_and(f64::is_finite)
}

fn parse_size(text: &str) -> Option<usize> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let unit: i64 = match unit {
        "b" => 1,
        "kb" => 1000,
        "mb" => 1000_i64.pow(2),
        "gb" => 1000_i64.pow(3),
        "tb" => 1000_i64.pow(4),
        "kib" => 1 << 10,
        "mib" => 1 << 20,
        "gib" => 1 << 30,
        "tib" => 1 << 40,
        _ => return None,
    };
    let bytes = Written::parse(number.trim().replace('_', "").as_bytes())?.to_decimal()?.times(unit.into())?;
    bytes.round(0, Rounding::TowardZero)?.to_i64()?.try_into().ok()
}
