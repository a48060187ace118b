//! `join`: pairs of records with equal keys and near times.

mod operator;

use super::operator::{Context, StepOperator};
use super::spec::{LateKey, Produces, Properties, State, StepSpec, StepType, TimeUse, Timing, list};
use crate::config::keys::{Declared, Keys, TypeKey, default, keys, link, required};
use crate::config::{KnownFields, Port, Table};
use crate::expr::Expr;

pub const TYPE: StepType = StepType {
    name: "join",
    keys: &Keys { title: "a join step", parts: &[TypeKey::ROWS, JoinKeys::ROWS, LateKey::ROWS] },
    read,
};

const KINDS: [(&str, [bool; 2]); 3] = [("inner", [false, false]), ("left", [true, false]), ("full", [true, true])];
const TIMES: [(&str, PairTime); 3] = [("later", PairTime::Later), ("left", PairTime::Left), ("right", PairTime::Right)];

keys! {
    struct JoinKeys {
        /// Two different sources or steps. Neither may be a list or `STEP.late`.
        left: String = link(Port::Left),
        right: String = link(Port::Right),
        /// An expression each, or two lists of one length. A null key matches nothing.
        left_on: Vec<Expr> = required("\"order_id\"", |item| item.key_expressions()).over(Port::Left),
        right_on: Vec<Expr> = required("\"order_id\"", |item| item.key_expressions()).over(Port::Right),
        /// How far before and after the left record the right one may be. Both ends count.
        before: i64 = default("\"0s\"", |item| item.duration()),
        after: i64 = default("\"0s\"", |item| item.duration()),
        /// `"left"` also gives each unmatched left record, with a null partner. `"full"` does so for both sides.
        kind: [bool; 2] = default("\"inner\"", |item| item.keyword("kind of join", &KINDS)),
        /// How far behind its watermark a record is still taken. Unmatched records wait that much longer.
        allowed_lateness: i64 = default("\"0s\"", |item| item.duration()),
        /// Whose event time a pair has: `"left"`, `"right"`, or that of the later record.
        time: PairTime = default("\"later\"", |item| item.keyword("value", &TIMES)),
    }
}

pub struct Join {
    /// The names of the two inputs, left first.
    pub names: [String; 2],
    /// The key of each side, left first. Both have the same length.
    pub on: [Vec<Expr>; 2],
    pub before: i64,
    pub after: i64,
    /// For each side, whether a record with no match comes out.
    pub keep_unmatched: [bool; 2],
    pub allowed_lateness: i64,
    pub time: PairTime,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PairTime {
    Later,
    Left,
    Right,
}

impl PairTime {
    /// A record with no partner has its own time.
    fn of(self, [left, right]: [Option<i64>; 2]) -> Option<i64> {
        match self {
            Self::Later => left.max(right),
            Self::Left => left.or(right),
            Self::Right => right.or(left),
        }
    }
}

fn read(table: &Table<'_>) -> Option<Box<dyn StepSpec>> {
    let keys = JoinKeys::read(table);
    if !table.mentions("before") && !table.mentions("after") {
        table.item.error(
            "the join does not say how far apart in time a pair may be",
            "add before, after or both: after = \"1h\" takes right records up to an hour after the left one",
        );
    }
    let on = [keys.left_on?, keys.right_on?];
    if on[0].len() != on[1].len() {
        let what = format!("the keys differ in length: left_on has {} and right_on has {}", on[0].len(), on[1].len());
        return table.get("right_on")?.refuse(what, "give both sides as many expressions, in the same order");
    }
    let names = [keys.left?, keys.right?];
    Some(Box::new(Join {
        names,
        on,
        before: keys.before?,
        after: keys.after?,
        keep_unmatched: keys.kind?,
        allowed_lateness: keys.allowed_lateness?,
        time: keys.time?,
    }))
}

impl StepSpec for Join {
    fn properties(&self) -> Properties {
        let Self { on: [left, right], before, after, .. } = self;
        let (kind, _) = KINDS.iter().find(|(_, keeps)| *keeps == self.keep_unmatched).expect("it was read from there");
        let (left, right) = (list(left), list(right));
        let fingerprint = format!("join; {kind}; left_on {left}; right_on {right}; before {before}ms; after {after}ms");
        Properties {
            state: Some(State { key_settings: &["left_on", "right_on"], keyed_by: Vec::new(), fingerprint }),
            produces: Produces::Pairs,
            revisions: None,
            aggregates: false,
            event_time: TimeUse::Waits,
            depends_on: Timing::Nothing,
            passes_tombstones: false,
        }
    }

    fn fields(&self, left: KnownFields, right: KnownFields) -> KnownFields {
        let mut known = KnownFields::exactly([]);
        known.set(&self.names[..1], left);
        known.set(&self.names[1..], right);
        known
    }

    fn preserves(&self, _: &Expr) -> bool {
        false
    }

    fn build<'p>(&'p self, _: &Context<'p>) -> StepOperator<'p> {
        StepOperator::Keyed(Box::new(operator::JoinPreShuffle::new(self)), Box::new(operator::JoinOperator::new(self)))
    }
}
