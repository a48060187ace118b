//! A sink that is unfit is refused at the start, with its fix.

use std::fs;

use super::{create_table, numbered, pipeline, postgres_sink};
use crate::kit::{Kafka, Postgres, free_port, scratch_dir, unique, wait_until};
use crate::web::make_certificate;

#[test]
fn each_unfit_sink_is_named_with_its_fix() {
    let (kafka, postgres) = (Kafka::shared(), Postgres::start(0));
    postgres.sql(
        "create table t (id int, amount int not null); create unlogged table quick (id int); \
         create role reader login; create role writer login; grant insert on t to writer; \
         revoke create on schema public from public",
    );
    let user = |name: &str| postgres.url().replace("postgres@", &format!("{name}:hunter2@"));
    let sink = |url: &str, keys: &str| format!("type = 'postgres'\nurl = '{url}'\n{keys}");
    let outbox = |url: &str, keys: &str| sink(url, &format!("mode = 'outbox'\n{keys}"));
    let (url, nobody) = (user("postgres"), free_port());
    let cases = [
        (sink(&url, "table = 't'"), "max_prepared_transactions is 0", "mode = \"outbox\""),
        (outbox(&url, "table = 'gone'"), "there is no table gone", "create it"),
        (outbox(&url, "table = 'quick'"), "unlogged", "SET LOGGED"),
        (outbox(&url, "table = 't'\ncolumns = { amuont = 'a' }"), "no column \"amuont\"", "did you mean \"amount\""),
        (
            outbox(&url, "table = 't'\ncolumns = { id = 'a' }"),
            "\"amount\" of public.t is NOT NULL",
            "add it to `columns`",
        ),
        (outbox(&url, "table = 't'\nprimary_key = 'id'"), "no unique or exclusion constraint", "CREATE UNIQUE INDEX"),
        (outbox(&user("reader"), "table = 't'"), "permission denied", "GRANT INSERT ON public.t TO reader"),
        (
            outbox(&user("writer"), "table = 't'"),
            "cannot create public.semel_ledger",
            "CREATE TABLE public.semel_ledger",
        ),
        (outbox(&format!("{url}?sslmode=require"), "table = 't'"), "TLS", "check the url"),
        (outbox(&format!("{url}?colour=red"), "table = 't'"), "unknown parameter", "postgres://"),
        (
            outbox(&format!("postgres://u:hunter2@127.0.0.1:{nobody}/d"), "table = 't'"),
            "cannot connect",
            "check the url",
        ),
        ("type = 'file'\npath = 'pipeline.toml/out'".into(), "cannot write to", "change `path`"),
        (format!("type = 'http'\nurl = 'http://127.0.0.1:{nobody}/hunter2'"), "cannot connect", "start the receiver"),
    ];
    let sinks = cases.iter().enumerate().map(|(at, case)| format!("[sinks.s{at}]\ninput = 'in'\n{}\n", case.0));
    let topic = kafka.topic("unfit", 1);
    let unfit = pipeline(kafka, &topic, &sinks.collect::<String>());
    let checked = unfit.semel(&["check"], &["--connect"], &[]).expect_exit(3).stderr();
    let started = unfit.run(&[]).expect_exit(3).stderr();
    // A run does not need its HTTP receivers to be up.
    for (said, count) in [(checked, cases.len()), (started, cases.len() - 1)] {
        assert!(!said.contains("hunter2") && said.matches("  fix: ").count() == count, "{said}");
        for (at, (_, what, fix)) in cases[..count].iter().enumerate() {
            let lines: Vec<_> = said.lines().skip_while(|line| !line.contains(&format!("sink s{at}: "))).collect();
            assert!(lines.len() >= 2 && lines[0].contains(what) && lines[1].contains(fix), "s{at}: {said}");
        }
    }

    // The outbox needs no setting, and a check leaves nothing behind.
    let table = create_table(&postgres, "n int");
    let rest = postgres_sink(&postgres, &table, "outbox") + "[sinks.files]\ntype = 'file'\ninput = 'in'\npath = 'a/b'";
    let fit = pipeline(kafka, &topic, &rest);
    fit.semel(&["check"], &["--connect"], &[]).expect_exit(0);
    assert!(postgres.value("select to_regclass('semel_ledger')") == "NULL" && !fit.dir().join("a").exists());
    kafka.produce(&topic, numbered(0..3, 1));
    fit.run(&["--until-end"]).expect_exit(0);
    assert_eq!(postgres.value(&format!("select count(*) from {table}")), "3");
}

#[test]
fn tls_is_verified_as_the_url_asks() {
    let (kafka, postgres, dir) = (Kafka::shared(), Postgres::start(2), scratch_dir());
    ["server", "stranger"].iter().for_each(|name| make_certificate(dir.path(), name));
    // The server writes its own files, so that this works in a container too.
    let data = postgres.value("show data_directory");
    for name in ["server.key", "server.crt"] {
        let text = fs::read_to_string(dir.path().join(name)).unwrap();
        let program = format!("umask 077 && cat > {data}/{name}");
        postgres.sql(&format!("copy (select regexp_split_to_table('{}', '\n')) to program '{program}'", text.trim()));
    }
    postgres.sql("alter system set ssl = on");
    postgres.sql("select pg_reload_conf()");
    wait_until("TLS to be on", crate::kit::PATIENCE, || postgres.value("show ssl") == "on");

    let (topic, table) = (kafka.topic("tls", 1), unique("t"));
    postgres.sql(&format!(
        "create function is_tls() returns bool language sql as 'select ssl from pg_stat_ssl where pid = pg_backend_pid()'; \
         create table {table} (n int, tls bool default is_tls())"
    ));
    let with = |host: &str, query: &str| {
        let url = format!(
            "{}?{}",
            postgres.url().replace("127.0.0.1", host),
            query.replace("DIR", &dir.path().to_string_lossy())
        );
        pipeline(kafka, &topic, &postgres_sink(&postgres, &table, "two_phase").replace(&postgres.url(), &url))
    };
    for (host, query, code) in [
        ("127.0.0.1", "sslmode=require", 0),
        ("localhost", "sslmode=verify-ca&sslrootcert=DIR/server.crt", 0),
        ("localhost", "sslmode=verify-full&sslrootcert=DIR/server.crt", 3),
        ("127.0.0.1", "sslmode=require&sslrootcert=DIR/stranger.crt", 3),
        ("127.0.0.1", "sslmode=verify-full", 3),
    ] {
        let said = with(host, query).semel(&["check"], &["--connect"], &[]).expect_exit(code).stderr();
        assert_eq!(said.contains("certificate verify failed"), code == 3, "{query}: {said}");
    }
    for (root, code) in [("server.crt", 0), ("stranger.crt", 3)] {
        let root = dir.path().join(root);
        let variables = [("PGSSLMODE", "verify-full"), ("PGSSLROOTCERT", root.to_str().unwrap())];
        with("127.0.0.1", "").semel(&["check"], &["--connect"], &variables).expect_exit(code);
    }
    kafka.produce(&topic, numbered(0..1, 1));
    with("127.0.0.1", "sslmode=verify-full&sslrootcert=DIR/server.crt").run(&["--until-end"]).expect_exit(0);
    assert_eq!(postgres.sql(&format!("select * from {table}")), [["0", "t"]]);
}
