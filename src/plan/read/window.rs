//! The `window` step: tumbling, hopping, calendar and session windows.

use jiff::tz::TimeZone;

use super::stateful::grouping;
use super::step::Reading;
use crate::config::{Item, Table};
use crate::plan::step::{CalendarUnit, Session, Shape, StepKind, Window};

const RESULT_FIELDS: [&str; 4] = ["window_start", "window_end", "revision", "closed"];
const MAX_WINDOWS_PER_RECORD: i64 = 10_000;

/// The keys that choose a shape, each with the keys that only it can have.
const SHAPES: [(&str, &[&str]); 3] = [("size", &["slide", "offset"]), ("gap", &[]), ("calendar", &["time_zone"])];

pub fn read(Reading { table, fields, .. }: Reading<'_, '_>) -> Option<StepKind> {
    let grouping = grouping(table, &RESULT_FIELDS, fields);
    let allowed_lateness = table.get_or("allowed_lateness", 0, Item::duration);
    let updates = table.get_or("emit", false, |item| item.keyword("value", &[("final", false), ("updates", true)]));
    let shape = match chosen_shape(table)? {
        "size" => fixed(table),
        "calendar" => calendar(table),
        _ => {
            let gap = session_gap(table, updates == Some(true));
            return Some(StepKind::Session(Session { gap: gap?, grouping: grouping? }));
        }
    };
    let (allowed_lateness, updates) = (allowed_lateness?, updates?);
    Some(StepKind::Window(Window { shape: shape?, grouping: grouping?, allowed_lateness, updates }))
}

fn chosen_shape(table: &Table<'_>) -> Option<&'static str> {
    let given: Vec<_> = SHAPES.iter().map(|(key, _)| *key).filter(|key| table.mentions(key)).collect();
    let choices = "size for fixed windows, gap for sessions, or calendar for days, weeks, months or years";
    match given[..] {
        [] => table.item.refuse("the window has no size, gap or calendar", format!("add {choices}")),
        [chosen] => {
            for (owner, options) in SHAPES.iter().filter(|(key, _)| *key != chosen) {
                for (option, item) in options.iter().filter_map(|option| Some((option, table.get(option)?))) {
                    let fix = format!("remove it, or use {owner} in place of {chosen}");
                    item.error(format!("{option} goes with {owner}, not with {chosen}"), fix);
                }
            }
            Some(chosen)
        }
        [first, second, ..] => {
            table.get(second)?.refuse(format!("{second} cannot go with {first}"), format!("keep one: {choices}"))
        }
    }
}

fn fixed(table: &Table<'_>) -> Option<Shape> {
    let slide = table.optional("slide", Item::positive_duration);
    let offset = table.get_or("offset", 0, Item::signed_duration);
    let size_item = table.get("size")?;
    let size = size_item.positive_duration()?;
    let slide = slide?.unwrap_or(size);
    if let Some(item) = table.get("slide") {
        let (shown, size_shown) = (item.shown(), size_item.shown());
        if slide > size {
            let what = format!("{shown} is longer than size ({size_shown}), so records would be skipped");
            return item.refuse(what, format!("set slide to {size_shown} or less"));
        }
        if size > slide.saturating_mul(MAX_WINDOWS_PER_RECORD) {
            let what = format!("{shown} with size {size_shown} puts each record in more than 10,000 windows");
            return item
                .refuse(what, "use a longer slide or a shorter size, or a trailing step for an answer per record");
        }
    }
    // Offsets a whole slide apart give the same windows, so they must give the same fingerprint.
    Some(Shape::Fixed { size, slide, offset: offset?.rem_euclid(slide) })
}

fn calendar(table: &Table<'_>) -> Option<Shape> {
    use CalendarUnit::{Day, Month, Week, Year};
    let zone = table.get_or("time_zone", TimeZone::UTC, Item::time_zone);
    let units = [("day", Day), ("week", Week), ("month", Month), ("year", Year)];
    Some(Shape::Calendar { unit: table.get("calendar")?.keyword("calendar unit", &units)?, zone: zone? })
}

fn session_gap(table: &Table<'_>, updates: bool) -> Option<i64> {
    if let Some(item) = table.get("allowed_lateness") {
        item.error(
            "sessions cannot have allowed_lateness: a late record could merge two that were already published",
            "remove it, and raise the source's out_of_orderness to wait longer",
        );
    }
    if let Some(item) = table.get("emit").filter(|_| updates) {
        item.error(
            "sessions cannot emit updates: an open session's start and end still move",
            "remove emit, or use a trailing step for an answer per record",
        );
    }
    table.get("gap")?.positive_duration()
}
