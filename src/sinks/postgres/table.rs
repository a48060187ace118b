//! What the catalog says about a sink's table.

use super::session::{Session, Trouble};
use super::spec::{PostgresSink, TableName};
use super::values::Kind;
use super::{identifier, literal};
use crate::config::wording::{quoted, suggest};
use crate::steps::table::TableShape;

pub struct Table {
    /// With its schema, and quoted as SQL needs.
    pub name: String,
    pub schema: String,
    /// The columns that the sink may write, in the table's order.
    pub columns: Vec<Column>,
    /// Indexes into `columns`.
    pub key: Vec<usize>,
    /// COPY ignores rules, and refuses views and row-level security.
    pub takes_copy: bool,
    pub is_unlogged: bool,
    /// Whether it refers to a table, or any table refers to it.
    pub has_foreign_keys: bool,
    /// What [`Self::signature_query`] gave before all this was read.
    pub signature: String,
}

pub struct Column {
    pub name: String,
    /// The type to cast text to. It has no length and is no domain, since an explicit cast would cut text short in
    /// silence where an assignment refuses it.
    pub cast: String,
    pub kind: Kind,
    pub is_array: bool,
    pub has_default: bool,
    /// It is GENERATED ALWAYS AS IDENTITY, so it cannot be updated.
    pub is_identity: bool,
    /// It is NOT NULL and has no default.
    pub is_required: bool,
}

/// The column that a name means: the one spelt the same, or else the one that SQL would fold it to.
pub fn find(columns: &[Column], name: &str) -> Option<usize> {
    let position = |name: &str| columns.iter().position(|column| column.name == name);
    position(name).or_else(|| position(&name.to_ascii_lowercase()))
}

impl Table {
    /// A query whose one value changes when any column does, or when the table is replaced.
    pub fn signature_query(name: &str) -> String {
        format!(
            "SELECT string_agg(concat_ws('.', attrelid, attnum, xmin), ' ' ORDER BY attnum) \
             FROM pg_attribute WHERE attrelid = to_regclass({}) AND attnum > 0",
            literal(name)
        )
    }

    /// The sink's only table, or that of a route. A route is taken as it is spelt, or else as SQL would fold it.
    pub fn read(session: &Session, config: &PostgresSink, route: Option<&str>) -> Result<Self, Trouble> {
        Self::find(session, config, route)?.ok_or_else(|| match route {
            Some(route) => Trouble::Unfit(format!("there is no table {route}"), "create it".into()),
            None => Trouble::Unfit(
                format!("there is no table {}", config.table.written),
                "create it, or correct `table`; name its schema if that is not on the search path".into(),
            ),
        })
    }

    /// The same, but `None` if there is no such table.
    pub fn find(session: &Session, config: &PostgresSink, route: Option<&str>) -> Result<Option<Self>, Trouble> {
        let TableName { folded, exact, .. } = &config.table;
        let spellings = route.map_or([folded.clone(), exact.clone()], |route| config.table.spellings(route));
        let [first, second] =
            spellings.map(|parts| literal(&parts.iter().map(|part| identifier(part)).collect::<Vec<_>>().join(".")));
        let found = session.ask(&format!(
            "SELECT c.oid, quote_ident(nspname), quote_ident(relname), relkind, relpersistence, \
                    relrowsecurity OR relhasrules, \
                    EXISTS (SELECT FROM pg_constraint WHERE contype = 'f' AND c.oid IN (conrelid, confrelid)) \
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
             WHERE c.oid = coalesce(to_regclass({first}), to_regclass({second})) AND relkind IN ('r', 'p', 'v')"
        ))?;
        let Some([oid, schema, name, kind, persistence, is_guarded, has_foreign_keys]) =
            found.first().map(Vec::as_slice)
        else {
            return Ok(None);
        };
        let name = format!("{schema}.{name}");
        let signature = session.ask(&Self::signature_query(&name))?.concat().concat();
        let mut columns = read_columns(session, oid, kind == "v")?;
        if !config.columns.is_empty() {
            columns = choose_columns(&name, columns, config)?;
        }
        let own_key =
            config.mirrored.as_ref().map(|input| read_key(session, (oid, &name), config, input)).transpose()?;
        let key =
            own_key.as_ref().unwrap_or(&config.primary_key).iter().map(|wanted| position(&name, &columns, wanted));
        Ok(Some(Self {
            key: key.collect::<Result<_, _>>()?,
            name,
            schema: schema.clone(),
            columns,
            takes_copy: kind != "v" && is_guarded == "f",
            is_unlogged: persistence != "p",
            has_foreign_keys: has_foreign_keys == "t",
            signature,
        }))
    }
}

/// The columns of a table's primary key, by which the changes to `input` are to be applied.
fn read_key(
    session: &Session,
    (oid, name): (&str, &str),
    config: &PostgresSink,
    input: &TableShape,
) -> Result<Vec<String>, Trouble> {
    let query = format!(
        "SELECT attname FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey) \
         WHERE conrelid = {oid} AND contype = 'p' ORDER BY attnum"
    );
    let key = session.ask(&query)?.concat();
    if key.is_empty() {
        let fix = "give it one, or set the sink's `primary_key`";
        return Err(Trouble::Unfit(format!("{name} has no primary key to apply changes by"), fix.into()));
    }
    let why = if let Some(part) = config.missing_part(input, &key) {
        format!("the primary key of {name} lacks {part}, so two rows of the input could be taken for one")
    } else if let Some(column) = key.iter().find(|column| config.may_change(input, column)) {
        format!("the primary key of {name} has the column {column}, which can change while a row keeps its own key")
    } else {
        return Ok(key);
    };
    let fix = format!("key the table by {}, or set the sink's `primary_key`", input.key_names.join(", "));
    Err(Trouble::Unfit(why, fix))
}

/// Every column that is not generated.
fn read_columns(session: &Session, table: &str, is_view: bool) -> Result<Vec<Column>, Trouble> {
    let rows = session.ask(&format!(
        "WITH RECURSIVE layer AS ( \
           SELECT attnum, attname, attidentity, atttypid AS type, atttypmod AS size, \
                  atthasdef OR attidentity <> '' AS filled, attnotnull AS needed \
           FROM pg_attribute WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped AND attgenerated = '' \
           UNION ALL \
           SELECT attnum, attname, attidentity, typbasetype, typtypmod, filled OR typdefault IS NOT NULL, \
                  needed OR typnotnull \
           FROM layer JOIN pg_type ON oid = type WHERE typtype = 'd') \
         SELECT attname, format_type(type, -1), \
                (SELECT typname FROM pg_type \
                 WHERE oid = coalesce(nullif(e.typbasetype, 0), e.oid, type) AND typtype = 'b'), \
                greatest(size, e.typtypmod), e.oid IS NOT NULL, filled, needed, attidentity, \
                strpos(1.5::money::text, '1,5') > 0 \
         FROM layer JOIN pg_type t ON t.oid = type AND t.typtype <> 'd' LEFT JOIN pg_type e ON e.typarray = type \
         ORDER BY attnum"
    ))?;
    let columns = rows.into_iter().map(|row| {
        let [name, cast, element, size, is_array, has_default, not_null, identity, has_comma] =
            row.try_into().expect("nine were selected");
        // A view hides the defaults of the table behind it.
        let has_default = has_default == "t" || is_view;
        let kind = Kind::of_type(&element, size.parse().unwrap_or(0), has_comma == "t");
        Column {
            name,
            cast,
            kind,
            is_array: is_array == "t",
            has_default,
            is_identity: identity == "a",
            is_required: not_null == "t" && !has_default,
        }
    });
    Ok(columns.collect())
}

fn position(table: &str, columns: &[Column], name: &str) -> Result<usize, Trouble> {
    find(columns, name).ok_or_else(|| {
        let fix = suggest(name, columns.iter().map(|column| column.name.as_str()));
        let why = format!("{table} has no column {} that can be written", quoted(name));
        Trouble::Unfit(why, format!("add it, or {fix}"))
    })
}

fn choose_columns(table: &str, columns: Vec<Column>, config: &PostgresSink) -> Result<Vec<Column>, Trouble> {
    let mut is_chosen = vec![false; columns.len()];
    for (name, _) in &config.columns {
        if std::mem::replace(&mut is_chosen[position(table, &columns, name)?], true) {
            let why = format!("`columns` gives the column {} twice", quoted(name));
            return Err(Trouble::Unfit(why, "remove one".into()));
        }
    }
    if let Some((column, _)) = columns.iter().zip(&is_chosen).find(|(column, chosen)| column.is_required && !**chosen) {
        let name = quoted(&column.name);
        let why = format!("the column {name} of {table} is NOT NULL and has no default, so every row would be refused");
        return Err(Trouble::Unfit(why, "add it to `columns`, or give it a default".into()));
    }
    Ok(columns.into_iter().zip(is_chosen).filter_map(|(column, chosen)| chosen.then_some(column)).collect())
}
