//! Notices a topic that was deleted, or deleted and created again, by the ids that the control record keeps.
//!
//! Offsets cannot show that: a new topic may already have grown past those of the old one.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::kafka::Cluster;
use crate::kafka::topics::{self, Use};
use crate::plan::Plan;
use crate::worker::Fault;
use crate::worker::control::Control;

/// A broker's metadata may be stale for a moment, so a topic must look lost this many times, a second apart.
const CONFIRMATIONS: usize = 3;

/// By the name of each topic that exists.
type Ids = BTreeMap<String, Option<String>>;

/// The topics that stored offsets or state refer to, and that the file names or semel keeps for it.
fn named(plan: &Plan) -> impl Iterator<Item = (&str, Use)> {
    let is_tracked =
        |used| matches!(used, Use::Control | Use::DeadLetters | Use::Source | Use::Shuffle | Use::State(_));
    topics::of(plan).into_iter().filter(move |(_, used)| is_tracked(*used))
}

/// The same, with the other topics that the sources read.
fn tracked<'a>(plan: &'a Plan, control: &'a Control) -> Vec<&'a str> {
    named(plan).map(|(name, _)| name).chain(control.unnamed_topics(plan)).collect()
}

pub fn current(cluster: &Cluster<'_>, control: &Control) -> Result<Ids, Fault> {
    let mut names = tracked(cluster.plan, control);
    names.sort_unstable();
    names.dedup();
    cluster.topic_ids(&names)
}

pub fn is_lost(control: &Control, ids: &Ids, topic: &str) -> bool {
    let Some(stored) = control.topic_ids.get(topic) else { return false };
    ids.get(topic).is_none_or(|id| id.as_ref().is_some_and(|id| id != stored))
}

/// Whether the control record itself is a copy, as after a move to another cluster. Every topic then has a new id.
pub fn is_migrated(plan: &Plan, control: &Control, ids: &Ids) -> bool {
    is_lost(control, ids, &plan.control_topic)
}

/// Refuses a pipeline that is about to start, if it has lost a topic.
pub fn check_at_start(cluster: &Cluster<'_>, control: &Control) -> Result<(), Fault> {
    if is_migrated(cluster.plan, control, &current(cluster, control)?) {
        Ok(())
    } else {
        check(cluster, control).map(drop)
    }
}

/// Fails if a named topic is no longer the one that `control` knows. The pipeline can go on with a new dead-letter topic, so
/// for that one it only says whether it is lost.
fn check(cluster: &Cluster<'_>, control: &Control) -> Result<bool, Fault> {
    let mut sightings = 0;
    loop {
        let ids = current(cluster, control)?;
        let mut needed = named(cluster.plan).filter(|(_, used)| *used != Use::DeadLetters);
        let Some((topic, used)) = needed.find(|(topic, _)| is_lost(control, &ids, topic)) else {
            return Ok(is_lost(control, &ids, &cluster.plan.dead_letter_topic));
        };
        sightings += 1;
        if sightings == CONFIRMATIONS {
            return Err(loss(cluster.plan, topic, used, ids.contains_key(topic)));
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

/// The same for a process that runs under `control`. A reset deletes topics too, and is then the cause to name.
pub fn check_running(cluster: &Cluster<'_>, control: &Control) -> Result<bool, Fault> {
    let outcome = check(cluster, control);
    if matches!(outcome, Err(Fault::Fatal(_)))
        && let Ok(Some(stored)) = crate::kafka::control::find(cluster)
    {
        stored.check_same_life(control, &cluster.plan.name)?;
    }
    outcome
}

fn loss(plan: &Plan, topic: &str, used: Use, exists: bool) -> Fault {
    let happened = if exists { "was deleted and created again" } else { "was deleted" };
    let consequence = match used {
        Use::Source => "the pipeline's offsets in it mean nothing, and any records that were unread are lost",
        Use::Shuffle => "the records that were on their way through it are lost",
        _ => "stored state is lost",
    };
    let is_listed = plan.source_of(topic).is_some_and(|source| plan.sources[source].topics.are_many());
    let first = match used {
        Use::Source if !exists && is_listed => "take it out of `topics`; or create it, and ",
        Use::Source if !exists => "create the topic, and ",
        _ => "",
    };
    Fault::unfit(format!("topic {topic} {happened}, so {consequence}\n  fix: {first}start over with `semel reset`"))
}

/// Stores the ids that the record lacks. It forgets those of internal topics that the plan no longer has, since an
/// operator may delete those.
pub fn record(plan: &Plan, control: &mut Control, ids: &Ids) -> Result<(), Fault> {
    if is_migrated(plan, control, ids) {
        control.topic_ids.clear();
    }
    let letters = &plan.dead_letter_topic;
    if is_lost(control, ids, letters) {
        // The offsets of replays would pass over letters in the new topic, or take them twice.
        control.topic_ids.remove(letters);
        control.letters.remove(letters);
        control.replay.ranges.clear();
    }
    let tracked: Vec<String> = tracked(plan, control).into_iter().map(Into::into).collect();
    let Control { topic_ids, starts, subscriptions, .. } = control;
    topic_ids.retain(|topic, _| tracked.contains(topic) || starts.contains_key(topic) || subscriptions.reads(topic));
    for topic in &tracked {
        match ids.get(topic) {
            Some(Some(id)) => _ = topic_ids.entry(topic.into()).or_insert_with(|| id.clone()),
            Some(None) => {}
            None => return Err(Fault::Retry(format!("not every broker knows topic {topic} yet"))),
        }
    }
    Ok(())
}
