//! A pipeline's topics, tables and files at one moment, as one file.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use crate::kit::{Kafka, Postgres, Record};
use crate::sinks::files_in;

const TABLES: [&str; 3] = ["booked", "accounts", "semel_ledger"];

type Bytes = Option<Vec<u8>>;

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    topics: BTreeMap<String, Topic>,
    /// The rows of each table, as JSON.
    tables: BTreeMap<String, String>,
    files: BTreeMap<PathBuf, Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
struct Topic {
    cleanup_policy: String,
    partitions: Vec<Partition>,
}

#[derive(Serialize, Deserialize)]
struct Partition {
    /// The offset, key, value and headers of each committed message.
    messages: Vec<(i64, Bytes, Bytes, Headers)>,
    end: i64,
}

type Headers = Vec<(Vec<u8>, Bytes)>;

impl Snapshot {
    pub fn take(kafka: &Kafka, postgres: &Postgres, folder: &Path) -> Snapshot {
        let topics = kafka.topics().into_iter().filter(|name| name.starts_with("stored"));
        let rows = |table: &str| postgres.value(&format!("select json_agg(rows) from stored.{table} rows"));
        let files = files_in(folder).into_iter().filter(|path| path.components().count() > 1);
        Snapshot {
            topics: topics.map(|name| (name.clone(), Topic::take(kafka, &name))).collect(),
            tables: TABLES.map(|table| (table.into(), rows(table))).into(),
            files: files.map(|path| (path.clone(), fs::read(folder.join(path)).unwrap())).collect(),
        }
    }

    pub fn put_back(&self, kafka: &Kafka, postgres: &Postgres, folder: &Path) {
        self.topics.iter().for_each(|(name, topic)| topic.put_back(kafka, name));
        postgres
            .sql("create table stored.semel_ledger (writer text primary key, position bigint not null, detail text)");
        for (table, rows) in &self.tables {
            let rows = format!("json_populate_recordset(null::stored.{table}, $${rows}$$)");
            postgres.sql(&format!("insert into stored.{table} select * from {rows}"));
        }
        for (path, bytes) in &self.files {
            fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
            fs::write(folder.join(path), bytes).unwrap();
        }
    }

    pub fn read(path: &Path) -> Snapshot {
        serde_json::from_str(&std::io::read_to_string(GzDecoder::new(File::open(path).unwrap())).unwrap()).unwrap()
    }

    pub fn write(&self, path: &Path) {
        let mut file = GzEncoder::new(File::create(path).unwrap(), Compression::best());
        std::io::Write::write_all(&mut file, &serde_json::to_vec(self).unwrap()).unwrap();
        file.finish().unwrap();
    }
}

impl Topic {
    /// Checkpoints and the local store name offsets. So what compaction would leave keeps its own, and a shuffle the one
    /// from which it is unread. Elsewhere the gaps that transactions left are closed.
    fn take(kafka: &Kafka, name: &str) -> Topic {
        let (cleanup_policy, all) = (kafka.config(name)["cleanup.policy"].clone(), kafka.read(name));
        let (is_compacted, read) = (cleanup_policy == "compact", kafka.committed("stored", name));
        let partitions = (0..).zip(kafka.offsets(name)).map(|(partition, held)| {
            let first = read[partition as usize].filter(|_| name.ends_with(".shuffle")).unwrap_or(0);
            let own = all.iter().filter(|message| message.partition == partition && message.offset >= first).cloned();
            let last: BTreeMap<_, _> = own.clone().map(|message| (message.key, message.offset)).collect();
            let own = own.filter(|message| !is_compacted || last[&message.key] == message.offset);
            let messages = (first..).zip(own).map(|(next, message)| {
                (if is_compacted { message.offset } else { next }, message.key, message.value, message.headers)
            });
            Partition { messages: messages.collect(), end: if is_compacted { held.end } else { first } }
        });
        Topic { cleanup_policy, partitions: partitions.collect() }
    }

    fn put_back(&self, kafka: &Kafka, name: &str) {
        let config = [("cleanup.policy", &*self.cleanup_policy), ("retention.ms", "-1")];
        kafka.create_topic(name, self.partitions.len(), &config);
        let mut records = Vec::new();
        for (number, Partition { messages, end }) in (0..).zip(&self.partitions) {
            let (mut own, filler) = (Vec::new(), Record::new("").key("filler"));
            for (offset, key, value, headers) in messages {
                own.resize(*offset as usize, filler.clone());
                let record = value.as_ref().map_or_else(Record::default, Record::new);
                let record = key.iter().fold(record, Record::key);
                own.push(headers.iter().fold(record, |record, (name, value)| match value {
                    Some(value) => record.header(name, value),
                    None => record.null_header(name),
                }));
            }
            own.resize(own.len().max(*end as usize), filler);
            records.extend(own.into_iter().map(|record| record.partition(number)));
        }
        kafka.produce(name, records);
    }
}
