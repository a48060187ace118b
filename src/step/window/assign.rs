//! The front half of a window: each record to its pane.

use super::bounds::Bounds;
use crate::expr::{EvalError, Row};
use crate::plan::Side;
use crate::plan::step::Window;
use crate::step::combiner::Combiner;
use crate::step::{Front, Shipper, StepError};

pub struct Assign<'p> {
    plan: &'p Window,
    bounds: Bounds<'p>,
    combiner: Combiner<'p>,
}

impl<'p> Assign<'p> {
    pub fn new(plan: &'p Window) -> Self {
        Self { plan, bounds: Bounds::new(&plan.shape), combiner: Combiner::new(&plan.grouping) }
    }
}

impl Front for Assign<'_> {
    fn take(&mut self, _: Side, row: Row<'_>, shipper: &mut dyn Shipper) -> Result<(), StepError> {
        let time = row.record.time;
        let outside = || EvalError::new(format!("the event time {time} is at the edge of the calendar"));
        let last = self.bounds.last_end(time.0).ok_or_else(outside)?;
        let expired = row.record.watermark.behind(self.plan.allowed_lateness).0;
        if last <= expired {
            return Err(StepError::Late);
        }
        let pane = [self.bounds.first_end_after(time.0.max(expired), last), last];
        if shipper.is_catching_up() {
            return Ok(self.combiner.ship_alone(row, pane, shipper)?);
        }
        // This record revises a window. Let that close first, or its first result would depend on when commits fall.
        let watermark = row.record.watermark.0;
        if pane[0] <= watermark {
            let closed = if last <= watermark {
                last
            } else {
                self.bounds.first_end_after(watermark, last) - self.bounds.slide().unwrap_or(0)
            };
            if shipper.would_close(closed) {
                self.combiner.flush(shipper);
                shipper.promise();
            }
        }
        let index = self.combiner.read(row, pane, shipper)?;
        self.combiner.add(index, pane);
        Ok(())
    }

    fn is_holding(&self) -> bool {
        self.combiner.is_holding()
    }

    fn flush(&mut self, shipper: &mut dyn Shipper) {
        self.combiner.flush(shipper);
    }
}
