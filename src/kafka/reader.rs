//! Reads committed messages from partitions that come and go, each under a tag of the caller's.

use std::sync::Arc;

use super::native::{Answer, Client, Inbox, Topic};
use super::settings;
use crate::plan::Plan;
use crate::worker::Fault;
use crate::worker::ports::Event;

pub struct Reader<T> {
    inbox: Inbox,
    topics: Vec<Reading<T>>,
    client: Arc<Client>,
}

struct Reading<T> {
    name: String,
    topic: Topic,
    /// By partition.
    tags: Vec<Option<T>>,
}

impl<T: Copy> Reader<T> {
    pub fn new(plan: &Plan, fetch_wait: i64) -> Result<Self, Fault> {
        let client = settings::reader(plan, fetch_wait)?;
        Ok(Self { inbox: Inbox::new(&client), topics: Vec::new(), client })
    }

    /// Has the client find a topic's leaders before it is read.
    pub fn expect(&mut self, name: &str) -> usize {
        self.topics.iter().position(|reading| reading.name == name).unwrap_or_else(|| {
            self.topics.push(Reading { name: name.into(), topic: self.client.topic(name), tags: Vec::new() });
            self.topics.len() - 1
        })
    }

    /// Looks up the leaders of the topics so far. Left to itself, librdkafka takes up to a second to do so.
    pub fn find_leaders(&self) {
        if let Err(error) = self.client.metadata(2_000) {
            tracing::debug!("no metadata for a reader: {error}");
        }
    }

    pub fn start(&mut self, name: &str, partition: i32, offset: i64, tag: T) -> Result<(), Fault> {
        self.stop(name, partition);
        let index = self.expect(name);
        let Reading { topic, tags, .. } = &mut self.topics[index];
        let started = self.inbox.start(topic, partition, offset);
        started
            .map_err(|error| settings::fault(&self.client, &format!("reading topic {name}"), &error, Fault::Abort))?;
        tags.resize(tags.len().max(partition as usize + 1), None);
        tags[partition as usize] = Some(tag);
        Ok(())
    }

    pub fn stop(&mut self, name: &str, partition: i32) {
        if let Some(Reading { topic, tags, .. }) = self.topics.iter_mut().find(|reading| reading.name == name)
            && tags.get_mut(partition as usize).and_then(Option::take).is_some()
        {
            self.inbox.stop(topic, partition);
        }
    }

    /// Gives some events to `each`, for as long as it returns true, and says whether there were any.
    ///
    /// Every error is an `Abort`: librdkafka goes on past a batch that it cannot decode, and that must not be skipped.
    #[inline]
    pub fn read(&mut self, wait: i64, mut each: impl FnMut(T, Event<'_>) -> bool) -> Result<bool, Fault> {
        self.offer(wait, |tag, event| if each(tag, event) { Answer::More } else { Answer::Enough })
    }

    /// Goes on reading until `is_over`, until `each` wants no more, or up to an event whose tag is not wanted.
    pub fn read_only(
        &mut self,
        is_wanted: impl Fn(T) -> bool,
        is_over: impl Fn() -> bool,
        mut each: impl FnMut(T, Event<'_>) -> bool,
    ) -> Result<(), Fault> {
        let mut answer = Answer::More;
        while answer == Answer::More && !is_over() {
            self.offer(1, |tag, event| {
                answer = match is_wanted(tag) {
                    true if each(tag, event) => Answer::More,
                    true => Answer::Enough,
                    false => Answer::NotNow,
                };
                answer
            })?;
        }
        Ok(())
    }

    #[inline]
    fn offer(&mut self, wait: i64, mut each: impl FnMut(T, Event<'_>) -> Answer) -> Result<bool, Fault> {
        let mut failure = None;
        let any = self.inbox.read(wait, |fetched| {
            let partition = fetched.partition();
            let Some(reading) = self.topics.iter().find(|reading| fetched.is_of(&reading.topic)) else {
                return Answer::More;
            };
            let Some(&Some(tag)) = reading.tags.get(partition as usize) else { return Answer::More };
            if let Some(offset) = fetched.end() {
                return each(tag, Event::End(offset));
            }
            match fetched.record(&reading.name) {
                Ok(record) => each(tag, Event::Message(record)),
                Err(error) => {
                    let doing = format!("reading topic {}, partition {partition}", reading.name);
                    failure = Some(settings::fault(&self.client, &doing, &error, Fault::Abort));
                    Answer::Enough
                }
            }
        });
        failure.map_or(Ok(any), Err)
    }
}

impl<T> Drop for Reader<T> {
    fn drop(&mut self) {
        for Reading { topic, tags, .. } in &self.topics {
            (0..)
                .zip(tags)
                .filter(|(_, tag)| tag.is_some())
                .for_each(|(partition, _)| self.inbox.stop(topic, partition));
        }
    }
}
