//! What a driver does for keyed lookups: it releases the records that wait, and sends rows that a lookup has missed.

use super::{Input, Task};
use crate::engine::env::Env;
use crate::engine::node::Operator;
use crate::format::decode::MissingSchema;
use crate::model::record::Record;
use crate::plan::{Role, Side};
use crate::steps::lookup::Lookup;
use crate::steps::lookup::key::table_key;
use crate::steps::operator::Waiting;

impl Task<'_> {
    /// The records that wait for a table, if the task is a keyed lookup's.
    pub fn waiting(&self) -> Waiting {
        self.graph.nodes[0].keyed().map(|keyed| keyed.operator.waiting()).unwrap_or_default()
    }

    /// Answers the records that wait, up to this many of all that the task has received.
    pub fn release_waiting(&mut self, received: u64, env: &mut Env) {
        if let Operator::Receive(keyed) = &mut self.graph.nodes[0].operator {
            keyed.operator.release_waiting(received);
            keyed.is_behind = true;
            self.resume(env);
        }
    }

    /// Gives a message of the task's source to the keyed lookups that `lacks` names, and to no other reader. A bad one
    /// is passed over, since only the first reading sets it aside.
    pub fn resend_row(
        &mut self,
        record: Record<'_>,
        lacks: impl Fn(&str) -> bool,
        env: &mut Env,
    ) -> Result<(), MissingSchema> {
        self.finish_backlog(env);
        let (plan, Input::Source(reader)) = (self.plan, &mut self.input) else { return Ok(()) };
        let (stage, nodes) = (&plan.stages[self.id.stage], &mut self.graph.nodes);
        reader.read_again(record, env, |row, env| {
            for edge in stage.nodes[0].out.iter().filter(|edge| plan.carries_rows(stage, edge)) {
                let Role::Send(step, _) = stage.nodes[edge.to].role else { continue };
                let is_good = |lookup: &Lookup| row.record.value.is_none() || table_key(lookup, row).is_ok();
                if lacks(&plan.steps[step].name) && plan.steps[step].downcast().is_some_and(is_good) {
                    let (node, later) = nodes[edge.to..].split_first_mut().expect("the stage has this node");
                    node.take(Side::Right, row, later, env);
                }
            }
        })
    }
}
