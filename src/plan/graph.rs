//! The checks that need to see how sources, steps and sinks connect.

use std::collections::{BTreeSet, HashSet};

use super::read::names::{Input, Producer};
use super::read::sink::SinkDraft;
use super::read::source::SourceDraft;
use super::read::step::StepDraft;
use super::step::StepKind;

pub struct Graph<'a> {
    pub sources: Vec<SourceDraft<'a>>,
    /// In the order of the file.
    pub steps: Vec<StepDraft<'a>>,
    pub sinks: Vec<SinkDraft<'a>>,
    /// Whether some reference to a source or a step led nowhere.
    pub has_loose_ends: bool,
}

impl<'a> Graph<'a> {
    fn inputs(&self) -> impl Iterator<Item = &Input<'a>> {
        self.steps.iter().flat_map(|step| &step.inputs).chain(self.sinks.iter().flat_map(|sink| &sink.inputs))
    }

    /// The steps, each after all that it reads. Reports each cycle, and leaves out the edge that closes it.
    pub fn order(&self) -> Vec<usize> {
        #[derive(Clone, Copy, PartialEq)]
        enum Mark {
            New,
            OnPath,
            Placed,
        }
        let mut marks = vec![Mark::New; self.steps.len()];
        let mut order = Vec::new();
        for first in 0..self.steps.len() {
            if marks[first] != Mark::New {
                continue;
            }
            // A stack of our own, since a file has room for a chain that would overflow the thread's.
            let mut path = vec![(first, self.steps[first].inputs.iter())];
            while let Some((step, inputs)) = path.last_mut() {
                marks[*step] = Mark::OnPath;
                let Some(input) = inputs.next() else {
                    marks[*step] = Mark::Placed;
                    order.push(*step);
                    path.pop();
                    continue;
                };
                match input.from.step().map(|read| (read, marks[read])) {
                    Some((read, Mark::New)) => path.push((read, self.steps[read].inputs.iter())),
                    Some((read, Mark::OnPath)) => {
                        self.report_cycle(input, read, path.iter().rev().map(|(step, _)| *step))
                    }
                    _ => {}
                }
            }
        }
        order
    }

    /// `readers` starts with the step that has `input`, and each is read by the next.
    fn report_cycle(&self, input: &Input<'_>, start: usize, readers: impl Iterator<Item = usize>) {
        const MAX_SHOWN: usize = 12;
        let name = |step: usize| self.steps[step].name;
        let mut names = vec![name(start)];
        names.extend(readers.take_while(|&step| step != start).take(MAX_SHOWN).map(name));
        names.extend((names.len() > MAX_SHOWN).then_some("..."));
        names.push(name(start));
        input.item.error(
            format!("the steps form a cycle: {}", names.join(" -> ")),
            "change an input so that records flow one way, from sources to sinks",
        );
    }

    pub fn check_late_readers(&self) {
        for input in self.inputs() {
            let Producer::Late(step) = input.from else { continue };
            let step = &self.steps[step];
            if step.drop_late {
                input.item.error(
                    format!("nothing would arrive, since steps.{} has late = \"drop\"", step.name),
                    "remove that key, or this reader",
                );
            } else if step.table.is_some() && !step.accepts("late") {
                input.item.error(
                    format!("no record is ever late for steps.{}", step.name),
                    "read \".late\" of a dedup, window, trailing or join step",
                );
            }
        }
    }

    /// Refuses to aggregate results that replace earlier ones, however many steps lie between.
    pub fn check_revisions(&self, order: &[usize]) {
        // For each step, a step whose revisions are among what it takes in, and among what it gives out.
        let mut taken_in = vec![None; self.steps.len()];
        let mut given_out: Vec<Option<(&str, &str)>> = vec![None; self.steps.len()];
        for &id in order {
            let step = &self.steps[id];
            let revised = step.inputs.iter().find_map(|input| match input.from {
                Producer::Source(_) => None,
                Producer::Step(read) => Some((input, given_out[read]?)),
                Producer::Late(read) => Some((input, taken_in[read]?)),
            });
            match revised {
                Some((input, (origin, cause))) if step.accepts("aggregate") => input.item.error(
                    format!("steps.{origin} revises its results ({cause}), so aggregating them would count twice"),
                    format!(
                        "read the input of steps.{origin} instead, or make it a window that gives each result once"
                    ),
                ),
                _ => taken_in[id] = revised.map(|(_, origin)| origin),
            }
            let own = step.kind.as_ref().and_then(cause_of_revisions).map(|cause| (step.name, cause));
            given_out[id] = own.or(taken_in[id]);
        }
    }

    pub fn reads_origins(&self) -> bool {
        let mut uses =
            self.steps.iter().flat_map(|step| &step.uses).chain(self.sinks.iter().flat_map(|sink| &sink.uses));
        uses.any(|field| field.reads.origin)
    }

    pub fn warn_of_unread(&self) {
        let tables = self.steps.iter().filter_map(|step| match &step.kind {
            Some(StepKind::Lookup(lookup)) => Some(Producer::Source(lookup.table)),
            _ => None,
        });
        let read: HashSet<_> = self.inputs().map(|input| input.from).chain(tables).collect();
        let fix = "name it as the input of a step or a sink, or remove it";
        for (id, source) in self.sources.iter().enumerate() {
            if !read.contains(&Producer::Source(id)) {
                source.item.warn("nothing reads this source", fix);
            }
        }
        for (id, step) in self.steps.iter().enumerate() {
            if !read.contains(&Producer::Step(id)) && !read.contains(&Producer::Late(id)) {
                step.item.warn("nothing reads this step", fix);
            }
        }
    }

    /// For each source, the sources whose watermarks meet its own in some stateful step.
    pub fn peers(&self, order: &[usize]) -> Vec<BTreeSet<usize>> {
        let mut feeding = vec![BTreeSet::new(); self.steps.len()];
        let mut peers = vec![BTreeSet::new(); self.sources.len()];
        for &id in order {
            let mut sources = BTreeSet::new();
            for input in &self.steps[id].inputs {
                match input.from {
                    Producer::Source(source) => sources.extend([source]),
                    Producer::Step(read) | Producer::Late(read) => sources.extend(&feeding[read]),
                }
            }
            if self.steps[id].kind.as_ref().is_some_and(StepKind::is_stateful) {
                for &source in &sources {
                    peers[source].extend(&sources);
                }
            }
            feeding[id] = sources;
        }
        peers
    }
}

fn cause_of_revisions(kind: &StepKind) -> Option<&'static str> {
    match kind {
        StepKind::Window(window) if window.updates => Some("it has emit = \"updates\""),
        StepKind::Window(window) if window.allowed_lateness > 0 => Some("it has allowed_lateness"),
        StepKind::Totals(_) => Some("they are running totals"),
        _ => None,
    }
}
