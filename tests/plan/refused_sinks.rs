//! Mistakes in sinks outside Kafka.

use super::assert_refused;

#[test]
fn mistakes_in_outside_sinks() {
    let sink = |kind: &str, lines: &str| format!("[sinks.out]; type = '{kind}'; input = 'a'; {lines}");
    let postgres = |lines: &str| sink("postgres", &format!("url = 'postgres://db'; table = 't'; {lines}"));
    let http = |lines: &str| sink("http", &format!("url = 'http://h'; {lines}"));
    assert_refused(&[
        (sink("postgres", "table = 't'; url = 'jdbc:postgresql://db' #!"), "not a PostgreSQL URL", "postgres://"),
        (sink("postgres", "url = 'postgres://db'; table = 'a.b.c' #!"), "not the name of a table", "SCHEMA.TABLE"),
        (postgres("delete_when = 'gone' #!"), "needs a key", "primary_key"),
        (postgres("columns = {} #!"), "no columns", "leave the key out"),
        (postgres("columns = { order_id = 'k' }; primary_key = 'orderid' #!"), "not among", "order_id"),
        (postgres("primary_key = ['k', 'k'] #!"), "twice", "once"),
        (postgres("mode = 'two-phase' #!"), "unknown mode", "two_phase"),
        (sink("file", "path = 'out'; roll_size = '0B' #!"), "small", "128MiB"),
        (sink("file", "path = 'out'; roll_interval = 60 #!"), "no unit", "5s"),
        (sink("http", "url = 'mail.example/send' #!"), "not an http or https URL", "https://"),
        (sink("http", "url = 'http://h:99999/' #!"), "not an http or https URL", "https://"),
        (sink("http", "url = 'https://h{{ id }}/' #!"), "may not choose the host", "path"),
        (sink("http", "url = 'https://h/{{ id' #!"), "not closed", "}}"),
        (http("headers = { Idempotency-Key = 'x' } #!"), "sets this header itself", "idempotency_key"),
        (http("headers = { 'a b' = 'x' } #!"), "not the name of a header", "letters"),
        (http("headers = { a = \"x\\ny\" } #!"), "line break", "remove"),
        (http("idempotency_key = \"'id'\" #!"), "the same for every record", "field"),
        (http("concurrency = 0 #!"), "out of range", "1 to 256"),
    ]);
}
