//! Reads the marks back in order, and counts where the two sides part.

use std::collections::BTreeMap;

use super::mark::{DELETED, Mark, Marks, Side};
use super::targets::{Rule, Target, Targets};
use crate::worker::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    Missing,
    Repeated,
    /// Something else is there in a result's place.
    Different,
    /// It is in no result's place.
    Unexpected,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Example {
    pub expected: Option<u64>,
    pub found: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Cases {
    pub count: u64,
    pub examples: Vec<Example>,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// All records that were found, and all in unfinished files.
    pub found: u64,
    pub staged: u64,
    pub agreed: u64,
    /// Results that are in unfinished files, that changed during the audit, and that depend on a race.
    pub waiting: u64,
    pub changing: u64,
    pub raced: u64,
    /// Results of which nothing at all is left under their key. Compaction does not do that.
    pub vanished: u64,
    pub cases: BTreeMap<Finding, Cases>,
}

impl Tally {
    pub fn count(&self, finding: Finding) -> u64 {
        self.cases.get(&finding).map_or(0, |cases| cases.count)
    }

    pub fn has_differences(&self) -> bool {
        !self.cases.is_empty()
    }

    pub fn add(&mut self, finding: Finding, count: u64, examples: impl IntoIterator<Item = Example>, most: usize) {
        if count > 0 {
            let cases = self.cases.entry(finding).or_default();
            cases.count += count;
            cases
                .examples
                .extend(examples.into_iter().take(most.saturating_sub(cases.examples.len()).min(count as usize)));
        }
    }
}

pub fn all(targets: &Targets<'_>, marks: &mut Marks, most_examples: usize) -> Result<Vec<Tally>, Failure> {
    let mut tallies = vec![Tally::default(); targets.all.len()];
    let (mut key, mut group) = (None, Group::new(most_examples));
    let mut has_variants = vec![false; targets.all.len()];
    if targets.all.iter().any(|target| target.flow.raced) {
        marks.visit(|mark| has_variants[mark.target] |= matches!(mark.side, Side::NoCopy | Side::EveryCopy))?;
    }
    marks.visit(|mark| {
        if let Some((target, _)) =
            key.replace((mark.target, mark.identity)).filter(|&key| key != (mark.target, mark.identity))
        {
            std::mem::replace(&mut group, Group::new(most_examples)).judge(&targets.all[target], &mut tallies[target]);
        }
        group.has_variants = has_variants[mark.target];
        group.take(targets.all[mark.target].rule, mark, &mut tallies[mark.target]);
    })?;
    if let Some((target, _)) = key {
        group.judge(&targets.all[target], &mut tallies[target]);
    }
    Ok(tallies)
}

/// The marks with one identity. There may be any number, so only counts and a few examples are kept.
#[derive(Default)]
struct Group {
    most: usize,
    has_variants: bool,
    /// How many marks each side has, and the last of each. Under [`Rule::Each`], only those with one content.
    counts: [u64; 6],
    last: [Option<Mark>; 6],
    content: u128,
    /// The examples for the results that are lacking and for those that are too many, and the counts of both.
    lacking: (u64, Vec<u64>),
    surplus: (u64, Vec<u64>),
    /// Whether the two variants differ, and whether anything was found.
    is_unstable: bool,
    has_any: bool,
    /// The contents that the last result may have, and the sum of each variant's.
    candidates: hashbrown::HashSet<u128>,
    sums: [u128; 2],
    is_matched: bool,
    is_staged: bool,
    /// The revisions that were skipped.
    gaps: u64,
}

impl Group {
    fn new(most: usize) -> Self {
        Self { most, ..Self::default() }
    }

    fn take(&mut self, rule: Rule, mark: Mark, tally: &mut Tally) {
        tally.found += u64::from(mark.side == Side::Found);
        tally.staged += u64::from(mark.side == Side::Staged);
        self.has_any |= mark.side == Side::Found;
        if rule == Rule::Each {
            if std::mem::replace(&mut self.content, mark.content) != mark.content {
                self.end_content(tally);
            }
        } else {
            // Sides come in order, so all that are before this mark's are complete.
            let before = self.last.iter().flatten().last().copied();
            if let Some(before) = before.filter(|before| (before.side, before.turn.lane) != (mark.side, mark.turn.lane))
            {
                self.end_lane(before);
            }
            if rule == Rule::Numbered && mark.side == Side::Found {
                let next = self.last[Side::Found as usize].map_or(0, |before| before.turn.order.saturating_add(1));
                self.gaps = self.gaps.saturating_add(mark.turn.order.saturating_sub(next));
                if let Some(before) = self.last[Side::Found as usize].filter(|_| mark.turn.order < next) {
                    let is_copy = before.content == mark.content;
                    let finding = if is_copy { Finding::Repeated } else { Finding::Unexpected };
                    let wrong = if self.candidates.contains(&mark.content) { before } else { mark };
                    tally.add(finding, 1, [Example { expected: None, found: Some(wrong.example) }], self.most);
                    if wrong == mark {
                        return;
                    }
                }
            }
            self.is_staged |= mark.side == Side::Staged && self.candidates.contains(&mark.content);
        }
        self.counts[mark.side as usize] += 1;
        self.last[mark.side as usize] = Some(mark);
    }

    fn end_content(&mut self, tally: &mut Tally) {
        let [due, later, mut none, mut every, staged, found] = std::mem::take(&mut self.counts);
        let (last, made) = (std::mem::take(&mut self.last), due + later);
        if !self.has_variants {
            (none, every) = (made, made);
        }
        self.is_unstable |= none != every || none != made;
        let example = |side: Side| last[side as usize].map(|mark| mark.example);
        tally.agreed += found.min(made);

        let absent = due.saturating_sub(found);
        let waiting = absent.min(staged);
        let raced = (absent - waiting).min(made.saturating_sub(none.min(every)));
        let over = found.saturating_sub(made);
        let allowed = over.min(none.max(every).saturating_sub(made));
        tally.waiting += waiting;
        tally.raced += raced + allowed;
        let note = |list: &mut (u64, Vec<u64>), count: u64, side: Side| {
            list.0 += count;
            list.1.extend(example(side).filter(|_| count > 0 && list.1.len() < self.most));
        };
        note(&mut self.lacking, absent - waiting - raced, Side::Due);
        match made {
            0 => note(&mut self.surplus, over - allowed, Side::Found),
            _ => tally.add(
                Finding::Repeated,
                over - allowed,
                [Example { expected: None, found: example(Side::Found) }],
                self.most,
            ),
        }
    }

    fn end_lane(&mut self, last: Mark) {
        match last.side {
            Side::Due => _ = self.candidates.insert(last.content),
            Side::NoCopy => self.sums[0] = self.sums[0].wrapping_add(last.content | 1),
            Side::EveryCopy => self.sums[1] = self.sums[1].wrapping_add(last.content | 1),
            // A row may have come and gone in the run, and never have been there in the recomputation.
            Side::Found if last.content == DELETED && self.candidates.is_empty() => self.is_matched = true,
            Side::Found => self.is_matched |= self.candidates.contains(&last.content),
            Side::Later | Side::Staged => {}
        }
    }

    fn judge(mut self, target: &Target<'_>, tally: &mut Tally) {
        if target.rule != Rule::Each {
            return self.judge_last(tally);
        }
        self.end_content(tally);
        let ((lacking, expected), (surplus, found)) = (self.lacking, self.surplus);
        // A result that is made of many records may be any mix of the two variants.
        if self.is_unstable && target.flow.grouped.is_some() {
            tally.raced += lacking.max(surplus);
            return;
        }
        let pairs = lacking.min(surplus);
        let both = expected
            .iter()
            .zip(&found)
            .map(|(&expected, &found)| Example { expected: Some(expected), found: Some(found) });
        tally.add(Finding::Different, pairs, both, self.most);
        let expected = expected.iter().rev().map(|&at| Example { expected: Some(at), found: None });
        tally.add(Finding::Missing, lacking - pairs, expected, self.most);
        let found = found.iter().rev().map(|&at| Example { expected: None, found: Some(at) });
        tally.add(Finding::Unexpected, surplus - pairs, found, self.most);
        tally.vanished += if self.has_any { 0 } else { lacking };
    }

    fn judge_last(mut self, tally: &mut Tally) {
        if let Some(&last) = self.last.iter().flatten().last() {
            self.end_lane(last);
        }
        let [due, later, .., staged, found] = self.last.map(|mark| mark.map(|mark| mark.example));
        let may_be_absent = due.is_none() || self.candidates.contains(&DELETED);
        let finding = match found {
            _ if later.is_some() => return tally.changing += 1,
            Some(_) if self.is_matched => {
                tally.agreed += 1;
                let gaps = if staged.is_some() { 0 } else { self.gaps };
                return tally.add(Finding::Missing, gaps, [Example { expected: None, found }], self.most);
            }
            None if may_be_absent => return,
            _ if self.is_staged => return tally.waiting += 1,
            _ if self.sums[0] != self.sums[1] => return tally.raced += 1,
            None => Finding::Missing,
            Some(_) if due.is_none() => Finding::Unexpected,
            Some(_) => Finding::Different,
        };
        tally.vanished += u64::from(finding == Finding::Missing);
        tally.add(finding, 1, [Example { expected: due, found }], self.most);
    }
}
