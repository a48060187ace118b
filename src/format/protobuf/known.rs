//! The well-known messages, each of which stands for one plain value.

use super::wire::{DELIMITED, Item, VARINT, put_tag};
use super::{Field, Type};
use crate::format::logical::{self, Count, NANOS};
use crate::format::misfit::{Fit, Misfit};
use crate::format::plain;
use crate::model::decimal::{Decimal, Rounding};
use crate::model::interval::Interval;
use crate::model::moment::{Moment, SECOND_NANOS};
use crate::model::number;
use crate::model::value::Value;
use crate::model::wire::Put;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Known {
    /// Stands for its only field.
    Wrapper,
    /// `google.protobuf.Value`.
    AnyJson,
    Timestamp,
    Duration,
    Date,
    TimeOfDay,
    Decimal,
}

impl Known {
    /// A schema may bring its own message under such a name, so the fields are checked too.
    pub fn of(full_name: &str, fields: &[Field]) -> Option<Self> {
        use Type::{Bool, Bytes, Double, Enum, Int32, Int64, Message, String, Uint32};
        let numbered = fields.iter().zip(1..).map(|(field, number)| (field.number == number).then_some(field.kind));
        let kinds = numbered.collect::<Option<Vec<_>>>()?;
        Some(match (full_name, &kinds[..]) {
            ("google.protobuf.Timestamp", [Int64, Int32]) => Self::Timestamp,
            ("google.protobuf.Duration", [Int64, Int32]) => Self::Duration,
            ("google.protobuf.Value", [Enum(_), Double, String, Bool, Message(_), Message(_)]) => Self::AnyJson,
            ("google.type.Date", [Int32, Int32, Int32]) => Self::Date,
            ("google.type.TimeOfDay", [Int32, Int32, Int32, Int32]) => Self::TimeOfDay,
            ("confluent.type.Decimal", [Bytes, Uint32, Int32]) => Self::Decimal,
            ("google.protobuf.Struct" | "google.type.Decimal", [_]) => Self::Wrapper,
            (name, [_]) if name.starts_with("google.protobuf.") && name.ends_with("Value") => Self::Wrapper,
            _ => return None,
        })
    }

    /// Appends the JSON for a message with these fields.
    pub fn read(self, fields: [Item<'_>; 4], out: &mut Vec<u8>) -> Fit {
        let [first, second, third, fourth] = fields.map(|field| i64::from(field.bits as i32));
        let seconds = fields[0].bits as i64;
        match self {
            Self::Timestamp => {
                let moment = u32::try_from(second).ok().and_then(|nanos| Moment::new(seconds, nanos));
                Value::Time(moment.ok_or_else(|| Misfit::new("a timestamp is out of range"))?).write_json(out);
            }
            Self::Duration => {
                let nanos = i128::from(seconds) * SECOND_NANOS + i128::from(second);
                Decimal::new(nanos, 9).expect("at most 28 digits").trimmed().write(out);
            }
            // A zero stands for a part that is left open, as in a birthday with no year.
            Self::Date => out.extend_from_slice(format!("\"{first:04}-{second:02}-{third:02}\"").as_bytes()),
            Self::TimeOfDay => {
                let nanos =
                    (first * 3600 + second * 60 + third).checked_mul(NANOS).and_then(|at| at.checked_add(fourth));
                Count::TimeOfDay(NANOS).write(nanos.ok_or_else(|| Misfit::new("a time of day is out of range"))?, out);
            }
            Self::Decimal => logical::write_decimal(fields[0].bytes, third as i32, out)?,
            Self::Wrapper | Self::AnyJson => unreachable!("they are read as one of their fields"),
        }
        Ok(())
    }

    /// Appends the fields of the message for a value.
    pub fn write(self, value: &Value<'_>, out: &mut Vec<u8>) -> Fit {
        let numbers = match self {
            Self::Timestamp => logical::time(value).map(|time| [time.seconds(), time.subsecond().into(), 0, 0])?,
            Self::Duration => {
                let nanos = duration(value).filter(|nanos| i64::try_from(nanos / SECOND_NANOS).is_ok());
                let nanos = nanos.ok_or_else(|| Misfit::expected("a number of seconds, or an interval", value))?;
                [(nanos / SECOND_NANOS) as i64, (nanos % SECOND_NANOS) as i64, 0, 0]
            }
            Self::Date => {
                let (year, month, day) =
                    partial_date(value).map_or_else(|| logical::date(value).map(Moment::date), Ok)?;
                [year, month, day, 0]
            }
            Self::TimeOfDay => match Count::TimeOfDay(NANOS).take(value)? {
                ..0 => return Err(Misfit::expected("a time of day that is not negative", value)),
                nanos => [nanos / NANOS / 3600, nanos / NANOS / 60 % 60, nanos / NANOS % 60, nanos % NANOS],
            },
            Self::Decimal => {
                let number = logical::unscaled(value, None, None)?;
                put_tag(1, DELIMITED, out);
                out.put_bytes(&number.bytes);
                [0, number.digits as i64, number.scale.into(), 0]
            }
            Self::Wrapper | Self::AnyJson => unreachable!("they are written as one of their fields"),
        };
        for (field, number) in (1..).zip(numbers).filter(|(_, number)| *number != 0) {
            put_tag(field, VARINT, out);
            out.put_uint(number as u64);
        }
        Ok(())
    }
}

/// In nanoseconds.
fn duration(value: &Value<'_>) -> Option<i128> {
    let seconds = match value {
        Value::Text(text) => match number::from_text(text) {
            Some(number) => number.as_decimal(),
            None => return Interval::parse(text).map(|interval| interval.length() * 1000),
        },
        _ => value.as_decimal(),
    };
    seconds?.round(9, Rounding::TowardZero).filter(|nanos| nanos.scale() == 9).map(Decimal::mantissa)
}

/// A date whose month or day is left open.
fn partial_date(value: &Value<'_>) -> Option<(i64, i64, i64)> {
    let (year_and_month, "00") = plain::text(value).ok()?.rsplit_once('-')? else { return None };
    let (year, month) = year_and_month.split_once('-')?;
    let (year @ 0..=9999, month @ 0..=12) = (year.parse().ok()?, month.parse().ok()?) else { return None };
    Some((year, month, 0))
}
