//! How a source, a `map` or an `explode` gives each record its event time. Every span of time is in milliseconds.

use jiff::tz::TimeZone;

use crate::config::keys::{Absent, Declared, default, deferred, keys, optional};
use crate::config::{Item, Port, Table};
use crate::expr::{Expr, Row};
use crate::model::event_time::{EventTime, WallTime};
use crate::model::time::{TimeFormat, TimeParser};
use crate::model::value::Value;

keys! {
    pub struct NewTimeKey {
        /// An expression over the outgoing record, which gives it a new event time and watermark. See
        /// [A new event time](time.md#a-new-event-time).
        _event_time: () = deferred(Absent::Means("the incoming record's")),
    }
}

keys! {
    pub struct TimeKeys {
        /// How to read `event_time`. `"auto"` takes RFC 3339 and epoch numbers, whose unit it tells from their size. Or
        /// `"epoch_s"`, `"epoch_ms"`, `"epoch_us"`, `"epoch_ns"`, or a strftime pattern.
        time_format: TimeFormat = default("\"auto\"", time_format),
        /// The IANA zone of times that have no offset.
        time_zone: Option<TimeZone> = optional("UTC, with a warning", |item| item.time_zone()),
        /// How far a partition's watermark trails its highest event time.
        out_of_orderness: i64 = default("\"5s\"", |item| item.duration()),
        /// A record is bad if its event time is further than this beyond its Kafka timestamp or the clock.
        max_ahead: i64 = default("\"1h\"", |item| item.duration()),
    }
}

pub struct TimeAssigner {
    /// `None` takes the record's Kafka timestamp.
    pub event_time: Option<Expr>,
    parser: TimeParser,
    /// Whether the file names a `time_zone`. If not, the first time without an offset gets a warning.
    pub has_time_zone: bool,
    pub out_of_orderness: i64,
    pub max_ahead: i64,
}

#[derive(Clone, Copy)]
pub struct AssignedTime {
    pub time: EventTime,
    pub arrival: WallTime,
    /// The time had no offset, and the file names no `time_zone`.
    pub assumed_utc: bool,
}

impl TimeKeys {
    pub fn zone(&self) -> TimeZone {
        self.time_zone.clone().flatten().unwrap_or(TimeZone::UTC)
    }

    /// Reads `event_time` too, as an expression over the records at `port`.
    pub fn assigner(self, table: &Table<'_>, port: Port) -> Option<TimeAssigner> {
        let zone = self.zone();
        let parser = self.time_format.map(|format| TimeParser::new(format, zone));
        let is_time = |value: &Value<'_>| parser.as_ref().is_none_or(|parser| parser.parse(value).is_ok());
        let event_time = table
            .optional("event_time", |item| item.clone().over(port).expression_for("a time", "created_at", is_time));
        Some(TimeAssigner {
            event_time: event_time?,
            parser: parser?,
            has_time_zone: table.mentions("time_zone"),
            out_of_orderness: self.out_of_orderness?,
            max_ahead: self.max_ahead?,
        })
    }
}

impl TimeAssigner {
    /// That of a step which sets `event_time`. `None` after an error too.
    pub fn of_step(table: &Table<'_>) -> Option<Self> {
        if table.mentions("event_time") {
            return TimeKeys::read(table).assigner(table, Port::Output);
        }
        for item in TimeKeys::ROWS.iter().filter_map(|row| table.get(row.name())) {
            item.error(
                "this has no effect without event_time, since records then keep their time and watermark",
                "add event_time, such as event_time = \"item.ts\", or remove this key",
            );
        }
        None
    }

    #[inline(always)]
    pub fn assign(&self, row: Row<'_>, now: WallTime) -> Result<AssignedTime, String> {
        let count = self.event_time.as_ref().and_then(|expr| expr.natural(row));
        let (time, assumed_zone) = match count.and_then(|count| self.parser.parse_count(count)) {
            Some(time) => (time, false),
            None => self.evaluate(row)?,
        };
        let arrival = now.arrival_of(row.record.timestamp);
        if time.0 > arrival.plus(self.max_ahead).0 {
            return Err(too_far_ahead(time, arrival));
        }
        Ok(AssignedTime { time, arrival, assumed_utc: assumed_zone && !self.has_time_zone })
    }

    /// The event time, and whether it had no offset.
    fn evaluate(&self, row: Row<'_>) -> Result<(EventTime, bool), String> {
        let Some(expr) = &self.event_time else {
            let timestamp = row.record.timestamp.ok_or("the record has no Kafka timestamp; set `event_time`")?;
            return Ok((EventTime(timestamp), false));
        };
        let value = expr.eval(row).map_err(|error| error.to_string())?;
        if value.is_null() {
            return Err(format!("the event time, {}, is null or missing", expr.text()));
        }
        self.parser.parse(&value).map(|parsed| (parsed.time, parsed.assumed_zone))
    }
}

#[cold]
fn too_far_ahead(time: EventTime, arrival: WallTime) -> String {
    let arrival = EventTime(arrival.0);
    format!(
        "the event time {time} is more than `max_ahead` past the record's arrival at {arrival}; \
         if it is meant to be, as a price that is announced early is, raise `max_ahead`"
    )
}

fn time_format(item: &Item<'_>) -> Option<TimeFormat> {
    let fix = "use auto, epoch_s, epoch_ms, epoch_us, epoch_ns, or a pattern such as \"%d/%m/%Y %H:%M\"";
    item.parse("a time format", |text| TimeFormat::parse(text).map_err(|what| (what, fix.into())))
}
