//! Sessions, cut anew from all of a group's records for every straggler.

use super::aggregates::groups;
use super::windows::result;
use super::{Context, Event, Flow};
use crate::model::pipeline::{Grouping, Session};

/// The start, the end and the number of records of each session, from times in order.
fn cut(session: Session, times: &[i64]) -> Vec<(i64, i64, usize)> {
    let mut sessions: Vec<(i64, i64, usize)> = Vec::new();
    for &time in times {
        let limit = |start: i64| session.max_length.map_or(i64::MAX, |length| start + length);
        match sessions.last_mut() {
            Some((start, end, count)) if time <= *end && time < limit(*start) => {
                (*end, *count) = (limit(*start).min(time + session.gap), *count + 1);
            }
            _ => sessions.push((time, limit(time).min(time + session.gap), 1)),
        }
    }
    sessions
}

pub fn sessions(context: &mut Context<'_>, session: Session, grouping: Grouping, events: Vec<&Event>) -> Flow {
    let mut out = Vec::new();
    let times = |events: &[&Event]| events.iter().map(|event| event.time).collect::<Vec<_>>();
    for group in groups(grouping.keys, events) {
        let (mut stragglers, mut taken): (Vec<_>, Vec<_>) =
            group.into_iter().partition(|event| event.time < event.watermark);
        taken.sort_by_key(|event| event.time);
        stragglers.sort_by_key(|event| (event.watermark, event.time));
        for straggler in stragglers.into_iter().filter(|straggler| straggler.watermark <= context.watermark) {
            let (before, index) =
                (cut(session, &times(&taken)), taken.partition_point(|old| old.time < straggler.time));
            taken.insert(index, straggler);
            let after = cut(session, &times(&taken));
            let changed = before.iter().filter(|old| !after.contains(old)).map(|(_, end, _)| *end);
            if let Some(end) = changed.min().filter(|end| end + session.lateness <= straggler.watermark) {
                taken.remove(index);
                // Until that session closes, a record that is on time may still make it longer.
                context.late.extend((end < context.watermark).then(|| straggler.clone()));
            }
        }
        for (start, end, count) in cut(session, &times(&taken)) {
            let events: Vec<_> = taken.drain(..count).collect();
            out.extend((end < context.watermark).then(|| result(context, grouping, start..end, &events)));
        }
    }
    Flow(out, context.watermark - session.lateness.max(1))
}
