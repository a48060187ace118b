//! Lowers calls: of functions, of aggregates, and of what SQL gives a syntax of its own.

use sqlparser::ast::{
    self, DuplicateTreatment, Expr as Sql, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
    OrderBySort, TrimWhereField,
};

use super::CompileError;
use super::aggregate::{self, Syntax};
use super::cast::Type;
use super::functions;
use super::lower::{Lowered, Lowering};
use super::node::{Node, Op};
use crate::model::sortable::Direction;
use crate::model::value::Value;

impl Lowering<'_> {
    pub fn call(&mut self, call: &ast::Function) -> Lowered {
        let name = match call.name.0.as_slice() {
            [part] => part.as_ident().map(|name| name.value.to_lowercase()),
            _ => None,
        };
        let (Some(name), FunctionArguments::List(list)) = (name, &call.args) else {
            return Err(CompileError::new(
                "a function cannot be called on a field",
                "write lower(name), not name.lower()",
            ));
        };
        if call.over.is_some() {
            return Err(functions::hints::over(&name));
        }
        let is_aggregate = aggregate::NAMES.contains(&name.as_str());
        let has_clauses = (!is_aggregate && !list.clauses.is_empty())
            || !call.within_group.is_empty()
            || call.null_treatment.is_some();
        if has_clauses || call.parameters != FunctionArguments::None {
            return Err(CompileError::unsupported(&format!("a clause such as WITHIN GROUP on {name}()")));
        }
        let distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        let star = name == "count" && matches!(list.args[..], [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]);
        let takes_lambda = functions::takes_lambda(&name);
        let mut parameter = None;
        let args = list.args.iter().filter(|_| !star).enumerate().map(|(index, arg)| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)) => Ok(arg),
            // `tokens` has turned a lambda's arrow into that of a named argument.
            FunctionArg::ExprNamed { name: Sql::Identifier(name), arg: FunctionArgExpr::Expr(body), .. }
            | FunctionArg::Named { name, arg: FunctionArgExpr::Expr(body), .. }
                if takes_lambda && index == 1 =>
            {
                parameter = Some(name.value.clone());
                Ok(body)
            }
            _ => Err(CompileError::new(
                format!("{name}() takes plain values as arguments"),
                "remove the * or the argument's name",
            )),
        });
        let args = args.collect::<Result<Vec<_>, _>>()?;
        if is_aggregate {
            let (args, separator) = match (name.as_str(), &args[..]) {
                ("string_agg", [_, separator]) => (&args[..1], Some(self.node(separator)?)),
                ("string_agg", _) => {
                    return Err(CompileError::new(
                        "string_agg() takes a value and a separator",
                        "write string_agg(name, ', ')",
                    ));
                }
                (_, args) => (args, None),
            };
            let result = self.aggregate(&name, distinct, args, &list.clauses, call.filter.as_deref())?;
            return Ok(match separator {
                Some(separator) => Node::call(functions::builtin("array_to_string"), [result, separator]),
                None => result,
            });
        }
        let function = functions::find(&name)?;
        if distinct || call.filter.is_some() {
            return Err(CompileError::new(
                format!("{name}() is not an aggregate function"),
                "remove DISTINCT or FILTER",
            ));
        }
        if function.reads_record && self.may_read_own_record() && self.parameters.is_empty() {
            return self.own_record(&Sql::Function(call.clone()));
        }
        if function.reads_record && self.aggregates.is_some() {
            return Err(CompileError::new(
                format!("{name}() is outside any aggregate function"),
                format!("wrap it in one, as in max({name}(...))"),
            ));
        }
        function.check_count(args.len())?;
        if let (true, &[array, body]) = (takes_lambda, &args[..]) {
            let no_lambda =
                || CompileError::new(format!("the second argument of {name}() is a lambda"), function.usage());
            let array = self.node(array)?;
            self.parameters.push(parameter.ok_or_else(no_lambda)?);
            let body = self.node(body)?;
            self.parameters.pop();
            return Ok(Node::call(function, [array, body]));
        }
        let mut args = self.nodes(args)?;
        // PostgreSQL's sha256 gives bytes and ours gives hex, so `encode(sha256(x), 'hex')` would encode twice.
        if name == "encode" && matches!(args[0].op, Op::Call(inner, _) if matches!(inner.name(), "sha256" | "sha512")) {
            let digest = [args.remove(0), Node::literal("hex".to_owned())];
            args.insert(0, Node::call(functions::builtin("decode"), digest));
        }
        Ok(Node::call(function, args))
    }

    /// Whether this is outside any call, in a column whose results each belong to one record.
    pub fn may_read_own_record(&self) -> bool {
        self.aggregates.as_ref().is_some_and(|calls| calls.is_for_each_record)
    }

    /// A read of that record is a lag of zero.
    pub fn own_record(&mut self, read: &Sql) -> Lowered {
        let zero = Sql::value(ast::Value::Number("0".into(), false));
        self.aggregate("lag", false, &[read, &zero], &[], None)
    }

    fn aggregate(
        &mut self,
        name: &str,
        distinct: bool,
        args: &[&Sql],
        clauses: &[FunctionArgumentClause],
        filter: Option<&Sql>,
    ) -> Lowered {
        let Some(calls) = self.aggregates.take() else {
            return Err(match self.inside_aggregate {
                true => CompileError::new(
                    format!("{name}() is inside another aggregate function"),
                    "aggregate in two steps, the second reading the first",
                ),
                false if name == "lag" => CompileError::new(
                    "lag() reads an earlier record, and this expression sees only one",
                    "put it under `aggregate` in a trailing step",
                ),
                false => CompileError::new(
                    format!("{name}() is an aggregate function, and this expression sees one record"),
                    "put it under `aggregate` in a window, aggregate or trailing step",
                ),
            });
        };
        // The arguments are read from each record, where no lambda around the call is running.
        let parameters = std::mem::take(&mut self.parameters);
        self.inside_aggregate = true;
        let (args, filter) = (self.nodes(args.iter().copied())?, filter.map(|filter| self.node(filter)).transpose()?);
        let mut syntax = Syntax { name, distinct, args, order: Vec::new(), limit: None, filter };
        for clause in clauses {
            match clause {
                FunctionArgumentClause::OrderBy(keys) => {
                    for key in keys {
                        let descending = match key.options.sort {
                            Some(OrderBySort::Using(_)) => {
                                return Err(CompileError::unsupported("ORDER BY with USING"));
                            }
                            ref sort => *sort == Some(OrderBySort::Desc),
                        };
                        // As in PostgreSQL, NULL is above every value.
                        let nulls_first = key.options.nulls_first.unwrap_or(descending);
                        syntax.order.push((self.node(&key.expr)?, Direction { descending, nulls_first }));
                    }
                }
                FunctionArgumentClause::Limit(limit) => syntax.limit = Some(self.node(limit)?),
                _ => return Err(CompileError::unsupported(&format!("this clause in {name}()"))),
            }
        }
        let index = calls.add(syntax)?;
        (self.aggregates, self.inside_aggregate, self.parameters) = (Some(calls), false, parameters);
        Ok(Node::new(Op::Aggregate(index), []))
    }

    fn builtin<'s>(&mut self, name: &str, args: impl IntoIterator<Item = Option<&'s Sql>>) -> Lowered {
        let (function, args) = (functions::builtin(name), self.nodes(args.into_iter().flatten())?);
        function.check_count(args.len())?;
        Ok(Node::call(function, args))
    }

    pub fn special_call(&mut self, sql: &Sql) -> Lowered {
        match sql {
            Sql::Like { negated, any: false, expr, pattern, escape_char }
            | Sql::ILike { negated, any: false, expr, pattern, escape_char } => {
                let name = if matches!(sql, Sql::Like { .. }) { "LIKE" } else { "ILIKE" };
                Ok(self.builtin(name, [Some(&**expr), Some(pattern), escape_char.as_deref()])?.negated_if(*negated))
            }
            Sql::Array(array) => self.builtin("json_build_array", array.elem.iter().map(Some)),
            Sql::Position { expr, r#in } => self.builtin("strpos", [Some(&**r#in), Some(expr)]),
            Sql::Extract { field, expr, .. } => {
                let unit = field.to_string().trim_matches(['\'', '"']).to_lowercase();
                Ok(Node::call(functions::builtin("date_part"), [Node::literal(unit), self.node(expr)?]))
            }
            Sql::AtTimeZone { timestamp, time_zone } => {
                let mut time = self.node(timestamp)?;
                let (name, time) = match time.op {
                    Op::Cast(Type::Timestamp { zoned: false }) => ("TIMESTAMP AT TIME ZONE", time.args.remove(0)),
                    _ => ("timezone", time),
                };
                Ok(Node::call(functions::builtin(name), [self.node(time_zone)?, time]))
            }
            Sql::Substring { expr, substring_from: start, substring_for: count, .. } => {
                let mut args = vec![self.node(expr)?];
                args.push(start.as_ref().map_or(Ok(Node::literal(Value::Int(1))), |start| self.node(start))?);
                args.extend(self.nodes(count.as_deref())?);
                let by_pattern = count.is_none() && matches!(args[1].op, Op::Literal(Value::Text(_)));
                Ok(Node::call(functions::builtin(if by_pattern { "regexp_extract" } else { "substr" }), args))
            }
            Sql::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    Some(TrimWhereField::Both) | None => "btrim",
                };
                let characters = trim_characters.iter().flatten().map(Some);
                self.builtin(name, [Some(&**expr), trim_what.as_deref()].into_iter().chain(characters))
            }
            Sql::Tuple(_) => Err(CompileError::new("a list in parentheses is not a value", "write ARRAY[a, b]")),
            Sql::SimilarTo { .. } | Sql::RLike { .. } => {
                Err(CompileError::new("SIMILAR TO and RLIKE are not supported", "write text ~ 'pattern', or use LIKE"))
            }
            _ => Err(CompileError::unsupported("this kind of SQL")),
        }
    }
}
