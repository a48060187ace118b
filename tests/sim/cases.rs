//! The golden cases with a restore after every record, which finds whatever a step keeps outside its state.

#[path = "../cases/case.rs"]
mod case;

use std::fs;

use super::direct::Direct;
use crate::compile;
use case::Case;
use semel::engine::TaskId;
use semel::model::event_time::WallTime;
use semel::model::record::Format;

#[test]
fn every_case_gives_the_same_with_a_restore_after_each_record() {
    let mut report = String::new();
    for case in Case::all() {
        let plan = compile(&fs::read_to_string(&case.pipeline).unwrap());
        let (mut widths, mut records) = (vec![0; plan.sources.len()], Vec::new());
        for (source, path) in &case.inputs {
            let stage = plan.sources.iter().position(|known| known.name == *source).unwrap();
            let (task, bytes) = (TaskId { stage, partition: widths[stage] }, fs::read(path).unwrap());
            let lines = bytes.strip_suffix(b"\n").unwrap_or(&bytes).split(|&byte| byte == b'\n');
            let lines = lines.filter(|line| plan.sources[stage].format != Format::Json || !line.is_empty());
            records.extend(lines.enumerate().map(|(offset, line)| (offset, task, line.to_vec())));
            widths[stage] += 1;
        }
        records.sort();
        let mut direct = Direct::new(&plan, &widths, 3, WallTime(jiff::Timestamp::now().as_millisecond()));
        records.iter().for_each(|(_, task, value)| direct.load(*task, None, Some(value)));
        for (_, task, value) in &records {
            direct.feed(*task, None, Some(value));
            direct.restore();
        }
        direct.drain();
        direct.restore();
        direct.commit();
        report += &case.differences(&direct.lines.outputs);
    }
    assert!(report.is_empty(), "\n{report}");
}
