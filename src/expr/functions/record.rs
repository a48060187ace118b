//! Functions that give the parts of a record other than its fields.

use super::call::{Call, Outcome, Stop, fail};
use super::{Function, Run, function};
use crate::expr::EvalError;
use crate::expr::eval::Scope;
use crate::format::{self, fields};
use crate::model::moment::Moment;
use crate::model::record::Record;
use crate::model::value::Value;

pub const FUNCTIONS: &[Function] = &[
    reader(&["kafka_key"], "", key),
    reader(&["kafka_value"], "", |call| {
        let record = record(call)?;
        Ok(fields::read(record.value.ok_or(Stop::Null)?, record.format))
    }),
    reader(&["kafka_header"], "name", |call| {
        let bytes = record(call)?.headers.last(call.text(0)?.as_bytes()).ok_or(Stop::Null)?;
        Ok(std::str::from_utf8(bytes).map_or(Value::Bytes(bytes.into()), |text| Value::Text(text.into())))
    }),
    reader(&["kafka_topic"], "", |call| Ok(Value::Text(record(call)?.origin.topic.into()))),
    reader(&["kafka_partition"], "", |call| Ok(Value::Int(record(call)?.origin.partition.into()))),
    reader(&["kafka_offset"], "", |call| Ok(Value::Int(record(call)?.origin.offset))),
    reader(&["kafka_timestamp"], "", |call| time(record(call)?.timestamp.ok_or(Stop::Null)?)),
    reader(&["event_time"], "", |call| time(record(call)?.time.0)),
];

const fn reader(names: &'static [&'static str], parameters: &'static str, run: Run) -> Function {
    Function { reads_record: true, ..function(names, parameters, run) }
}

/// Fails at compile time, which is what keeps these functions from being folded.
fn record<'a>(call: &Call<'a, '_>) -> Result<&'a Record<'a>, Stop> {
    match call.scope.outermost() {
        Scope::Row(row) => Ok(row.record),
        _ => fail("there is no record here"),
    }
}

fn key<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    let record = record(call)?;
    let key = record.key.ok_or(Stop::Null)?;
    // Nothing has had to look at the key until now, so it may not be what key_format says.
    match format::validate(key, record.key_format) {
        Ok(()) => Ok(fields::read(key, record.key_format)),
        Err(error) => fail(format!("the key does not match key_format: {error}")),
    }
}

fn time(millis: i64) -> Outcome<'static> {
    Ok(Value::Time(Moment::from_units(millis, 1000).ok_or_else(EvalError::time_out_of_range)?))
}
