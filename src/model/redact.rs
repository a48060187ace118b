//! Takes out of a message what must not reach a log or a page.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// Hides the user and password in any URL or connection string. Libraries quote the address that they could not reach.
pub fn credentials(message: &str) -> Cow<'_, str> {
    static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(://)[^\s/]*(@)|(?i)(password=)(?:'(?:\\.|[^'\\])*'|[^\s&"]+)"#).expect("a valid pattern")
    });
    if message.contains(['@', '=']) { LOGIN.replace_all(message, "$1$3***$2") } else { message.into() }
}

/// Leaves only the type of each value that [`super::value::Value::describe`] quoted, and nothing of one that
/// PostgreSQL did, or of the body of an HTTP receiver's answer.
pub fn values(message: &str) -> Cow<'_, str> {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
        let ours = r#"\b(text) "(?:\\.|[^"\\])*"(?:\.\.\.)?|\b(number|date|time|interval) -?[0-9][\w:.+-]*"#;
        let rest_of_interval = r"(?: (?:years?|mons?|days?|-?[0-9][0-9:.]*))*";
        let theirs = r#"(?:\b(value)|:) "(?s:.*)"|(receiver answered [0-9]{3}[\w ]*): .*"#;
        Regex::new(&format!("{ours}{rest_of_interval}|{theirs}")).expect("a valid pattern")
    });
    QUOTED.replace_all(message, "$1$2$3$4")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::value::Value;

    #[test]
    fn a_url_loses_its_password() {
        let message = "cannot reach postgres://app:p@ss@db:5432/x or http://h/a@b, says a@b";
        assert_eq!(credentials(message), "cannot reach postgres://***@db:5432/x or http://h/a@b, says a@b");
        let message = "postgres://db/x?password=a%20b&port=1 or host=db sslpassword='a \\' b' port=1";
        assert_eq!(credentials(message), "postgres://db/x?password=***&port=1 or host=db sslpassword=*** port=1");
    }

    #[test]
    fn a_described_value_leaves_its_type() {
        let long = format!("\"{}\"", "4111".repeat(20));
        for (json, kind) in [(r#""a \" b""#, "text"), (&long, "text"), ("-4111.50", "number"), ("[1]", "array")] {
            let message = format!("offset 7: found {}; convert it", Value::from_json(json.as_bytes()).describe());
            assert_eq!(values(&message), format!("offset 7: found {kind}; convert it"));
        }
        assert_eq!(values("found interval 1 year 2 days -03:00:00.5 here"), "found interval here");
        let refusal = r#"invalid input syntax for type integer: "a"b" (SQLSTATE 22P02)"#;
        assert_eq!(values(refusal), "invalid input syntax for type integer (SQLSTATE 22P02)");
        let refusal = "the receiver answered 400 Bad Request: no such card: 4111\n  fix: mend it";
        assert_eq!(values(refusal), "the receiver answered 400 Bad Request\n  fix: mend it");
    }
}
