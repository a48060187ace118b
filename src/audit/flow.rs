//! What the records at each point of a pipeline depend on, beside what the sources hold.

use std::collections::BTreeSet;

use crate::plan::step::{MapBase, StepKind};
use crate::plan::{Role, SourceId, StageId, StepId};
use crate::worker::Pipeline;

#[derive(Clone, Default)]
pub struct Flow {
    pub sources: BTreeSet<SourceId>,
    /// Every stage that the records went through.
    pub stages: BTreeSet<StageId>,
    /// The same for sources, steps and sinks, as `steps.NAME`.
    pub components: BTreeSet<String>,
    /// Why timing may have changed anything about them.
    pub loose: Option<String>,
    /// The step whose results these are revisions of, and whether they are still as it made them.
    pub revised: Option<(StepId, bool)>,
    /// The last step that grouped them.
    pub grouped: Option<StepId>,
    /// They passed a `dedup` whose copies may come in any order.
    pub raced: bool,
    /// They depend on other records, or on a watermark.
    pub stateful: bool,
    pub order: Order,
}

/// Which records come in the same order in every run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// Those from one partition of a source.
    #[default]
    Origin,
    /// The same, but only those that a shuffle sent to one task.
    OriginInTask,
    /// A step's results for one group, or only those for one window of it.
    Group,
    Window,
    None,
}

impl Flow {
    pub fn loosen(&mut self, why: impl FnOnce() -> String) {
        self.loose.get_or_insert_with(why);
    }

    /// Adds another input of a union.
    pub fn join(&mut self, other: &Self) {
        if self.sources.is_empty() {
            return self.clone_from(other);
        }
        if self.revised.or(other.revised).is_some() {
            self.loosen(|| "it takes revisions together with other records, and their number depends on timing".into());
        }
        self.grouped = self.grouped.or(other.grouped);
        let is_apart = self.sources.is_disjoint(&other.sources) && self.grouped.is_none();
        let is_abreast = self.stages == other.stages && !self.stateful && !other.stateful;
        self.sources.extend(&other.sources);
        self.stages.extend(&other.stages);
        self.components.extend(other.components.iter().cloned());
        self.loose = self.loose.take().or_else(|| other.loose.clone());
        self.order = if self.order == other.order && (is_apart || is_abreast) { self.order } else { Order::None };
        self.raced |= other.raced;
        self.stateful |= other.stateful;
    }
}

/// Whether a step gives some results several times.
pub fn revises(kind: &StepKind) -> bool {
    matches!(kind, StepKind::Totals(_))
        || matches!(kind, StepKind::Window(window) if window.updates || window.allowed_lateness > 0)
}

/// Whether each of a stage's tasks gets its records in an order that no timing changes.
pub fn is_ordered(pipeline: &Pipeline<'_>, stage: StageId) -> bool {
    match pipeline.plan.stages[stage].upstream[..] {
        [] => true,
        [only] => pipeline.layout.widths[only] == 1 && is_ordered(pipeline, only),
        _ => false,
    }
}

/// Gives `each` every node, with what comes out of it.
pub fn trace(pipeline: &Pipeline<'_>, mut each: impl FnMut(StageId, Role, &Flow)) {
    let plan = pipeline.plan;
    let mut shuffled = vec![Flow::default(); plan.stages.len()];
    for (id, stage) in plan.stages.iter().enumerate() {
        let mut inputs = vec![Flow::default(); stage.nodes.len()];
        inputs[0] = std::mem::take(&mut shuffled[id]);
        inputs[0].stages.insert(id);
        for (index, node) in stage.nodes.iter().enumerate() {
            let mut flow = std::mem::take(&mut inputs[index]);
            flow.components.extend(plan.entry(node.role));
            let late = Flow { stateful: true, ..flow.clone() };
            match node.role {
                Role::Source(source) => _ = flow.sources.insert(source),
                Role::Send(_, to) | Role::Enqueue(_, to) => shuffled[to].join(&flow),
                Role::Step(step) => pass(pipeline, step, id, false, &mut flow),
                Role::Receive(step) => pass(pipeline, step, id, true, &mut flow),
                Role::Sink(_) | Role::Deliver(_) => {}
            }
            node.out.iter().for_each(|edge| inputs[edge.to].join(&flow));
            node.late.iter().for_each(|edge| inputs[edge.to].join(&late));
            if !matches!(node.role, Role::Send(..) | Role::Enqueue(..)) {
                each(id, node.role, &flow);
            }
        }
    }
}

fn pass(pipeline: &Pipeline<'_>, step: StepId, stage: StageId, is_shuffled: bool, flow: &mut Flow) {
    let Pipeline { plan, layout, .. } = pipeline;
    let (name, kind) = (&plan.steps[step].name, &plan.steps[step].kind);
    if let Some((revised, is_direct)) = &mut flow.revised {
        *is_direct = false;
        let keeps_the_last = matches!(kind, StepKind::Map(map) if {
            let (select, value) = match &map.base {
                MapBase::Select(select) => (&select[..], None),
                MapBase::Value(value) => (&[][..], Some(value)),
                MapBase::Input => (&[][..], None),
            };
            let mut exprs = select.iter().chain(&map.set).map(|(_, expr)| expr).chain(value);
            exprs.all(|expr| !expr.reads().sees("revision"))
        });
        if !keeps_the_last {
            let revised = &plan.steps[*revised].name;
            flow.loosen(|| format!("step {name} sees each revision of {revised}, and their number depends on timing"));
        }
    }
    let added = flow.sources.iter().find(|&&source| layout.widths[source] > layout.first_widths[source]);
    if let Some(&source) = added.filter(|_| kind.is_stateful()) {
        flow.loosen(|| format!("topic {} got more partitions while step {name} ran", plan.sources[source].topic));
    }
    let is_ordered = is_ordered(pipeline, stage);
    match kind {
        StepKind::Lookup(_) => flow.loosen(|| format!("step {name} looked up its table as it was at the time")),
        StepKind::Dedup(_) if !is_ordered && is_shuffled => flow.raced = true,
        StepKind::Dedup(_) | StepKind::Trailing(_) if !is_ordered => {
            flow.loosen(|| format!("step {name} depends on the order in which partitions were read"));
        }
        StepKind::Totals(totals) if !is_ordered && totals.retention.is_some() => {
            flow.loosen(|| {
                format!("when step {name} forgets a group depends on the order in which partitions were read")
            });
        }
        _ => {}
    }
    flow.order = match (kind, flow.order) {
        (StepKind::Window(_), _) if revises(kind) => Order::Window,
        (StepKind::Window(_) | StepKind::Session(_) | StepKind::Totals(_), _) => Order::Group,
        (StepKind::Join(_), _) => Order::None,
        (_, order) if !is_shuffled => order,
        // The copy that was kept may have been another partition's.
        (_, Order::Origin) if !flow.raced => Order::OriginInTask,
        _ => Order::None,
    };
    flow.stateful |= kind.is_stateful();
    if kind.grouping().is_some() && !matches!(kind, StepKind::Trailing(_)) {
        flow.grouped = Some(step);
    }
    if revises(kind) {
        flow.revised = Some((step, true));
    }
}
