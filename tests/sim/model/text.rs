//! A random pipeline as a user would write it.

use std::fmt::{self, Display, Write};

use super::pipeline::{
    Changelog, Clock, Extra, FAN, Grouping, Join, Kind, Pipeline, SOURCES, STEPS, Session, SinkKey, Step, Stream,
    TableJoin, Target, Top, Trailing, Window,
};

const JOINS: [&str; 3] = ["inner", "left", "full"];

impl Display for Stream {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "'{}{}'", self.name(), if matches!(self, Self::Late(_)) { ".late" } else { "" })
    }
}

impl Display for Clock {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "time_format = 'epoch_ms'\nout_of_orderness = '{}ms'", self.out_of_orderness)
    }
}

impl Extra {
    fn expressions(self) -> [&'static str; 2] {
        match self {
            Self::Ends => ["first(v)", "last(v)"],
            Self::By => ["max_by(v, u)", "min_by(v, u)"],
            Self::Arrays => ["array_agg(v LIMIT 3)", "array_agg(DISTINCT v ORDER BY v DESC LIMIT 4)"],
            Self::Text => ["string_agg(v::text, '/') FILTER (WHERE v + 0 > 11)", "sum(distinct v)"],
            Self::Spread => [
                "round(var_pop(v) * count(v) * count(v))::bigint",
                "round(stddev(v) * stddev(v) * count(v) * (count(v) - 1))::bigint",
            ],
        }
    }
}

impl Display for Grouping {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.keys.is_empty() {
            writeln!(out, "group_by = {:?}", self.keys)?;
        }
        let u = if self.distinct { "count(distinct u)" } else { "max(u)" };
        writeln!(out, "aggregate.n = 'count(*)'\naggregate.v = 'sum(v)'\naggregate.u = '{u}'")?;
        let extra = self.extra.map(Extra::expressions);
        extra.map_or(Ok(()), |[x, y]| writeln!(out, "aggregate.x = {x:?}\naggregate.y = {y:?}"))
    }
}

/// The line for a span of time that may be left out.
fn span(key: &str, millis: Option<i64>) -> String {
    millis.map(|millis| format!("{key} = '{millis}ms'\n")).unwrap_or_default()
}

impl Pipeline {
    fn write_step(&self, step: &Step, out: &mut String) -> fmt::Result {
        match (step.kind, &step.inputs[..]) {
            (Kind::Join(_) | Kind::TableJoin(_), [left, right]) => writeln!(out, "left = {left}\nright = {right}"),
            (_, [one, other]) => writeln!(out, "input = [{one}, {other}]"),
            (_, inputs) => writeln!(out, "input = {}", inputs[0]),
        }?;
        if step.drops_late {
            writeln!(out, "late = 'drop'")?;
        }
        if let Kind::Increment(Some(clock)) | Kind::Explode(Some(clock)) = step.kind {
            write!(out, "event_time = 'w - v % 4 * {}'\nmax_ahead = '{}ms'\n{clock}", self.unit, self.max_ahead())?;
        }
        match step.kind {
            Kind::Filter => writeln!(out, "type = 'filter'\nwhere = 'v % 3 <> 0'"),
            Kind::Increment(_) => writeln!(out, "type = 'map'\nset = {{ v = 'v + 1' }}\ndrop = ['t']"),
            Kind::Explode(_) => writeln!(out, "type = 'explode'\narray = 'items'\nas = 'v'"),
            Kind::Fan => writeln!(out, "type = 'explode'\narray = 'ARRAY{FAN:?}'\nas = 'v'"),
            Kind::Lookup { as_of } => {
                writeln!(out, "type = 'lookup'\ntable = 'table'\ntable_key = 'k'\non = 'k'\nas = 'row'")?;
                if as_of { Ok(()) } else { writeln!(out, "as_of = 'latest'") }
            }
            Kind::Dedup { retention, versioned } => {
                let (id, version) = (self.id().join("', '"), if versioned { "version = 'u'\n" } else { "" });
                write!(out, "type = 'dedup'\nid = ['{id}']\nretention = '{retention}ms'\n{version}")
            }
            Kind::Window(Window { size, slide, offset, lateness, updates, calendar }, grouping) => {
                if calendar {
                    writeln!(out, "calendar = 'day'\ntime_zone = 'Asia/Kolkata'")?;
                } else {
                    writeln!(out, "size = '{size}ms'\nslide = '{slide}ms'\noffset = '{offset}ms'")?;
                }
                let emit = if updates { "updates" } else { "final" };
                write!(out, "type = 'window'\nallowed_lateness = '{lateness}ms'\nemit = '{emit}'\n{grouping}")
            }
            Kind::Session(Session { gap, max_length, lateness }, grouping) => {
                out.push_str(&span("allowed_lateness", Some(lateness).filter(|&lateness| lateness > 0)));
                write!(out, "type = 'window'\ngap = '{gap}ms'\n{}{grouping}", span("max_length", max_length))
            }
            Kind::Totals { retention, grouping } => {
                write!(out, "type = 'aggregate'\n{}{grouping}", span("retention", retention))
            }
            Kind::Trailing(Trailing { size, rows, lag, by_arrival }, grouping) => {
                write!(out, "type = 'trailing'\n{}{grouping}", span("size", size))?;
                lag.map_or(Ok(()), |back| writeln!(out, "aggregate.lag = 'lag(u, {back})'"))?;
                rows.map_or(Ok(()), |rows| writeln!(out, "rows = {rows}"))?;
                if by_arrival { writeln!(out, "order = 'arrival'") } else { Ok(()) }
            }
            Kind::Join(Join { before, after, outer, lateness, time }) => {
                writeln!(out, "type = 'join'\nleft_on = 'k'\nright_on = 'k'")?;
                writeln!(out, "kind = '{}'", JOINS[outer])?;
                time.map_or(Ok(()), |side| writeln!(out, "time = '{}'", ["left", "right"][side]))?;
                let lateness = span("allowed_lateness", Some(lateness).filter(|&lateness| lateness > 0));
                write!(out, "before = '{before}ms'\nafter = '{after}ms'\n{lateness}")
            }
            Kind::Flatten { sides: [l, r], keeps_id } => {
                writeln!(out, "type = 'map'\nselect.k = 'coalesce({l}.k, {r}.k)'")?;
                writeln!(out, "select.v = 'coalesce({l}.v, {r}.v)'\nselect.u = '{r}.u'")?;
                if keeps_id { writeln!(out, "select.id = '{l}.id'") } else { Ok(()) }
            }
            Kind::TableJoin(TableJoin { outer, foreign }) => {
                let (right, kind) = (if foreign { "id" } else { "k" }, JOINS[outer]);
                writeln!(out, "type = 'join'\nleft_on = 'k'\nright_on = '{right}'\nkind = '{kind}'")
            }
            Kind::Top(Top { keys, limit, has_ties }) => {
                let text = if has_ties { "" } else { ", 'kafka_value()::text'" };
                writeln!(out, "type = 'top'\nlimit = {limit}\norder_by = ['v + 0 DESC'{text}]")?;
                if keys.is_empty() { Ok(()) } else { writeln!(out, "group_by = {keys:?}") }
            }
        }
    }

    /// Whether a record of the stream can have the field.
    pub fn may_have(&self, stream: Stream, field: &str) -> bool {
        let (Stream::Step(id) | Stream::Late(id)) = stream else { return field != "window_start" };
        let step = &self.steps[id];
        let passed_on = || step.inputs.iter().any(|&input| self.may_have(input, field));
        match step.kind {
            _ if stream == Stream::Late(id) => passed_on(),
            Kind::Window(_, grouping) | Kind::Session(_, grouping) | Kind::Totals { grouping, .. } => {
                let is_window = field == "window_start" && !matches!(step.kind, Kind::Totals { .. });
                is_window || ["u", "v"].contains(&field) || grouping.keys.contains(&field)
            }
            Kind::Flatten { keeps_id, .. } => ["k", "u", "v"].contains(&field) || (keeps_id && field == "id"),
            Kind::Explode(_) if field == "items" => false,
            _ => passed_on(),
        }
    }

    /// A step's keys. `check` refuses a field that cannot exist, so a null that is no constant takes its place.
    fn spell(&self, step: &Step) -> String {
        const NULL: &str = "nullif(kafka_offset(), kafka_offset())";
        let lacks = |inputs: &[Stream], field| !inputs.iter().any(|&input| self.may_have(input, field));
        let mut text = String::new();
        self.write_step(step, &mut text).unwrap();
        match (step.kind, step.inputs[0]) {
            (Kind::Join(_) | Kind::TableJoin(_), _) => {
                for (side, _) in ["left", "right"].iter().zip(&step.inputs).filter(|(_, input)| lacks(&[**input], "k"))
                {
                    text = text.replace(&format!("{side}_on = 'k'"), &format!("{side}_on = '{NULL}'"));
                }
            }
            (Kind::Flatten { .. }, Stream::Step(join)) => {
                for input in self.steps[join].inputs.iter().filter(|input| lacks(&[**input], "k")) {
                    text = text.replace(&format!("{}.k", input.name()), NULL);
                }
            }
            _ => {
                for field in ["k", "p", "id", "items"].into_iter().filter(|field| lacks(&step.inputs, field)) {
                    text = text.replace(&format!("\"{field}\""), &format!("'{NULL} AS {field}'"));
                    text = text.replace(&format!("'{field}'"), &format!("'{NULL}'"));
                }
                text = text.replace(&format!("table_key = '{NULL}'"), "table_key = 'k'");
            }
        }
        text
    }
}

impl Display for Pipeline {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "name = 'sim'\n[runtime]\ncommit_interval = '{}ms'", self.commit_interval)?;
        if self.halts {
            writeln!(out, "[dead_letter]\non_bad_record = 'halt'")?;
        }
        for (name, width) in SOURCES.iter().zip(&self.widths) {
            writeln!(out, "[sources.{name}] # partitions: {width}\ntopic = '{name}'")?;
            write!(out, "event_time = 't'\nmax_ahead = '{}ms'\n{}", self.max_ahead(), self.clock)?;
            writeln!(out, "cap_watermark = {}", self.is_capped)?;
            match self.idleness {
                Some((after, advance)) => writeln!(out, "idle_after = '{after}ms'\nadvance_when_idle = {advance}"),
                None => writeln!(out, "idle_after = 'never'"),
            }?;
            match self.changelog {
                Some(Changelog::Tombstones) => writeln!(out, "changelog = 'upsert'"),
                Some(Changelog::Flagged) => {
                    writeln!(out, "changelog = 'upsert'\nprimary_key = 'id'\ndelete_when = 'gone'")
                }
                Some(Changelog::Debezium) => writeln!(out, "changelog = 'debezium'\nprimary_key = 'id'"),
                Some(Changelog::Versions) | None => Ok(()),
            }?;
            if self.partitioned {
                writeln!(out, "partitioned_by = 'p'")?;
            }
        }
        if self.has_table() {
            writeln!(out, "[sources.table]\ntopic = 'table'\nevent_time = 't'\ntime_format = 'epoch_ms'")?;
        }
        STEPS
            .iter()
            .zip(&self.steps)
            .try_for_each(|(name, step)| write!(out, "[steps.{name}]\n{}", self.spell(step)))?;
        for sink in &self.sinks {
            let name = &sink.name;
            writeln!(out, "[sinks.{name}]{}\ninput = {}", if sink.picky { " # picky" } else { "" }, sink.input)?;
            if let Some(SinkKey::Field(field)) = sink.key {
                writeln!(out, "{} = '{field}'", if sink.target == Target::Kafka { "key" } else { "primary_key" })?;
            }
            let postgres = "type = 'postgres'\nurl = 'postgres://localhost/sim'";
            match sink.target {
                Target::Kafka => writeln!(out, "type = 'kafka'\ntopic = '{name}'"),
                Target::TwoPhase => writeln!(out, "{postgres}\ntable = '{name}'"),
                Target::Outbox => writeln!(out, "{postgres}\ntable = '{name}'\nmode = 'outbox'"),
                Target::Files => writeln!(out, "type = 'file'\npath = '{name}'"),
            }?;
        }
        Ok(())
    }
}
