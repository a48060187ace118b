//! Every key that a pipeline file may have. A test holds `docs/reference.md` to these lists.

pub struct Keys {
    /// What messages and the reference call the table.
    pub title: &'static str,
    shared: &'static [&'static str],
    own: &'static [&'static str],
}

impl Keys {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.shared.iter().chain(self.own).copied()
    }
}

/// Declares each table, and lists them all.
macro_rules! tables {
    ($($name:ident, $title:literal, $shared:expr, $own:expr;)*) => {
        $(pub static $name: Keys = Keys { title: $title, shared: &$shared, own: &$own };)*
        pub static ALL: &[&Keys] = &[$(&$name),*];
    };
}

const TYPED: [&str; 2] = ["type", "input"];

tables! {
    TOP, "the top level", [],
        ["name", "kafka", "durability", "runtime", "dead_letter", "topics", "sources", "steps", "sinks", "tests", "registry"];
    REGISTRY, "[registry]", [], ["url", "username", "password", "allow_plaintext"];
    KAFKA, "[kafka]", [], ["brokers", "tls", "sasl", "properties"];
    TLS, "[kafka.tls]", [], ["ca", "cert", "key", "key_password"];
    SASL, "[kafka.sasl]", [], [
        "mechanism", "username", "password", "token_url", "client_id", "client_secret", "scope", "extensions",
        "allow_plaintext",
    ];
    DURABILITY, "[durability]", [], ["min_insync_replicas", "replication_factor"];
    RUNTIME, "[runtime]", [], [
        "commit_interval", "workers", "state_dir", "state_memory", "shuffle_partitions", "instance",
        "session_timeout", "transaction_timeout", "listen", "expose_records",
    ];
    DEAD_LETTER, "[dead_letter]", [], ["topic", "on_bad_record"];
    TOPIC, "a topic", [], ["partitions", "replication_factor", "config"];
    TEST, "a test", [], ["name", "given", "expect", "dead_letters"];
    GIVEN, "a given record", [], ["source", "partition", "key", "value", "headers", "timestamp"];
    SOURCE, "a source", [], [
        "topic", "format", "key_format", "start", "event_time", "time_format", "time_zone", "out_of_orderness",
        "idle_after", "advance_when_idle", "max_ahead", "partitioned_by", "schema", "key_schema", "message",
        "key_message", "framing", "key_framing",
    ];

    FILTER, "a filter step", TYPED, ["where"];
    MAP, "a map step", TYPED, ["select", "value", "set", "drop"];
    EXPLODE, "an explode step", TYPED, ["array", "as"];
    LOOKUP, "a lookup step", TYPED, ["table", "table_key", "on", "as"];
    DEDUP, "a dedup step", TYPED, ["id", "retention", "version", "late"];
    WINDOW, "a window step", TYPED, [
        "size", "slide", "offset", "gap", "calendar", "time_zone", "group_by", "aggregate", "allowed_lateness",
        "emit", "late",
    ];
    AGGREGATE, "an aggregate step", TYPED, ["group_by", "aggregate", "retention"];
    TRAILING, "a trailing step", TYPED, ["size", "group_by", "aggregate", "late"];
    JOIN, "a join step", ["type"], ["left", "right", "left_on", "right_on", "before", "after", "kind", "late"];

    KAFKA_SINK, "a kafka sink", TYPED, [
        "topic", "format", "key", "headers", "timestamp", "acks", "key_format", "subject", "key_subject", "schema",
        "key_schema", "message", "key_message",
    ];
    POSTGRES_SINK, "a postgres sink", TYPED,
        ["url", "table", "columns", "primary_key", "delete_when", "unchanged_value", "mode"];
    FILE_SINK, "a file sink", TYPED, ["path", "partition_by", "roll_size", "roll_interval"];
    HTTP_SINK, "an http sink", TYPED, ["url", "headers", "idempotency_key", "concurrency", "timeout", "allow_plaintext"];
}
