//! One worker's fetcher of the fake broker.

use std::collections::BTreeMap;
use std::rc::Rc;

use semel::engine::TaskId;
use semel::engine::batch::{Message, Topic};
use semel::model::record::{Origin, Record};
use semel::worker::Fault;
use semel::worker::ports::{Bounds, Event, Feed, Fetcher, LastRead};

use super::Point;
use super::client::{CHECKPOINT, Client, mark};
use crate::bugs::Bug;

pub struct FakeFetcher<'a> {
    client: Rc<Client<'a>>,
    /// Each feed's next offset, and the last end that it was told of.
    feeds: BTreeMap<Feed, (i64, Option<i64>)>,
    /// For a state partition whose former leader still answers: the end that it knows, and until when.
    deposed: BTreeMap<TaskId, (i64, i64)>,
}

impl<'a> FakeFetcher<'a> {
    pub fn new(client: Rc<Client<'a>>) -> Self {
        Self { client, feeds: BTreeMap::new(), deposed: BTreeMap::new() }
    }

    fn bounds_of(&mut self, feed: Feed) -> Result<Bounds, Fault> {
        let point = if matches!(feed, Feed::State(_)) { Point::StateBounds } else { Point::InputBounds };
        let answered = self.client.pass(point, Fault::Retry);
        let mut broker = self.client.broker();
        let partition = broker.partition(feed.partition());
        let Bounds { start, end } = partition.bounds;
        let end = if self.client.has(Bug::RestoreToLastStableOffset) { partition.last_stable() } else { end };
        let end = broker.old_ends.get(&feed.partition()).copied().unwrap_or(end);
        let (task, now) = match feed {
            Feed::Input(task) if self.client.has(Bug::LocalShuffleOvertakes) && task.stage > 0 => {
                return Ok(Bounds { start, end: broker.offsets.get(&task).map_or(0, |committed| committed.offset) });
            }
            Feed::Input(task) if self.client.has(Bug::StartAtTrimmedShuffle) && task.stage > 0 => {
                return Ok(Bounds { start: 0, end });
            }
            // Only the group's offset can tell that an end is old.
            Feed::State(task) if broker.offsets.contains_key(&task) => (task, broker.now),
            _ => return answered.map(|()| Bounds { start, end }),
        };
        if answered.is_err() {
            self.deposed.insert(task, (end - broker.rng.i64(0..8), now + broker.rng.i64(0..9_000)));
        }
        let old = self.deposed.get(&task).filter(|(_, until)| now < *until);
        answered.map(|()| Bounds { start, end: old.map_or(end, |(old, _)| start.max(*old)) })
    }

    /// Gives some of what one feed has. Says whether there was any, or `None` if `each` wants no more.
    fn read_feed(&mut self, feed: Feed, each: &mut impl FnMut(Feed, Event<'_>) -> bool) -> Result<Option<bool>, Fault> {
        let (place, (next, told)) = (feed.partition(), self.feeds.get_mut(&feed).unwrap());
        let mut broker = self.client.broker.borrow_mut();
        let limit = broker.fetch_limits.get(&place).copied().unwrap_or(i64::MAX);
        let stable = broker.partition(place).last_stable().min(limit);
        if *told == Some(stable) || *next > stable {
            return Ok(Some(false));
        }
        let most = [1, 8, 1_000, 1_000][broker.rng.usize(..4)];
        let partition = &broker.partitions[&place];
        if *next < partition.bounds.start && self.client.bug != Some(Bug::StartAtTrimmedShuffle) {
            return Err(Fault::Abort("the offset is out of range".into()));
        }
        let (Feed::Input(task) | Feed::State(task) | Feed::Table(task) | Feed::TableCopy(task)) = feed;
        let unread = &partition.messages[partition.messages.partition_point(|stored| stored.offset < *next)..];
        let unread = unread.iter().take_while(|stored| stored.offset < stable);
        for (count, stored) in (1..).zip(unread.filter(|stored| broker.is_committed(stored.txn))) {
            let Message { key, value, headers, .. } = stored.message(place.0);
            if matches!(feed, Feed::State(_)) && key == CHECKPOINT {
                self.client.marks.borrow_mut().extend(mark(value, self.client.bug).map(|mark| (task, mark)));
            }
            *next = stored.offset + 1;
            let topic = &self.client.plan.stages[task.stage].topic;
            let origin = Origin { topic, partition: task.partition, offset: stored.offset };
            let record = Record { key, value, headers, timestamp: Some(stored.timestamp), origin, ..Record::default() };
            let goes_on = each(feed, Event::Message(&record));
            if !goes_on || count == most {
                return Ok(goes_on.then_some(true));
            }
        }
        (*next, *told) = (stable, Some(stable));
        Ok(each(feed, Event::End(stable)).then_some(true))
    }
}

impl Fetcher for FakeFetcher<'_> {
    /// Each partition may have another leader, so they are not read at one instant.
    fn bounds(&mut self, feeds: &[Feed]) -> Result<Vec<Bounds>, Fault> {
        feeds.iter().map(|&feed| self.bounds_of(feed)).collect()
    }

    /// The fake broker never truncates a partition, and has no leader epochs.
    fn guard_source(&mut self, _: TaskId, _: i64, _: Option<LastRead>) {}

    fn last_read(&self, _: TaskId) -> Option<LastRead> {
        None
    }

    fn start(&mut self, feed: Feed, offset: i64) -> Result<(), Fault> {
        self.feeds.insert(feed, (offset, None));
        Ok(())
    }

    fn stop(&mut self, feed: Feed) {
        self.feeds.remove(&feed);
    }

    fn read(&mut self, wait: i64, mut each: impl FnMut(Feed, Event<'_>) -> bool) -> Result<(), Fault> {
        let mut feeds: Vec<_> = self.feeds.keys().copied().collect();
        self.client.broker().rng.shuffle(&mut feeds);
        let mut any = false;
        for feed in feeds {
            let goes_on = self.read_feed(feed, &mut each)?;
            any |= goes_on != Some(false);
            if goes_on.is_none() {
                break;
            }
        }
        self.client.scheduler.wait(if any { 1 } else { wait.max(1) });
        self.client.pass(Point::Read, Fault::Abort)
    }

    fn dead_letters(&mut self, partition: i32, range: Bounds, mut each: impl FnMut(Record<'_>)) -> Result<(), Fault> {
        self.client.pass(Point::Read, Fault::Retry)?;
        let broker = self.client.broker();
        for stored in broker.committed((Topic::DeadLetter, partition)).filter(|stored| stored.offset >= range.start) {
            let Message { key, value, headers, .. } = stored.message(Topic::DeadLetter);
            let origin = Origin { topic: &self.client.plan.dead_letter_topic, partition, offset: stored.offset };
            each(Record { key, value, headers, origin, ..Record::default() });
        }
        Ok(())
    }

    fn read_while(
        &mut self,
        goes_on: &dyn Fn() -> bool,
        feeds: &[Feed],
        mut each: impl FnMut(Feed, Event<'_>) -> bool,
    ) -> Result<(), Fault> {
        for &feed in feeds {
            let is_read = goes_on() && self.feeds.contains_key(&feed) && self.client.broker().rng.bool();
            if is_read && self.read_feed(feed, &mut each)?.is_none() {
                break;
            }
        }
        Ok(())
    }
}
