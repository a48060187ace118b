//! `[sinks.NAME]`. A new type of sink is a list of keys, a reader and a row in `TYPES`.

use super::expression::expression;
use super::names::{Input, Names, check_component};
use super::topic::Topic;
use super::{all, formats, sink_file, sink_http, sink_postgres};
use crate::config::keys::{self, Keys};
use crate::config::{FieldUse, Item, Table};
use crate::format::fields::Fields;
use crate::plan::DEAD_LETTERS;
use crate::plan::sink::{Acks, KafkaSink, SinkKind};

pub struct SinkDraft<'a> {
    pub name: &'a str,
    pub item: Item<'a>,
    pub inputs: Vec<Input<'a>>,
    /// The Kafka topic that it writes, if any.
    pub topic: Option<Topic<'a>>,
    pub uses: Vec<FieldUse>,
    /// `None` after an error.
    pub kind: Option<SinkKind>,
}

type Reader = for<'a> fn(&Table<'a>, &mut SinkDraft<'a>, &mut Fields) -> Option<SinkKind>;

static TYPES: [(&str, (&Keys, Reader)); 4] = [
    ("kafka", (&keys::KAFKA_SINK, kafka)),
    ("postgres", (&keys::POSTGRES_SINK, |table, _, fields| sink_postgres::read(table, fields))),
    ("file", (&keys::FILE_SINK, |table, _, fields| sink_file::read(table, fields))),
    ("http", (&keys::HTTP_SINK, |table, _, fields| sink_http::read(table, fields))),
];

pub fn read<'a>(name: &'a str, item: &Item<'a>, names: &mut Names<'a>, fields: &mut Fields) -> SinkDraft<'a> {
    check_component(name, item);
    if name.eq_ignore_ascii_case(DEAD_LETTERS) {
        item.error("the name \"dead-letter\" is kept for the records that are set aside", "rename the sink");
    }
    let mut draft =
        SinkDraft { name, item: item.clone(), inputs: Vec::new(), topic: None, uses: Vec::new(), kind: None };
    match item.type_among("sink type", &TYPES).and_then(|(keys, reader)| Some((item.table(keys)?, reader))) {
        Some((table, reader)) => {
            draft.inputs = names.inputs(&table);
            draft.kind = reader(&table, &mut draft, fields);
        }
        None => names.has_loose_ends = true,
    }
    draft.uses = item.take_uses();
    draft
}

fn kafka<'a>(table: &Table<'a>, draft: &mut SinkDraft<'a>, fields: &mut Fields) -> Option<SinkKind> {
    let topic = table.require("topic", "\"results\"").map(Item::for_connection);
    let instead = "write a sink for each topic; to route records, give each topic a filter step and a sink";
    draft.topic = topic.clone().and_then(|item| Topic::read_one(item, instead));
    let topic = topic.map(|item| Topic::name_or_written(draft.topic.as_ref(), &item));
    let formats =
        [&formats::VALUE, &formats::KEY].map(|part| formats::sink(table, part, topic.as_deref().unwrap_or_default()));
    let key = table.optional("key", |item| expression(item, fields));
    let headers = table.get_or("headers", Vec::new(), |item| {
        all(item.leaves()?.into_iter().map(|(name, item)| Some((name, expression(&item, fields)?))))
    });
    let timestamp = table.optional("timestamp", |item| expression(item, fields));
    let acks = table.get_or("acks", Acks::All, acks);
    let [Some((format, encoding)), Some((key_format, key_encoding))] = formats else { return None };
    Some(SinkKind::Kafka(KafkaSink {
        topic: topic?,
        format,
        key_format,
        encoding,
        key_encoding,
        key: key?,
        headers: headers?,
        timestamp: timestamp?,
        acks: acks?,
    }))
}

fn acks(item: &Item<'_>) -> Option<Acks> {
    let acks =
        item.keyword("value", &[("all", Acks::All), ("-1", Acks::All), ("1", Acks::Leader), ("0", Acks::None)])?;
    let lost = match acks {
        Acks::All => return Some(acks),
        Acks::Leader => "lost when a broker fails",
        Acks::None => "lost at any time, with no error",
    };
    item.warn(
        format!(
            "this sink is outside the transaction and not exactly once: its records can be repeated after a crash, \
             seen before their commit, and {lost}"
        ),
        "remove acks, or set it to \"all\", to keep the guarantee",
    );
    Some(acks)
}
