//! `top`: the first rows of each group.

mod contenders;
mod operator;
mod pre_shuffle;

use super::grouping::group_keys;
use super::operator::{Context, StepOperator};
use super::spec::{
    Produces, Properties, Revisions, State, StepSpec, StepType, TimeUse, Timing, canonical, list, spares,
};
use super::table::{Column, Deletes, Flow, Inputs, ReadsAs, TableShape};
use crate::config::keys::{Declared, InputKey, Keys, TypeKey, keys, optional, or_empty, required};
use crate::config::{FieldPath, Item, KnownFields, Mistake, all};
use crate::expr::Expr;
use crate::model::sortable::Direction;

const RANK: &str = "rank";
/// A change can move every row of a ranking, so this bounds its cost.
const MAX_LIMIT: u32 = 10_000;

pub const TYPE: StepType = StepType {
    name: "top",
    keys: &Keys { title: "a top step", parts: &[TypeKey::ROWS, InputKey::ROWS, TopKeys::ROWS] },
    read: |table| {
        let TopKeys { group_by, order_by, limit, retention } = TopKeys::read(table);
        let (group_by, order_by, limit, retention) = (group_by?, order_by?, limit?.into(), retention?);
        if group_by.iter().any(|(name, _)| name == RANK) {
            return table
                .get("group_by")?
                .refuse("the name \"rank\" is taken by the field that this step adds", "give it another name with AS");
        }
        Some(Box::new(Top { group_by, order_by, limit, retention, input: Ranked::Records }))
    },
};

keys! {
    struct TopKeys {
        /// A list of fields or `"expression AS name"`.
        group_by: Vec<(String, Expr)> = or_empty("one group", group_keys),
        /// A list of expressions, each with `ASC` or `DESC` and with `NULLS FIRST` or `NULLS LAST` if need be. Nulls
        /// come last by default, and remaining ties are in event order.
        order_by: Vec<(Expr, Direction)> = required("[\"price DESC\", \"id\"]", |list| {
            all(list.at_least_one("expression")?.iter().map(sort_key))
        }),
        /// How many rows of each group come out, up to 10,000.
        limit: u32 = required("10", |item| item.integer(1..=MAX_LIMIT)),
        /// How long after its newest row a group is forgotten.
        retention: Option<i64> = optional("for ever", |item| item.positive_duration()),
    }
}

fn sort_key(item: &Item<'_>) -> Option<(Expr, Direction)> {
    /// Takes the last word off a text, if it is this one.
    fn without<'a>(text: &'a str, word: &str) -> Option<&'a str> {
        let (rest, last) = text.trim_end().rsplit_once(char::is_whitespace)?;
        last.eq_ignore_ascii_case(word).then_some(rest)
    }
    item.parse("an expression to sort by", |text| {
        let [first, last] = ["first", "last"].map(|place| without(without(text, place)?, "nulls"));
        let text = first.or(last).unwrap_or(text);
        let descending = without(text, "desc");
        let expr = item.embedded_expression(descending.or(without(text, "asc")).unwrap_or(text), None)?;
        if expr.constant().is_some() {
            return Err((
                "this is a constant, and so sorts nothing".into(),
                "name a field, as in \"price DESC\"".into(),
            ));
        }
        let direction = Direction { descending: descending.is_some(), nulls_first: first.is_some() };
        Ok((expr, direction))
    })
}

pub struct Top {
    group_by: Vec<(String, Expr)>,
    order_by: Vec<(Expr, Direction)>,
    limit: u64,
    retention: Option<i64>,
    input: Ranked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ranked {
    /// A record that is out of the ranking never comes back, so it is not kept.
    Records,
    /// The final results of windows, grouped by window. Each ranking comes out once.
    WindowResults,
    Rows,
}

impl Top {
    /// The group's expressions that are not already a field of that name, with their places among all of them.
    fn computed_fields(&self) -> impl Iterator<Item = (usize, FieldPath)> {
        let is_there = |name: &String, key: &Expr| key.as_path().is_some_and(|path| path.last() == Some(name));
        let computed = self.group_by.iter().enumerate().filter(move |(_, (name, key))| !is_there(name, key));
        computed.map(|(index, (name, _))| (index, vec![name.clone()]))
    }

    fn added_fields(&self) -> Vec<FieldPath> {
        self.computed_fields().map(|(_, path)| path).chain([vec![RANK.into()]]).collect()
    }
}

impl StepSpec for Top {
    fn connect(&mut self, inputs: Inputs<'_>) -> Result<Flow, Mistake> {
        if self.group_by.iter().any(|(_, key)| (inputs.is_window_bound)(key)) {
            self.input = Ranked::WindowResults;
            let what = "retention has no effect, since each ranking is dropped when its window closes";
            return self.retention.map_or(Ok(Flow::STREAM), |_| Err((what.into(), "remove that key".into())));
        }
        let mut key: Vec<_> = self.group_by.iter().map(|(_, key)| Column::of(key)).collect();
        self.computed_fields().for_each(|(index, path)| key[index] = Column::Field(path));
        key.push(Column::Field(vec![RANK.into()]));
        let (reads, deletes);
        (self.input, reads, deletes) = match inputs.changing() {
            Some(_) => (Ranked::Rows, ReadsAs::TakesBack, Deletes::ByKey),
            None => (Ranked::Records, ReadsAs::Versions, Deletes::Never),
        };
        let key_names = key.iter().map(Column::name).collect();
        let table = TableShape {
            key_names,
            key: Some(key),
            deletes,
            has_kafka_key: true,
            times_move: true,
            ..TableShape::default()
        };
        Ok(Flow { reads, gives: Some(table) })
    }

    fn properties(&self) -> Properties {
        let groups = self.group_by.iter().map(|(_, key)| key);
        let order = self.order_by.iter().map(|(key, Direction { descending, nulls_first })| {
            format!("{} {}{}", key.canonical(), u8::from(*descending), u8::from(*nulls_first))
        });
        let input = ["records", "window results", "rows"][self.input as usize];
        let fingerprint = format!(
            "top {} {input}; group_by {}; order_by {}",
            self.limit,
            list(groups.clone()),
            order.collect::<Vec<_>>().join(", ")
        );
        let is_final = self.input == Ranked::WindowResults;
        Properties {
            state: Some(State { key_settings: &["group_by"], keyed_by: canonical(groups), fingerprint }),
            produces: Produces::Groups(
                self.group_by.iter().map(|(name, _)| name.clone()).chain([RANK.into()]).collect(),
            ),
            revisions: (!is_final).then_some(Revisions { cause: "they are a ranking", are_numbered: false }),
            aggregates: true,
            event_time: TimeUse::Ignored,
            depends_on: if self.retention.is_some() { Timing::Expiry } else { Timing::Nothing },
            passes_tombstones: false,
        }
    }

    fn fields(&self, mut known: KnownFields, _: KnownFields) -> KnownFields {
        self.added_fields().iter().for_each(|path| known.set(path, KnownFields::default()));
        known
    }

    fn preserves(&self, partitioned_by: &Expr) -> bool {
        // A result has a new Kafka key and a new origin.
        partitioned_by.as_path().is_some() && spares(partitioned_by, &self.added_fields())
    }

    fn build<'p>(&'p self, context: &Context<'p>) -> StepOperator<'p> {
        StepOperator::Keyed(
            Box::new(pre_shuffle::TopPreShuffle::new(self)),
            Box::new(operator::TopOperator::new(context.name, self)),
        )
    }
}
