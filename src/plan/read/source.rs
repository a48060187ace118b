//! `[sources.NAME]`.

use jiff::tz::TimeZone;

use super::expression::{expression, giving};
use super::formats;
use super::topic::Topic;
use crate::config::wording::quoted;
use crate::config::{FieldUse, Item, Table, keys};
use crate::expr::Expr;
use crate::format::fields::Fields;
use crate::model::record::Format;
use crate::model::time::{TimeFormat, TimeParser};
use crate::model::value::Value;
use crate::plan::{Source, Start};

const ONE_TOPIC: &str =
    "write a source for each topic, and list them all as the input of the next step: input = [\"eu\", \"us\"]";

pub struct SourceDraft<'a> {
    pub name: &'a str,
    pub item: Item<'a>,
    pub topic: Option<Topic<'a>>,
    pub partitioned_by: Option<Expr>,
    pub uses: Vec<FieldUse>,
    /// `None` after an error.
    pub source: Option<Source>,
}

pub fn read<'a>(name: &'a str, item: Item<'a>, fields: &mut Fields) -> SourceDraft<'a> {
    let mut draft = SourceDraft { name, item, topic: None, partitioned_by: None, uses: Vec::new(), source: None };
    if let Some(table) = draft.item.table(&keys::SOURCE) {
        draft.topic = table.require("topic", &quoted(name)).and_then(|item| Topic::read_one(item, ONE_TOPIC));
        draft.partitioned_by = table.get("partitioned_by").and_then(|item| expression(&item, fields));
        draft.source = source(&draft, &table, fields);
    }
    draft.uses = draft.item.take_uses();
    draft
}

fn source(draft: &SourceDraft<'_>, table: &Table<'_>, fields: &mut Fields) -> Option<Source> {
    let value_format = formats::source(table, &formats::VALUE, Format::Json);
    let key_format = formats::source(table, &formats::KEY, Format::Text);
    let time_format = table.get_or("time_format", TimeFormat::Auto, time_format);
    let zone = table.get_or("time_zone", TimeZone::UTC, Item::time_zone);
    let is_time = |value: &Value<'_>| match (&time_format, &zone) {
        (Some(format), Some(zone)) => TimeParser::new(format.clone(), zone.clone()).parse(value).is_ok(),
        _ => true,
    };
    let event_time = table.optional("event_time", |item| giving(item, ("a time", "created_at"), is_time, fields));
    let start = table.get_or("start", Start::Earliest, |item| start(item, zone.clone().unwrap_or(TimeZone::UTC)));
    let out_of_orderness = table.get_or("out_of_orderness", 5000, Item::duration);
    let idle_after = table.get_or("idle_after", Some(30_000), Item::duration_or_never);
    let advance_when_idle = table.get_or("advance_when_idle", false, Item::boolean);
    let max_ahead = table.get_or("max_ahead", 3_600_000, Item::duration);

    if !table.mentions("event_time") {
        let zone = table.get("time_zone").filter(|_| matches!(start, Some(Start::Earliest | Start::Latest)));
        for item in table.get("time_format").into_iter().chain(zone) {
            item.error(
                "this has no effect without event_time, since records then take their Kafka timestamp",
                "add event_time, such as event_time = \"ts\", or remove this key",
            );
        }
    }
    if let (Some(None), Some(true), Some(item)) = (idle_after, advance_when_idle, table.get("advance_when_idle")) {
        item.error("this has no effect with idle_after = \"never\"", "give idle_after a duration, or remove this key");
    }
    let ((format, decoding), (key_format, key_decoding)) = (value_format?, key_format?);
    Some(Source {
        name: draft.name.into(),
        topic: draft.topic.as_ref()?.name.clone(),
        format,
        key_format,
        decoding,
        key_decoding,
        start: start?,
        event_time: event_time?,
        time_parser: TimeParser::new(time_format?, zone?),
        has_time_zone: table.mentions("time_zone"),
        out_of_orderness: out_of_orderness?,
        idle_after: idle_after?,
        advance_when_idle: advance_when_idle?,
        max_ahead: max_ahead?,
        partitioned: draft.partitioned_by.is_some(),
        peers: Vec::new(),
    })
}

fn time_format(item: &Item<'_>) -> Option<TimeFormat> {
    let fix = "use auto, epoch_s, epoch_ms, epoch_us, epoch_ns, or a pattern such as \"%d/%m/%Y %H:%M\"";
    item.parse("a time format", |text| TimeFormat::parse(text).map_err(|what| (what, fix.into())))
}

fn start(item: &Item<'_>, zone: TimeZone) -> Option<Start> {
    let text = item.scalar("a time")?;
    match text.trim().to_lowercase().as_str() {
        "earliest" => Some(Start::Earliest),
        "latest" => Some(Start::Latest),
        _ => match TimeParser::new(TimeFormat::Auto, zone).parse(&Value::Text(text.trim().into())) {
            Ok(parsed) => Some(Start::At(parsed.time)),
            Err(_) => item.refuse(
                format!("{} is not a place to start", item.shown()),
                "use \"earliest\", \"latest\" or a time such as \"2026-03-01T00:00:00Z\"",
            ),
        },
    }
}
