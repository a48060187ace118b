//! Makes random pipelines of tables.

use super::{Generator, Times};
use crate::model::pick;
use crate::model::pipeline::{Changelog, Kind, Session, Sink, SinkKey, Step, Stream, TableJoin, Target, Top, Window};

/// A table or a stream that further steps may read.
#[derive(Clone, Copy)]
struct Open {
    stream: Stream,
    /// Fields that are never null, and in which no two rows agree in the end.
    unique: &'static [&'static str],
    times: Times,
    /// Whether its Kafka keys may leave out the window that a row is for.
    by_window: bool,
}

impl Generator<'_> {
    pub(super) fn add_tables(&mut self) {
        let unique = if self.pipeline.changelog.is_some() { &["id", "seat"][..] } else { &[] };
        let source = |&stream| Open { stream, unique, times: Times::Distinct, by_window: false };
        let mut open: Vec<_> = self.unread.iter().map(source).collect();
        if self.pipeline.changelog == Some(Changelog::Versions) {
            for open in &mut open {
                let kind = Kind::Dedup { retention: 1_000 * self.pipeline.unit, versioned: true };
                (open.stream, open.unique) = (self.push(kind, vec![open.stream]), &["id"]);
                self.add_witness(Some(SinkKey::Own));
            }
        }
        for _ in 0..self.rng.usize(1..=4) {
            let first = if self.one_in(3) { pick(self.rng, &open) } else { open[open.len() - 1] };
            let other = Some(pick(self.rng, &open)).filter(|other| other.stream != first.stream);
            let joins = self.pipeline.steps.iter().filter(|step| matches!(step.kind, Kind::TableJoin(_))).count();
            match other {
                Some(right) if joins < 2 && self.rng.bool() => open.extend(self.join_tables(first, right, joins)),
                _ => open.push(self.add_table_step(first, other)),
            }
        }
        for open in open {
            if self.unread.contains(&open.stream) {
                self.add_keyed_sink(open);
            }
        }
    }

    fn push(&mut self, kind: Kind, inputs: Vec<Stream>) -> Stream {
        let stream = Stream::Step(self.pipeline.steps.len());
        self.unread.retain(|stream| !inputs.contains(stream) || self.rng.u8(..3) == 0);
        self.unread.push(stream);
        self.pipeline.steps.push(Step { kind, inputs, drops_late: false });
        stream
    }

    fn add_keyed_sink(&mut self, open: Open) {
        let (mut target, mut key) = (Target::Kafka, None);
        if self.pipeline.is_table(open.stream) {
            key = Some(if open.by_window { SinkKey::OwnAndWindow } else { SinkKey::Own });
            if !open.unique.is_empty() && !self.one_in(3) {
                key = Some(SinkKey::Field(pick(self.rng, open.unique)));
                target = pick(self.rng, &[Target::Kafka, Target::TwoPhase, Target::Outbox]);
            }
        }
        let name = format!("out{}", self.pipeline.sinks.len());
        self.pipeline.sinks.push(Sink { name, input: open.stream, target, picky: false, key });
    }

    /// `earlier` counts the joins so far. Only the first may pair many with many, or there would be too many pairs.
    fn join_tables(&mut self, left: Open, right: Open, earlier: usize) -> Option<Open> {
        let foreign = right.unique.contains(&"id") && (earlier > 0 || !self.one_in(4));
        let is_small = |open: Open| self.pipeline.is_table(open.stream);
        if !foreign && (earlier > 0 || !(is_small(left) || is_small(right))) {
            return None;
        }
        let join = TableJoin { outer: self.rng.usize(..3), foreign };
        let keeps_id = foreign && join.outer < 2 && left.unique.contains(&"id");
        let pairs = self.push(Kind::TableJoin(join), vec![left.stream, right.stream]);
        let open = Open { stream: pairs, unique: &[], times: Times::Open, by_window: false };
        if self.one_in(3) {
            self.add_keyed_sink(open);
        }
        let stream =
            self.push(Kind::Flatten { sides: [left, right].map(|side| side.stream.name()), keeps_id }, vec![pairs]);
        Some(Open { stream, unique: if keeps_id { &["id"] } else { &[] }, ..open })
    }

    fn add_table_step(&mut self, first: Open, other: Option<Open>) -> Open {
        let is_table = self.pipeline.is_table(first.stream);
        let other = other.filter(|other| self.pipeline.is_table(other.stream) == is_table && self.rng.u8(..4) == 0);
        let times = other.map_or(first.times, |other| other.times.min(first.times).min(Times::Fixed));
        let has = |field| self.pipeline.may_have(first.stream, field);
        let (has_items, has_k, has_window) = (has("items"), has("k"), has("window_start"));
        let span = self.span(&[1, 2, 5, 12, 40]);
        let grouping = self.grouping(times);
        let (kind, mut open) = (self.rng.u8(..16), first);
        let kind = match kind {
            0 | 1 if other.is_none() => Kind::Filter,
            2 if other.is_none() => Kind::Increment(None),
            3 if other.is_none() && has_items => {
                (open.unique, open.by_window) = (&[], false);
                Kind::Explode(None)
            }
            4 if other.is_none() => Kind::Lookup { as_of: times > Times::Open && self.rng.bool() },
            5..9 if times > Times::Open => {
                open = Open { unique: &[], times: Times::Fixed, by_window: true, ..open };
                let (window, lateness) = (self.window(span), self.span(&[0, 2, 15]));
                match self.one_in(3) && !is_table {
                    true => Kind::Session(Session { lateness, ..self.session(span) }, grouping),
                    false => Kind::Window(Window { lateness, ..window }, grouping),
                }
            }
            9..12 => {
                let keys = match self.rng.u8(..4) {
                    0 | 1 if has_window => &["window_start"][..],
                    1..4 if has_k => &["k"],
                    _ => &[],
                };
                let unique = if other.is_some() { &[] } else { first.unique };
                let unique = if keys.is_empty() && self.rng.bool() { &["rank"] } else { unique };
                open = Open { unique, times: Times::Open, by_window: false, ..open };
                Kind::Top(Top { keys, limit: pick(self.rng, &[1, 2, 5]), has_ties: times == Times::Distinct })
            }
            _ => {
                open = Open { unique: &[], times: Times::Open, by_window: false, ..open };
                Kind::Totals { retention: None, grouping }
            }
        };
        if first.unique == ["rank"] && matches!(kind, Kind::Top(top) if !top.keys.is_empty()) {
            open.unique = &[];
        }
        Open { stream: self.push(kind, [first].iter().chain(&other).map(|input| input.stream).collect()), ..open }
    }
}
