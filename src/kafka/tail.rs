//! Reads the last committed messages of partitions, and little else of them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use super::closing::CLOSING;
use super::reader::Reader;
use crate::model::record::Record;
use crate::plan::Plan;
use crate::status::facts::{Facts, Offsets, Use};
use crate::worker::Fault;
use crate::worker::ports::Event;

const TIMEOUT: Duration = Duration::from_secs(5);

/// Connects when it is first needed, and stays connected.
pub struct TailReader<'p> {
    plan: &'p Plan,
    reader: Option<Reader<usize>>,
}

/// A partition whose last messages are being looked for.
struct Search<'a, T> {
    topic: &'a str,
    partition: i32,
    offsets: Offsets,
    /// What is read next. It moves back, and grows, until enough has been found.
    range: Range<i64>,
    /// Newest first.
    found: Vec<Result<T, String>>,
}

impl<'p> TailReader<'p> {
    pub fn new(plan: &'p Plan) -> Self {
        Self { plan, reader: None }
    }

    /// Gives `each` the messages of each range, with its index.
    fn read(
        &mut self,
        ranges: &[(&str, i32, Range<i64>)],
        deadline: Instant,
        mut each: impl FnMut(usize, &Record<'_>),
    ) -> Result<(), Fault> {
        let mut reader = self.reader.take().map_or_else(|| Reader::new(self.plan, 5), Ok)?;
        ranges.iter().for_each(|(topic, ..)| _ = reader.expect(topic));
        reader.find_leaders();
        let mut unread: BTreeMap<_, _> = ranges.iter().enumerate().collect();
        let mut outcome = unread
            .iter()
            .try_for_each(|(&index, (topic, partition, range))| reader.start(topic, *partition, range.start, index));
        while let (Ok(()), Some((_, (topic, partition, _)))) = (&outcome, unread.first_key_value()) {
            if Instant::now() > deadline {
                outcome = Err(Fault::Retry(format!("reading topic {topic}, partition {partition} takes too long")));
                break;
            }
            let mut ended = Vec::new();
            outcome = reader.read(100, |index, event| {
                let next = match event {
                    Event::End(offset) => offset,
                    Event::Message(record) => {
                        if ranges[index].2.contains(&record.origin.offset) {
                            each(index, record);
                        }
                        record.origin.offset + 1
                    }
                };
                if next >= ranges[index].2.end {
                    ended.extend(unread.remove(&index));
                }
                true
            });
            ended.into_iter().for_each(|(topic, partition, _)| reader.stop(topic, *partition));
        }
        match outcome {
            Ok(()) => self.reader = Some(reader),
            Err(_) => CLOSING.close(reader),
        }
        outcome
    }
}

/// The last few messages of a kind in each partition of some topics.
pub struct Tails<T> {
    count: usize,
    /// With the offsets that the partition had when it was read. Oldest first.
    known: BTreeMap<(String, i32), (Offsets, VecDeque<T>)>,
}

impl<T> Tails<T> {
    pub fn new(count: usize) -> Self {
        Self { count, known: BTreeMap::new() }
    }

    pub fn of(&self, topic: &str, partition: i32) -> impl DoubleEndedIterator<Item = &T> + use<'_, T> {
        self.known.get(&(topic.into(), partition)).into_iter().flat_map(|(_, found)| found)
    }

    /// Reads the partitions that have changed, of the topics with this use. `decode` passes over a message with `None`.
    pub fn update(
        &mut self,
        reader: &mut TailReader<'_>,
        used_as: Use,
        facts: &mut Facts,
        decode: impl Fn(&Record<'_>) -> Option<Result<T, String>>,
    ) {
        let mut searches = Vec::new();
        for (topic, found) in facts.topics.iter().filter(|(_, topic)| topic.used_as == used_as) {
            self.known.retain(|(name, partition), _| name != topic || (*partition as usize) < found.partitions.len());
            for (partition, offsets) in
                (0..).zip(&found.partitions).filter_map(|(index, at)| Some((index, at.offsets?)))
            {
                let known = self.known.get(&(topic.clone(), partition)).map(|(then, _)| (then.start, then.stable));
                if known != Some((offsets.start, offsets.stable)) {
                    // Each commit ends in a marker, which takes an offset.
                    let range = (offsets.stable - 2 * self.count as i64).max(offsets.start)..offsets.stable;
                    searches.push(Search { topic, partition, offsets, range, found: Vec::new() });
                }
            }
        }
        let deadline = Instant::now() + TIMEOUT;
        loop {
            for search in searches.extract_if(.., |search| search.found.len() >= self.count || search.range.is_empty())
            {
                let newest = search.found.into_iter().take(self.count).rev().filter_map(|found| {
                    let topic_partition =
                        format!("the last record in topic {}, partition {}", search.topic, search.partition);
                    found.map_err(|why| facts.gaps.push(format!("{topic_partition} {why}"))).ok()
                });
                self.known.insert((search.topic.into(), search.partition), (search.offsets, newest.collect()));
            }
            if searches.is_empty() {
                return;
            }
            let ranges: Vec<_> =
                searches.iter().map(|search| (search.topic, search.partition, search.range.clone())).collect();
            let mut newest: Vec<_> = ranges.iter().map(|_| VecDeque::new()).collect();
            let read = reader.read(&ranges, deadline, |index, record| {
                if let Some(found) = decode(record) {
                    newest[index].truncate(self.count - 1);
                    newest[index].push_front(found);
                }
            });
            if let Err(fault) = read {
                return facts.gaps.push(fault.to_string());
            }
            for (search, newest) in searches.iter_mut().zip(newest) {
                let Range { start, end } = search.range;
                search.range = (start - 8 * (end - start)).max(search.offsets.start)..start;
                search.found.extend(newest);
            }
        }
    }
}
