//! What a driver reads of a task's timelines, and what it does to them.

use super::Task;
use crate::engine::env::Env;
use crate::engine::marks::{Marks, Raise};
use crate::model::event_time::Watermark;
use crate::plan::Timeline;

impl Task<'_> {
    pub fn marks(&self, timeline: &Timeline) -> Marks {
        self.graph.nodes[timeline.node].component.marks
    }

    /// How many records a timeline has had. One that was set aside also shows that its producer is at work.
    pub fn records(&self, timeline: &Timeline) -> u64 {
        let counts = &self.graph.nodes[timeline.node].component.counts;
        counts.out + counts.set_aside
    }

    /// The lowest watermark that a step gets from a source's task.
    pub fn lowest_watermark(&self) -> Watermark {
        let timelines = self.plan.timelines_in(self.id.stage);
        timelines.map(|timeline| self.marks(timeline).watermark).min().unwrap_or(self.watermark)
    }

    /// Raises the watermark of the task's input, and with [`Watermark::END`] that of every timeline.
    pub fn raise(&mut self, watermark: Watermark, env: &mut Env) {
        if watermark > self.watermark {
            self.watermark = watermark;
            self.advance(false, env);
        }
    }

    /// The release sets out with the next commit.
    pub fn raise_timeline(&mut self, timeline: &Timeline, raise: Raise, env: &mut Env) {
        let marks = &mut self.graph.nodes[timeline.node].component.marks;
        (marks.watermark, marks.released) = (marks.watermark.max(raise.watermark), marks.released.max(raise.released));
        if timeline.step.is_none() {
            self.watermark = self.watermark.max(raise.watermark);
        }
        self.advance(false, env);
    }
}
