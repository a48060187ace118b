//! One worker's clients of the fake broker.

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet};

use super::broker::{Broker, Place, Stored, TxnId};
use super::group::{Generation, Standing};
use super::{Point, Scheduler};
use crate::bugs::Bug;
use crate::direct::NOW;
use crate::model::pipeline::is_poison;
use semel::engine::TaskId;
use semel::engine::batch::{Message, Topic};
use semel::engine::limits::Limits;
use semel::model::record::{Origin, Record};
use semel::plan::{Plan, SinkId};
use semel::worker::Fault;
use semel::worker::checkpoint::{Checkpoint, Note};
use semel::worker::ports::{Bounds, Change, Event, Feed, GroupOffset, LastRead, Log};

const CHECKPOINT: Option<&[u8]> = Some(b"checkpoint");

pub struct FakeLog<'a> {
    plan: &'a Plan,
    broker: &'a RefCell<Broker>,
    scheduler: &'a dyn Scheduler,
    name: String,
    bug: Option<Bug>,
    /// The Kafka sinks whose broker refuses poison, by a rule that it does not publish.
    pub picky: BTreeSet<SinkId>,
    generation: Option<Generation>,
    tasks: Vec<TaskId>,
    /// `None` before the first fence, and after any error of the producer's.
    epoch: Option<u32>,
    txn: Option<TxnId>,
    unsent: Vec<(Place, Stored)>,
    /// Each feed's next offset, and the last end that it was told of.
    feeds: BTreeMap<Feed, (i64, Option<i64>)>,
    /// For each task, the transaction of the last checkpoint that this worker read or wrote.
    bases: BTreeMap<TaskId, TxnId>,
    /// For a state partition whose former leader still answers: the end that it knows, and until when.
    deposed: BTreeMap<TaskId, (i64, i64)>,
    /// Only planted bugs use these: the epoch and offset of each task's last checkpoint, and of those being committed.
    marks: BTreeMap<TaskId, (u64, i64)>,
    new_marks: BTreeMap<TaskId, (u64, i64)>,
    untold: Option<Vec<TaskId>>,
}

fn mark(checkpoint: Option<&[u8]>, bug: Option<Bug>) -> Option<(u64, i64)> {
    let checkpoint = checkpoint.filter(|_| bug.is_some())?;
    Checkpoint::decode(checkpoint).ok().map(|checkpoint| (checkpoint.epoch, checkpoint.progress.next.offset))
}

impl<'a> FakeLog<'a> {
    pub fn new(plan: &'a Plan, broker: &'a RefCell<Broker>, scheduler: &'a dyn Scheduler, name: &str) -> Self {
        broker.borrow_mut().group.join(name);
        let (picky, generation, tasks, epoch, txn, unsent, feeds, bases, marks, new_marks, untold) = Default::default();
        let name = name.into();
        Self {
            plan,
            broker,
            scheduler,
            name,
            bug: broker.borrow().bug,
            picky,
            generation,
            tasks,
            epoch,
            txn,
            unsent,
            feeds,
            bases,
            deposed: BTreeMap::new(),
            marks,
            new_marks,
            untold,
        }
    }

    fn broker(&self) -> RefMut<'a, Broker> {
        self.broker.borrow_mut()
    }

    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    fn pass(&self, point: Point, fault: fn(String) -> Fault) -> Result<(), Fault> {
        if self.scheduler.fails_at(point) { Err(fault(format!("no answer at {point:?}"))) } else { Ok(()) }
    }

    fn bounds_of(&mut self, feed: Feed) -> Result<Bounds, Fault> {
        let point = if matches!(feed, Feed::State(_)) { Point::StateBounds } else { Point::InputBounds };
        let answered = self.pass(point, Fault::Retry);
        let mut broker = self.broker();
        let partition = broker.partition(feed.partition());
        let Bounds { start, end } = partition.bounds;
        let end = if self.has(Bug::RestoreToLastStableOffset) { partition.last_stable() } else { end };
        let end = broker.old_ends.get(&feed.partition()).copied().unwrap_or(end);
        let (task, now) = match feed {
            Feed::Input(task) if self.has(Bug::LocalShuffleOvertakes) && task.stage > 0 => {
                return Ok(Bounds { start, end: broker.offsets.get(&task).map_or(0, |committed| committed.offset) });
            }
            Feed::Input(task) if self.has(Bug::StartAtTrimmedShuffle) && task.stage > 0 => {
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

    fn ask_group(&mut self) -> Option<Change> {
        let group = &mut self.broker().group;
        match (group.standing(&self.name), self.generation) {
            (Standing::Member(now, _), Some(held)) if now == held => None,
            (Standing::Member(generation, tasks), None) => {
                self.generation = Some(generation);
                self.tasks.clone_from(&tasks);
                Some(Change::Assigned(tasks))
            }
            (_, Some(held)) => Some(Change::Revoked { lost: !group.accepts(&self.name, held) }),
            (Standing::Unknown, None) => {
                group.join(&self.name);
                None
            }
            (Standing::Rebalancing, None) => {
                group.await_tasks(&self.name);
                None
            }
        }
    }

    /// Two planted bugs: joins again after a loss, and lets the worker carry on in the new generation.
    fn hide_loss(&mut self) -> Option<Change> {
        let before = self.tasks.clone();
        self.release();
        while self.ask_group().is_none() {
            self.scheduler.wait(10);
        }
        let is_hidden = if self.has(Bug::CommitWorkOfLostTask) { self.txn.is_some() } else { self.tasks == before };
        self.untold = Some(self.tasks.clone()).filter(|_| is_hidden && self.has(Bug::CommitWorkOfLostTask));
        (!is_hidden).then(|| Change::Assigned(self.tasks.clone()))
    }

    /// Runs a call of the producer's. After an error it is of no more use.
    fn produce<T>(&mut self, call: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Result<T, Fault> {
        assert!(self.epoch.is_some(), "{} used a producer that had failed, or was never started", self.name);
        call(self).inspect_err(|_| self.epoch = None)
    }

    /// The open transaction, unless the producer has been fenced.
    fn transaction(&mut self) -> Result<TxnId, Fault> {
        let mut broker = self.broker();
        if self.epoch.is_none_or(|epoch| broker.is_fenced(&self.name, epoch)) {
            return Err(Fault::Abort("the producer is fenced".into()));
        }
        Ok(*self.txn.get_or_insert_with(|| broker.begin(&self.name)))
    }

    fn deliver(&mut self) -> Result<(), Fault> {
        let (txn, mut broker) = (self.transaction()?, self.broker());
        for (place, stored) in self.unsent.drain(..) {
            match place {
                (Topic::Sink(sink), _)
                    if self.picky.contains(&sink) && stored.value.as_deref().is_some_and(is_poison) =>
                {
                    return Err(Fault::Refused("the broker refused a record".into()));
                }
                (Topic::State(stage), partition) if stored.key.as_deref() == CHECKPOINT => {
                    let task = TaskId { stage, partition };
                    broker.add_base(txn, task, self.bases.insert(task, txn));
                }
                _ => {}
            }
            broker.append(txn, place, stored);
        }
        Ok(())
    }

    /// Whether a planted bug leaves this commit's offsets out, so that the group does not fence it.
    fn skips_fence(&mut self) -> bool {
        let is_left_out = |(task, new): (&TaskId, &(u64, i64))| match self.marks.get(task) {
            Some(old) if self.has(Bug::NoOffsetsForTimer) => new == old,
            Some(old) if self.has(Bug::NoOffsetsForClaim) => new.0 > old.0,
            _ => false,
        };
        let skips = !self.new_marks.is_empty() && self.new_marks.iter().all(is_left_out);
        self.marks.append(&mut self.new_marks);
        skips
    }

    fn end_transaction(&mut self, offsets: &[(TaskId, GroupOffset)]) -> Result<(), Fault> {
        self.pass(Point::CommitStart, Fault::Abort)?;
        let is_claim = |(task, new): (&TaskId, &(u64, i64))| new.0 > self.marks.get(task).map_or(0, |old| old.0);
        if self.has(Bug::EpochInMemoryOnly) && self.new_marks.iter().any(is_claim) {
            self.marks.append(&mut self.new_marks);
            self.unsent.clear();
            return Ok(());
        }
        let (txn, generation) = (self.transaction()?, self.generation.expect("a worker with tasks has a generation"));
        if !self.skips_fence() && !self.broker().group.accepts(&self.name, generation) {
            return Err(Fault::Abort("the generation is over".into()));
        }
        // As librdkafka does, it sends the offsets while messages may still be on their way.
        self.broker().add_offsets(txn, offsets);
        self.pass(Point::CommitOffsetsSent, Fault::Abort)?;
        self.deliver()?;
        if let Err(fault) = self.pass(Point::CommitEnd, Fault::Abort) {
            let broker = &mut *self.broker();
            let delay = broker.rng.i64(0..2 * broker.group.session_timeout);
            broker.commit_late(txn, delay);
            return Err(fault);
        }
        self.transaction()?;
        self.broker().decide(txn, true);
        self.txn = None;
        self.pass(Point::CommitReply, Fault::Abort)
    }

    /// Gives some of what one feed has. Says whether there was any, or `None` if `each` wants no more.
    fn read_feed(&mut self, feed: Feed, each: &mut impl FnMut(Feed, Event<'_>) -> bool) -> Result<Option<bool>, Fault> {
        let (place, (next, told)) = (feed.partition(), self.feeds.get_mut(&feed).unwrap());
        let mut broker = self.broker.borrow_mut();
        let limit = broker.fetch_limits.get(&place).copied().unwrap_or(i64::MAX);
        let stable = broker.partition(place).last_stable().min(limit);
        if *told == Some(stable) || *next > stable {
            return Ok(Some(false));
        }
        let most = [1, 8, 1_000, 1_000][broker.rng.usize(..4)];
        let partition = &broker.partitions[&place];
        if *next < partition.bounds.start && self.bug != Some(Bug::StartAtTrimmedShuffle) {
            return Err(Fault::Abort("the offset is out of range".into()));
        }
        let (Feed::Input(task) | Feed::State(task) | Feed::Table(task) | Feed::TableCopy(task)) = feed;
        let unread = &partition.messages[partition.messages.partition_point(|stored| stored.offset < *next)..];
        let unread = unread.iter().take_while(|stored| stored.offset < stable);
        for (count, stored) in (1..).zip(unread.filter(|stored| broker.is_committed(stored.txn))) {
            let Message { key, value, headers, .. } = stored.message(place.0);
            if matches!(feed, Feed::State(_)) && key == CHECKPOINT {
                self.bases.insert(task, stored.txn);
                self.marks.extend(mark(value, self.bug).map(|mark| (task, mark)));
            }
            *next = stored.offset + 1;
            let topic = &self.plan.stages[task.stage].topic;
            let origin = Origin { topic, partition: task.partition, offset: stored.offset };
            let record = Record { key, value, headers, timestamp: Some(NOW.0), origin, ..Record::default() };
            let goes_on = each(feed, Event::Message(record));
            if !goes_on || count == most {
                return Ok(goes_on.then_some(true));
            }
        }
        (*next, *told) = (stable, Some(stable));
        Ok(each(feed, Event::End(stable)).then_some(true))
    }
}

impl Log for FakeLog<'_> {
    fn poll_group(&mut self) -> Result<Option<Change>, Fault> {
        self.scheduler.fails_at(Point::Poll);
        if self.untold.is_some() {
            return Ok(self.untold.take_if(|_| self.txn.is_none() || self.epoch.is_none()).map(Change::Assigned));
        }
        let change = match self.ask_group() {
            Some(Change::Revoked { lost: true })
                if self.has(Bug::CommitWorkOfLostTask) || self.has(Bug::KeepMemoryOfRegainedTask) =>
            {
                self.hide_loss()
            }
            change => change,
        };
        self.scheduler.fails_at(Point::Polled);
        Ok(change)
    }

    fn release(&mut self) {
        self.generation = None;
    }

    fn fence(&mut self) -> Result<(), Fault> {
        (self.epoch, self.txn, self.unsent, self.new_marks) = Default::default();
        self.pass(Point::Fence, Fault::Retry)?;
        self.epoch = Some(self.broker().init(&self.name));
        Ok(())
    }

    fn stable_offsets(&mut self, tasks: &[TaskId]) -> Result<Vec<Option<GroupOffset>>, Fault> {
        self.pass(Point::Offsets, Fault::Retry)?;
        let broker = self.broker();
        if tasks.iter().any(|&task| broker.has_pending_offset(task)) && !self.has(Bug::NoWaitForStableOffset) {
            return Err(Fault::Retry("a transaction holds an offset".into()));
        }
        tasks.iter().for_each(|task| _ = self.bases.remove(task));
        let offset_of = |task| {
            let committed = broker.offsets.get(task)?;
            let note = Note::of(committed).filter(|_| self.has(Bug::TrustAnOldEnd));
            Some(note.map_or(committed.clone(), |note| Note { checkpoint: 0, ..note }.at(committed.offset)))
        };
        Ok(tasks.iter().map(offset_of).collect())
    }

    /// Each partition may have another leader, so they are not read at one instant.
    fn bounds(&mut self, feeds: &[Feed]) -> Result<Vec<Bounds>, Fault> {
        feeds.iter().map(|&feed| self.bounds_of(feed)).collect()
    }

    fn limits(&mut self) -> Result<Limits, Fault> {
        Ok(Limits { sinks: vec![Default::default(); self.plan.sinks.len()], ..Limits::default() })
    }

    /// The fake broker never truncates a partition, and has no leader epochs.
    fn guard_source(&mut self, _: TaskId, _: i64, _: Option<LastRead>) {}

    fn last_read(&self, _: TaskId) -> Option<LastRead> {
        None
    }

    fn start_reading(&mut self, feed: Feed, offset: i64) -> Result<(), Fault> {
        self.feeds.insert(feed, (offset, None));
        Ok(())
    }

    fn stop_reading(&mut self, feed: Feed) {
        self.feeds.remove(&feed);
    }

    fn read(&mut self, wait: i64, mut each: impl FnMut(Feed, Event<'_>) -> bool) -> Result<(), Fault> {
        let mut feeds: Vec<_> = self.feeds.keys().copied().collect();
        self.broker().rng.shuffle(&mut feeds);
        let mut any = false;
        for feed in feeds {
            let goes_on = self.read_feed(feed, &mut each)?;
            any |= goes_on != Some(false);
            if goes_on.is_none() {
                break;
            }
        }
        self.scheduler.wait(if any { 1 } else { wait.max(1) });
        self.pass(Point::Read, Fault::Abort)
    }

    fn dead_letters(&mut self, partition: i32, range: Bounds, mut each: impl FnMut(Record<'_>)) -> Result<(), Fault> {
        self.pass(Point::Read, Fault::Retry)?;
        let broker = self.broker();
        for stored in broker.committed((Topic::DeadLetter, partition)).filter(|stored| stored.offset >= range.start) {
            let Message { key, value, headers, .. } = stored.message(Topic::DeadLetter);
            let origin = Origin { topic: &self.plan.dead_letter_topic, partition, offset: stored.offset };
            each(Record { key, value, headers, origin, ..Record::default() });
        }
        Ok(())
    }

    fn send(&mut self, message: &Message<'_>) -> Result<(), Fault> {
        self.produce(|log| {
            if let (Topic::State(stage), Some(partition), CHECKPOINT) = (message.topic, message.partition, message.key)
            {
                log.new_marks.extend(mark(message.value, log.bug).map(|mark| (TaskId { stage, partition }, mark)));
            }
            // Each sink has one partition, so that the order of its results can be checked.
            let partition = message.partition.filter(|_| matches!(message.topic, Topic::Input(_) | Topic::State(_)));
            log.unsent.push(((message.topic, partition.unwrap_or(0)), Stored::new(message)));
            let lingers = log.broker().lingers;
            if lingers.unwrap_or_else(|| log.broker().rng.u8(..16) > 0) { Ok(()) } else { log.flush() }
        })
    }

    fn flush(&mut self) -> Result<(), Fault> {
        self.produce(|log| {
            log.pass(Point::Send, Fault::Abort)?;
            if log.unsent.is_empty() { Ok(()) } else { log.deliver() }
        })
    }

    fn commit(
        &mut self,
        offsets: &[(TaskId, GroupOffset)],
        feeds: &[Feed],
        mut each: impl FnMut(Feed, Event<'_>) -> bool,
    ) -> Result<(), Fault> {
        assert!(!offsets.is_empty(), "a commit with no offsets is not fenced");
        for &feed in feeds {
            if self.feeds.contains_key(&feed) && self.broker().rng.bool() && self.read_feed(feed, &mut each)?.is_none()
            {
                break;
            }
        }
        self.produce(|log| log.end_transaction(offsets))
    }
}
