//! A random pipeline as a user would write it.

use std::fmt::{self, Display};

use super::pipeline::{FAN, Grouping, Kind, Pipeline, SOURCES, STEPS, Step, Stream, Target};

impl Display for Stream {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "'{}{}'", self.name(), if matches!(self, Self::Late(_)) { ".late" } else { "" })
    }
}

impl Display for Grouping {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.keys.is_empty() {
            writeln!(out, "group_by = {:?}", self.keys)?;
        }
        let u = if self.distinct { "count(distinct u)" } else { "max(u)" };
        let ends = if self.ends { ", first = 'first(v)', last = 'last(v)'" } else { "" };
        write!(out, "aggregate = {{ n = 'count(*)', v = 'sum(v)', u = '{u}'{ends} }}")
    }
}

impl Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.kind, &self.inputs[..]) {
            (Kind::Join { .. }, [left, right]) => writeln!(out, "left = {left}\nright = {right}"),
            (_, [one, other]) => writeln!(out, "input = [{one}, {other}]"),
            (_, inputs) => writeln!(out, "input = {}", inputs[0]),
        }?;
        if self.drops_late {
            writeln!(out, "late = 'drop'")?;
        }
        match self.kind {
            Kind::Filter => writeln!(out, "type = 'filter'\nwhere = 'v % 3 <> 0'"),
            Kind::Increment => writeln!(out, "type = 'map'\nset = {{ v = 'v + 1' }}\ndrop = ['t']"),
            Kind::Explode => writeln!(out, "type = 'explode'\narray = 'items'\nas = 'v'"),
            Kind::Fan => writeln!(out, "type = 'explode'\narray = 'ARRAY{FAN:?}'\nas = 'v'"),
            Kind::Lookup => writeln!(out, "type = 'lookup'\ntable = 'table'\ntable_key = 'k'\non = 'k'\nas = 'row'"),
            Kind::Dedup { retention, versioned } => {
                let version = if versioned { "version = 'u'\n" } else { "" };
                write!(out, "type = 'dedup'\nid = ['p', 'id']\nretention = '{retention}ms'\n{version}")
            }
            Kind::Window(window, grouping) => {
                if window.calendar {
                    writeln!(out, "calendar = 'day'\ntime_zone = 'Asia/Kolkata'")?;
                } else {
                    let (size, slide, offset) = (window.size, window.slide, window.offset);
                    writeln!(out, "size = '{size}ms'\nslide = '{slide}ms'\noffset = '{offset}ms'")?;
                }
                let emit = if window.updates { "updates" } else { "final" };
                writeln!(
                    out,
                    "type = 'window'\nallowed_lateness = '{}ms'\nemit = '{emit}'\n{grouping}",
                    window.lateness
                )
            }
            Kind::Session { gap, grouping } => writeln!(out, "type = 'window'\ngap = '{gap}ms'\n{grouping}"),
            Kind::Totals { retention, grouping } => {
                writeln!(out, "type = 'aggregate'\n{grouping}")?;
                retention.map_or(Ok(()), |retention| writeln!(out, "retention = '{retention}ms'"))
            }
            Kind::Trailing { size, grouping } => writeln!(out, "type = 'trailing'\nsize = '{size}ms'\n{grouping}"),
            Kind::Join { before, after, outer } => {
                writeln!(out, "type = 'join'\nleft_on = 'k'\nright_on = 'k'")?;
                let kind = ["inner", "left", "full"][outer];
                writeln!(out, "before = '{before}ms'\nafter = '{after}ms'\nkind = '{kind}'")
            }
            Kind::Flatten([l, r]) => writeln!(
                out,
                "type = 'map'\nselect = {{ k = 'coalesce({l}.k, {r}.k)', v = 'coalesce({l}.v, {r}.v)', u = '{r}.u' }}"
            ),
        }
    }
}

impl Pipeline {
    /// Whether a record of the stream can have the field.
    fn may_have(&self, stream: Stream, field: &str) -> bool {
        let (Stream::Step(id) | Stream::Late(id)) = stream else { return true };
        let step = &self.steps[id];
        let passed_on = || step.inputs.iter().any(|&input| self.may_have(input, field));
        match step.kind {
            _ if stream == Stream::Late(id) => passed_on(),
            Kind::Window(_, grouping) | Kind::Session { grouping, .. } | Kind::Totals { grouping, .. } => {
                ["u", "v"].contains(&field) || grouping.keys.contains(&field)
            }
            Kind::Flatten(_) => ["k", "u", "v"].contains(&field),
            Kind::Explode if field == "items" => false,
            _ => passed_on(),
        }
    }

    /// A step's keys. `check` refuses a field that cannot exist, so a null that is no constant takes its place.
    fn spell(&self, step: &Step) -> String {
        const NULL: &str = "nullif(kafka_offset(), kafka_offset())";
        let lacks = |inputs: &[Stream], field| !inputs.iter().any(|&input| self.may_have(input, field));
        let mut text = step.to_string();
        match (step.kind, step.inputs[0]) {
            (Kind::Join { .. }, _) => {
                for (side, _) in ["left", "right"].iter().zip(&step.inputs).filter(|(_, input)| lacks(&[**input], "k"))
                {
                    text = text.replace(&format!("{side}_on = 'k'"), &format!("{side}_on = '{NULL}'"));
                }
            }
            (Kind::Flatten(_), Stream::Step(join)) => {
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
            writeln!(out, "[sources.{name}] # partitions: {width}\ntopic = '{name}'\nevent_time = 't'")?;
            writeln!(out, "time_format = 'epoch_ms'\nout_of_orderness = '{}ms'", self.out_of_orderness)?;
            match self.idleness {
                Some((after, advance)) => writeln!(out, "idle_after = '{after}ms'\nadvance_when_idle = {advance}"),
                None => writeln!(out, "idle_after = 'never'"),
            }?;
            if self.partitioned {
                writeln!(out, "partitioned_by = 'p'")?;
            }
        }
        if self.has_table() {
            writeln!(out, "[sources.table]\ntopic = 'table'")?;
        }
        STEPS
            .iter()
            .zip(&self.steps)
            .try_for_each(|(name, step)| write!(out, "[steps.{name}]\n{}", self.spell(step)))?;
        for sink in &self.sinks {
            let name = &sink.name;
            writeln!(out, "[sinks.{name}]{}\ninput = {}", if sink.picky { " # picky" } else { "" }, sink.input)?;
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
