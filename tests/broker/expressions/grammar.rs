//! Reads `grammar.txt`, whose first lines say how, and draws expressions from it.

use std::collections::BTreeMap;

/// One expression, as each side is given it.
#[derive(Clone)]
pub struct Expression {
    pub semel: String,
    pub postgres: String,
}

impl Expression {
    pub fn same(text: &str) -> Self {
        Self { semel: text.into(), postgres: text.into() }
    }

    fn parenthesized(&self) -> Self {
        Self { semel: format!("({})", self.semel), postgres: format!("({})", self.postgres) }
    }
}

pub struct Rule {
    pub kind: String,
    pub semel: String,
    postgres: Option<String>,
    pub differences: Vec<String>,
}

/// A field of the record, which is a column in PostgreSQL.
pub struct Field {
    pub name: String,
    pub sql_type: String,
    json: String,
}

struct Excuse {
    side: String,
    message: String,
    difference: String,
    is_general: bool,
}

pub type Pools = BTreeMap<String, Vec<Expression>>;

#[derive(Default)]
pub struct Grammar {
    pub fields: Vec<Field>,
    pub leaves: Pools,
    pub rules: Vec<Rule>,
    words: BTreeMap<String, Vec<String>>,
    excuses: Vec<Excuse>,
}

impl Grammar {
    pub fn read() -> Self {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/expressions/grammar.txt");
        let mut grammar = Self::default();
        let text = std::fs::read_to_string(path).unwrap().replace("\n    ", " ");
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (line, differences) = line.split_once(" ## ").unwrap_or((line, ""));
            let (head, body) = line.split_once(": ").expect(line);
            let (head, items) = (head.split(' ').collect::<Vec<_>>(), body.split(" ; "));
            match head[..] {
                ["values", kind, sql_type] => items.for_each(|json| grammar.add_value(kind, sql_type, json)),
                ["words", kind] => _ = grammar.words.insert(kind.into(), items.map(String::from).collect()),
                [scope @ ("always" | "sometimes"), side] => grammar.excuses.extend(items.map(|message| Excuse {
                    side: side.into(),
                    message: message.into(),
                    difference: differences.into(),
                    is_general: scope == "always",
                })),
                [kind] => grammar.rules.extend(items.map(|rule| {
                    let (semel, postgres) = rule.split_once(" => ").map_or((rule, None), |(a, b)| (a, Some(b.into())));
                    let differences = differences.split_terminator(", ").map(String::from).collect();
                    Rule { kind: kind.into(), semel: semel.into(), postgres, differences }
                })),
                _ => panic!("{line}"),
            }
        }
        grammar
    }

    /// Adds a value twice: as a field, and as a constant.
    fn add_value(&mut self, kind: &str, sql_type: &str, json: &str) {
        let name = format!("{kind}_{}", self.fields.len());
        let quoted = |text: &str| format!("'{}'", text.replace('\'', "''"));
        let constant = match serde_json::from_str::<String>(json) {
            Ok(text) => quoted(&text),
            Err(_) if json.starts_with(['[', '{']) => format!("{}::jsonb", quoted(json)),
            Err(_) => json.into(),
        };
        let collation = if sql_type.starts_with("text") { " COLLATE unicode_bytes" } else { "" };
        let leaves = self.leaves.entry(kind.into()).or_default();
        leaves.push(Expression::same(&name));
        if !sql_type.ends_with("[]") {
            leaves.push(Expression { postgres: format!("({constant})::{sql_type}{collation}"), semel: constant });
        }
        self.fields.push(Field { name, sql_type: format!("{sql_type}{collation}"), json: json.into() });
    }

    /// The record in which each field has its own value.
    pub fn record(&self) -> String {
        self.record_from(|field| field)
    }

    /// Records in which each field has the value of any field of its kind.
    pub fn shuffled_records(&self, random: &mut fastrand::Rng) -> Vec<String> {
        let kind = |field: &Field| field.name.rsplit_once('_').unwrap().0.to_owned();
        let mut record = || {
            self.record_from(|field| {
                random
                    .choice(self.fields.iter().filter(|other| kind(other) == kind(field)).collect::<Vec<_>>())
                    .unwrap()
            })
        };
        (0..4).map(|_| record()).collect()
    }

    fn record_from<'a>(&'a self, mut source: impl FnMut(&'a Field) -> &'a Field) -> String {
        let members = self.fields.iter().map(|field| format!("\"{}\":{}", field.name, source(field).json));
        format!("{{{}}}", members.collect::<Vec<_>>().join(","))
    }

    /// The expression with the value of each field after its name, for a report.
    pub fn with_values(&self, expression: &Expression) -> Expression {
        let show = |text: String, Field { name, json, .. }: &Field| {
            text.replace(&format!("({name})"), &format!("({name}={json})"))
        };
        Expression { semel: self.fields.iter().fold(expression.semel.clone(), show), ..expression.clone() }
    }

    /// `None` while nothing of a kind that the rule needs has been made.
    pub fn draw(&self, rule: &Rule, pools: &Pools, random: &mut fastrand::Rng) -> Option<Expression> {
        let (mut drawn, mut operands) = (Expression::same(""), Vec::new());
        // Splitting at the marks puts each kind at an odd place.
        for (place, piece) in rule.semel.split(['«', '»']).enumerate() {
            let part = match (place % 2, self.words.get(piece), self.leaves.get(piece)) {
                (0, ..) => Expression::same(piece),
                (_, Some(words), _) => Expression::same(random.choice(words)?),
                (_, _, Some(leaves)) if random.bool() => random.choice(leaves)?.parenthesized(),
                _ => random.choice(pools.get(piece)?)?.parenthesized(),
            };
            drawn.semel += &part.semel;
            drawn.postgres += &part.postgres;
            operands.extend((place % 2 == 1).then_some(part.postgres));
        }
        if let Some(form) = &rule.postgres {
            let fill = |(place, piece): (usize, &str)| match place % 2 {
                0 => piece.to_owned(),
                _ => operands[piece.parse::<usize>().unwrap()].clone(),
            };
            drawn.postgres = form.split(['«', '»']).enumerate().map(fill).collect();
        }
        Some(drawn)
    }

    /// Whether the manual explains an error that only one side gave.
    pub fn excuses(&self, side: &str, error: &str, rule: &Rule) -> bool {
        let mut applying = self.excuses.iter().filter(|it| it.is_general || rule.differences.contains(&it.difference));
        applying.any(|excuse| excuse.side == side && error.contains(&excuse.message))
    }

    /// The name of every difference that is allowed for.
    pub fn differences(&self) -> impl Iterator<Item = &String> {
        self.rules.iter().flat_map(|rule| &rule.differences).chain(self.excuses.iter().map(|excuse| &excuse.difference))
    }

    /// The text of every rule and every word.
    pub fn written(&self) -> impl Iterator<Item = &String> {
        self.rules.iter().map(|rule| &rule.semel).chain(self.words.values().flatten())
    }
}
