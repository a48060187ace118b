//! The pre-shuffle half of a window: each record to its pane.

use super::Window;
use super::bounds::Bounds;
use crate::expr::{EvalError, Row};
use crate::model::notice::Notice;
use crate::steps::combiner::Combiner;
use crate::steps::operator::{PreShuffle, ShuffleWriter, Side, StepError};

pub struct WindowPreShuffle<'p> {
    plan: &'p Window,
    bounds: Bounds<'p>,
    combiner: Combiner<'p>,
}

impl<'p> WindowPreShuffle<'p> {
    pub fn new(plan: &'p Window) -> Self {
        Self { plan, bounds: Bounds::new(&plan.shape), combiner: Combiner::new(&plan.grouping) }
    }
}

impl PreShuffle for WindowPreShuffle<'_> {
    fn take(&mut self, _: Side, row: Row<'_>, writer: &mut dyn ShuffleWriter) -> Result<(), StepError> {
        let time = row.record.time;
        let outside = || EvalError::new(format!("the event time {time} is at the edge of the calendar"));
        let last = self.bounds.last_end(time.0).ok_or_else(outside)?;
        let expired = row.record.watermark.behind(self.plan.allowed_lateness).0;
        if last <= expired {
            return Err(StepError::Late);
        }
        let pane = [self.bounds.first_end_after(time.0.max(expired), last), last];
        if writer.is_catching_up() {
            return Ok(self.combiner.send_alone(row, pane, writer)?);
        }
        // This record revises a window. Let that close first, or its first result would depend on when commits fall.
        let watermark = row.record.watermark.0;
        if pane[0] <= watermark {
            let closed = if last <= watermark {
                last
            } else {
                self.bounds.first_end_after(watermark, last) - self.bounds.slide().unwrap_or(0)
            };
            if writer.would_close(closed) {
                self.combiner.flush(writer);
                writer.forward_watermark();
            }
        }
        let index = self.combiner.read(row, pane, writer)?;
        self.combiner.add(index, pane);
        Ok(())
    }

    fn inspect(&self, _: Side, row: Row<'_>) -> Vec<Notice> {
        self.combiner.inspect(row)
    }

    fn is_holding(&self) -> bool {
        self.combiner.is_holding()
    }

    fn flush(&mut self, writer: &mut dyn ShuffleWriter) {
        self.combiner.flush(writer);
    }
}
