//! Functions of times. They work in UTC unless they are given a zone.

use jiff::Timestamp;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;

use super::call::{Call, Outcome, Stop, expected, fail};
use super::{Function, Prepared, function, template};
use crate::expr::cast::Type;
use crate::expr::{EvalError, convert};
use crate::model::decimal::Decimal;
use crate::model::interval::{self, Interval};
use crate::model::moment::{DAY_SECONDS, Moment, SECOND_NANOS};
use crate::model::time::{self, Reading, TimeFormat};
use crate::model::value::Value;

pub const FUNCTIONS: &[Function] = &[
    function(&["date_trunc"], "unit, time[, zone]", date_trunc)
        .prepared_by(|call| check_then_zone(call, 0, |unit| truncation(unit).map(drop))),
    function(&["date_part"], "part, time[, zone]", date_part)
        .prepared_by(|call| check_then_zone(call, 0, |name| part_of_time(name, sample(), sample()).map(drop))),
    function(&["date_bin"], "stride, time[, origin]", date_bin),
    function(&["timezone"], "zone, time", |call| at_time_zone(call, call.value(1)?))
        .prepared_by(|call| zone(call, 0).map(Prepared::Zone)),
    // `x::timestamp AT TIME ZONE` is one call, because the canonical text that checkpoints hold has no cast in it.
    function(&["timezone", "TIMESTAMP AT TIME ZONE"], "zone, time", |call| {
        at_time_zone(call, Type::Timestamp { zoned: false }.cast(call.value(1)?)?)
    })
    .prepared_by(|call| zone(call, 0).map(Prepared::Zone)),
    function(&["to_timestamp"], "value[, format]", to_timestamp).prepared_by(check_format),
    function(&["to_date", "date"], "value[, format]", |call| {
        Ok(Value::Date(if call.has(1) { read(call)?.midnight() } else { convert::date(&call.value(0)?)? }))
    })
    .prepared_by(check_format),
    function(&["to_char", "strftime"], "time, format[, zone]", to_char).prepared_by(|call| {
        check_then_zone(call, 1, |format| template::format(format, &broken_down(sample(), TimeZone::UTC)?).map(drop))
    }),
    function(&["make_date"], "year, month, day", |call| {
        let (year, month, day) = (call.integer(0)?, call.integer(1)?, call.integer(2)?);
        Moment::from_date(year, month, day)
            .map_or_else(|| fail(format!("date {year}-{month}-{day} does not exist")), |date| Ok(Value::Date(date)))
    }),
    function(&["epoch_ms"], "time", |call| Ok(Value::Int(call.moment(0)?.millis()))),
];

fn in_range(moment: Option<Moment>) -> Result<Moment, Stop> {
    Ok(moment.ok_or_else(EvalError::time_out_of_range)?)
}

/// A time to try constant arguments on.
fn sample() -> Moment {
    Moment::new(0, 0).expect("the epoch is in range")
}

/// Checks one argument if it is a constant, and looks up the zone in the third.
fn check_then_zone(call: &Call<'_, '_>, index: usize, check: fn(&str) -> Result<(), Stop>) -> Result<Prepared, Stop> {
    match call.text(index).and_then(|text| check(&text)) {
        Ok(()) | Err(Stop::Null) => zone(call, 2).map(Prepared::Zone),
        Err(failed) => Err(failed),
    }
}

fn zone(call: &Call<'_, '_>, index: usize) -> Result<TimeZone, Stop> {
    match call.prepared {
        Prepared::Zone(zone) => Ok(zone.clone()),
        _ if !call.has(index) => Ok(TimeZone::UTC),
        _ => {
            let name = call.text(index)?;
            crate::model::time::zone(&name).map_or_else(|| expected("a time zone such as 'Europe/Berlin'", &name), Ok)
        }
    }
}

/// A time as the instant that it is, and as the clocks of a zone show it. One with no offset is in that zone already.
fn locate(value: &Value<'_>, zone: &TimeZone) -> Result<(Moment, Moment), Stop> {
    match convert::reading(value)? {
        Reading::Instant(moment) | Reading::Local(moment) if *zone == TimeZone::UTC => Ok((moment, moment)),
        Reading::Instant(instant) => Ok((instant, in_range(instant.to_local(zone))?)),
        Reading::Local(local) => Ok((in_range(local.to_utc(zone))?, local)),
    }
}

fn at_time_zone<'a>(call: &Call<'a, '_>, time: Value<'a>) -> Outcome<'a> {
    let zone = zone(call, 0)?;
    Ok(match convert::reading(&time)? {
        Reading::Instant(instant) => Value::LocalTime(in_range(instant.to_local(&zone))?),
        Reading::Local(local) => Value::Time(in_range(local.to_utc(&zone))?),
    })
}

fn truncation(unit: &str) -> Result<Interval, Stop> {
    match Interval::unit(unit).or_else(|| Interval::unit(&unit.to_lowercase())) {
        Some(unit) => Ok(unit),
        None => expected("microsecond, millisecond, second, minute, hour, day, week, month, quarter or year", unit),
    }
}

fn floor(moment: Moment, origin_nanos: i128, stride_micros: i64) -> Option<Moment> {
    Moment::from_nanos(moment.nanos() - (moment.nanos() - origin_nanos).rem_euclid(i128::from(stride_micros) * 1000))
}

fn date_trunc<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    const FIRST_MONDAY: i128 = 4 * DAY_SECONDS as i128 * SECOND_NANOS;
    let (unit, time, zone) = (truncation(&call.text(0)?)?, call.value(1)?, zone(call, 2)?);
    let (instant, local) = locate(&time, &zone)?;
    let start = in_range(match i64::from(unit.months) {
        0 => floor(local, FIRST_MONDAY, unit.micros),
        months => {
            let (year, month, _) = local.date();
            Moment::from_date(year, month - (month - 1) % months, 1)
        }
    })?;
    // PostgreSQL takes a date for an instant here.
    if !call.has(2) && !matches!(time, Value::Date(_)) {
        return Ok(convert::reading(&time)?.moved_to(start));
    }
    // Keeping the offset keeps apart the two hours that share a name when the clocks go back.
    let keeps_offset = !call.has(2) || (unit.months == 0 && unit.micros < interval::DAY);
    Ok(Value::Time(in_range(match keeps_offset {
        true => start.plus_seconds(instant.seconds() - local.seconds()),
        false => start.day_start(&zone),
    })?))
}

fn date_bin<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    let (stride, time) = (convert::interval(&call.value(0)?)?, call.value(1)?);
    if stride.months != 0 || stride.micros <= 0 {
        return fail("the stride must be above zero, with no months or years");
    }
    let origin = if call.has(2) { call.moment(2)?.nanos() } else { 0 };
    let reading = convert::reading(&time)?;
    Ok(reading.moved_to(in_range(floor(reading.moment(), origin, stride.micros))?))
}

fn date_part<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    let (name, value) = (call.text(0)?, call.value(1)?);
    if let Value::Interval(interval) = value {
        return part_of_interval(&name, interval);
    }
    let (instant, local) = locate(&value, &zone(call, 2)?)?;
    part_of_time(&name, instant, local)
}

fn fraction(mantissa: i128, scale: u32) -> Outcome<'static> {
    Ok(Decimal::new(mantissa, scale).ok_or_else(EvalError::overflow)?.trimmed().into())
}

/// The parts that a time of day and an interval share, given the nanoseconds past the whole days.
fn part_of_clock(name: &str, nanos: i128) -> Option<Outcome<'static>> {
    let minutes = nanos / (60 * SECOND_NANOS);
    let (mantissa, scale) = match name {
        "hour" | "hours" => (minutes / 60, 0),
        "minute" | "minutes" => (minutes % 60, 0),
        "second" | "seconds" => (nanos % (60 * SECOND_NANOS), 9),
        "millisecond" | "milliseconds" => (nanos % (60 * SECOND_NANOS), 6),
        "microsecond" | "microseconds" => (nanos % (60 * SECOND_NANOS), 3),
        _ => return None,
    };
    Some(fraction(mantissa, scale))
}

fn part_of_time(name: &str, instant: Moment, local: Moment) -> Outcome<'static> {
    let date = local.to_civil().date();
    Ok(Value::Int(match name {
        "epoch" => return fraction(instant.nanos(), 9),
        "year" | "years" => date.year().into(),
        "quarter" => (i64::from(date.month()) + 2) / 3,
        "month" | "months" => date.month().into(),
        "day" | "days" => date.day().into(),
        "doy" => date.day_of_year().into(),
        "dow" => date.weekday().to_sunday_zero_offset().into(),
        "isodow" => date.weekday().to_monday_one_offset().into(),
        "week" | "weeks" => date.iso_week_date().week().into(),
        "isoyear" => date.iso_week_date().year().into(),
        _ if name.bytes().any(|byte| byte.is_ascii_uppercase()) => {
            return part_of_time(&name.to_ascii_lowercase(), instant, local);
        }
        _ => {
            let parts = "epoch, year, quarter, month, week, day, hour, minute, second, millisecond, microsecond, dow, \
                         isodow, doy or isoyear";
            return part_of_clock(name, local.nanos() - local.midnight().nanos())
                .unwrap_or_else(|| expected(parts, name));
        }
    }))
}

fn part_of_interval(name: &str, length: Interval) -> Outcome<'static> {
    let (years, months) = (i64::from(length.months / 12), i64::from(length.months % 12));
    match &*name.to_ascii_lowercase() {
        // PostgreSQL counts a year as 365.25 days, which is 126 hours more than twelve months.
        "epoch" => fraction(length.length() + i128::from(years) * i128::from(126 * interval::HOUR), 6),
        "year" | "years" => Ok(Value::Int(years)),
        "month" | "months" => Ok(Value::Int(months)),
        "day" | "days" => Ok(Value::Int(length.micros / interval::DAY)),
        other => part_of_clock(other, i128::from(length.micros % interval::DAY) * 1000)
            .unwrap_or_else(|| expected("a part that an interval has, such as epoch", name)),
    }
}

/// A unit as `time_format` names it, a strftime pattern or a template.
fn time_format(format: &str) -> Result<TimeFormat, Stop> {
    if format.starts_with("epoch_") {
        return TimeFormat::parse(format).or_else(|_| expected("epoch_s, epoch_ms, epoch_us or epoch_ns", format));
    }
    Ok(TimeFormat::Pattern(template::to_pattern(format).into_owned()))
}

fn check_format(call: &Call<'_, '_>) -> Result<Prepared, Stop> {
    if !call.has(1) {
        return Ok(Prepared::Nothing);
    }
    let format = time_format(&call.text(1)?)?;
    if let TimeFormat::Pattern(pattern) = &format {
        time::check_pattern(pattern).or_else(fail)?;
    }
    Ok(Prepared::TimeFormat(format))
}

/// The first argument, in the format that the second gives.
fn read(call: &Call<'_, '_>) -> Result<Moment, Stop> {
    let value = call.value(0)?;
    let reading = match call.prepared {
        Prepared::TimeFormat(format) => format.read(&value),
        _ => time_format(&call.text(1)?)?.read(&value),
    };
    reading.map(Reading::moment).or_else(|_| fail(format!("{} is not a time in the format given", value.describe())))
}

fn to_timestamp<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    if call.has(1) {
        return read(call).map(Value::Time);
    }
    let value = call.value(0)?;
    let reading = match (Reading::of(&value), convert::number(&value)) {
        (Ok(written @ Reading::Local(_)), _) => written,
        (_, Ok(seconds)) => TimeFormat::EpochS.read(&seconds).or_else(|_| {
            let found = value.describe();
            fail(format!("{found} is out of range for seconds; name its unit, as in to_timestamp(x, 'epoch_ms')"))
        })?,
        _ => convert::reading(&value)?,
    };
    Ok(Value::Time(reading.moment()))
}

fn broken_down(instant: Moment, zone: TimeZone) -> Result<BrokenDownTime, Stop> {
    // Civil time alone still serves the last day of 9999, which jiff has no timestamp for.
    Ok(match Timestamp::new(instant.seconds(), instant.subsecond() as i32) {
        Ok(timestamp) => (&timestamp.to_zoned_datetime(zone)).into(),
        Err(_) => in_range(instant.to_local(&zone))?.to_civil().into(),
    })
}

fn to_char<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    let (time, format, zone) = (call.value(0)?, call.text(1)?, zone(call, 2)?);
    let (instant, _) = locate(&time, &zone)?;
    Ok(template::format(&format, &broken_down(instant, zone)?)?.into())
}
