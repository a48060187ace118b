//! `semel try`: files of JSON lines through the engine.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::{file, logs, output_failed};
use crate::engine::batch::{Message, Topic};
use crate::engine::rows::SinkRow;
use crate::engine::{Tables, TaskId, dead_letter};
use crate::model::event_time::{WallTime, Watermark};
use crate::model::json;
use crate::model::record::{Origin, Record};
use crate::offline::input::Lines;
use crate::offline::{Offline, Results};
use crate::plan::DEAD_LETTERS;
use crate::plan::{Plan, Purpose, SinkId};
use crate::steps::value_of;
use crate::worker::Failure;

/// Running totals and revisions come out once for this many records.
const RECORDS_PER_COMMIT: u64 = 8_192;

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    /// One partition of a source, with a record on each line; `-` is standard input, and gzip works
    #[arg(long, value_name = "SOURCE=PATH", required = true)]
    input: Vec<String>,
    /// Write DIR/SINK.jsonl and DIR/dead-letter.jsonl instead of printing
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

struct Partition<'a> {
    task: TaskId,
    path: &'a Path,
    lines: Lines,
    /// Records that were read ahead, for a lookup table.
    held: VecDeque<Vec<u8>>,
    offset: i64,
}

fn unreadable(path: &Path, error: &io::Error) -> Failure {
    Failure::Usage(format!("cannot read {}: {error}", path.display()))
}

fn record<'a>(plan: &'a Plan, task: TaskId, offset: i64, value: &'a [u8], now: WallTime) -> Record<'a> {
    let origin = Origin { topic: &plan.sources[task.stage].topic, partition: task.partition, offset };
    Record { value: Some(value), timestamp: Some(now.0), origin, ..Record::default() }
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let plan = &file::load(&arguments.file, Purpose::Offline)?;
    let progress = logs::bar("{wide_bar} {bytes}/{total_bytes}, {eta} left");
    let (mut widths, mut partitions) = (vec![0; plan.sources.len()], Vec::new());
    for input in &arguments.input {
        let (stage, path) = parse_input(plan, input)?;
        if path == Path::new("-") && partitions.iter().any(|other: &Partition<'_>| other.path == path) {
            return Err(Failure::Usage("only one --input can be standard input".into()));
        }
        let lines =
            Lines::open(path, plan.sources[stage].format, &progress).map_err(|error| unreadable(path, &error))?;
        partitions.push(Partition {
            task: TaskId { stage, partition: widths[stage] },
            path,
            lines,
            held: VecDeque::new(),
            offset: 0,
        });
        widths[stage] += 1;
    }
    let mut output = Output::new(plan, arguments.out.as_deref(), &partitions)?;
    let now = WallTime(jiff::Timestamp::now().as_millisecond());
    let mut offline = Offline::new(plan, &widths.iter().map(|&width| width.max(1)).collect::<Vec<_>>(), 1, now);
    for partition in
        partitions.iter_mut().filter(|partition| Tables::sources(plan).any(|source| source == partition.task.stage))
    {
        while let Some(value) = partition.lines.next_record().map_err(|error| unreadable(partition.path, &error))? {
            offline.load_table(
                partition.task.stage,
                record(plan, partition.task, partition.held.len() as i64, value, now),
            );
            partition.held.push_back(value.to_vec());
        }
    }
    for stage in (0..widths.len()).filter(|&stage| widths[stage] == 0) {
        tracing::warn!("source {} has no --input, so it is empty", plan.sources[stage].name);
        offline.raise(TaskId { stage, partition: 0 }, Watermark::END, &mut output)?;
    }
    let outcome = feed(plan, &mut offline, partitions, &mut output);
    drop(progress);
    for (component, text) in offline.env.batch.notices.sentences() {
        tracing::warn!("{component}: {text}");
    }
    output.finish().and(outcome)
}

fn parse_input<'a>(plan: &Plan, input: &'a str) -> Result<(usize, &'a Path), Failure> {
    let names = || plan.sources.iter().map(|source| &*source.name).collect::<Vec<_>>();
    let Some((name, path)) = input.split_once('=') else {
        return Err(Failure::Usage(format!("--input {input} names no source; write --input {}={input}", names()[0])));
    };
    match plan.sources.iter().position(|source| source.name == name) {
        Some(source) => Ok((source, Path::new(path))),
        None => Err(Failure::Usage(format!(
            "--input {input}: there is no source {name}; use one of: {}",
            names().join(", ")
        ))),
    }
}

/// Always reads the partition that is furthest behind in event time, so that state stays small. Tables go first,
/// since records would wait for them.
fn feed(
    plan: &Plan,
    offline: &mut Offline<'_>,
    mut partitions: Vec<Partition<'_>>,
    output: &mut Output<'_>,
) -> Result<(), Failure> {
    let mut fed = 0;
    let is_table: Vec<_> = (0..plan.sources.len()).map(|source| plan.feeds_keyed_lookup(source)).collect();
    let turn = |offline: &Offline<'_>, task: TaskId| (!is_table[task.stage], offline.watermark(task));
    while let Some(index) = (0..partitions.len()).min_by_key(|&index| turn(offline, partitions[index].task)) {
        let Partition { task, path, lines, held, offset } = &mut partitions[index];
        let ahead = held.pop_front();
        let value = match &ahead {
            Some(value) => Some(&value[..]),
            None => lines.next_record().map_err(|error| unreadable(path, &error))?,
        };
        let Some(value) = value else {
            if *offset == 0 {
                tracing::warn!("{} has no records", path.display());
            }
            offline.raise(partitions.remove(index).task, Watermark::END, output)?;
            continue;
        };
        offline.feed(*task, record(plan, *task, *offset, value, offline.env.now), output)?;
        *offset += 1;
        fed += 1;
        if fed % RECORDS_PER_COMMIT == 0 {
            offline.commit(output)?;
        }
    }
    Ok(())
}

struct Output<'p> {
    plan: &'p Plan,
    /// One for each sink and then one for the dead letters, or standard output alone.
    writers: Vec<(String, BufWriter<Box<dyn Write>>)>,
    line: Vec<u8>,
    dead_letters: u64,
}

impl<'p> Output<'p> {
    fn new(plan: &'p Plan, folder: Option<&Path>, inputs: &[Partition<'_>]) -> Result<Self, Failure> {
        let writer = |name: String, to: Box<dyn Write>| (name, BufWriter::with_capacity(64 << 10, to));
        let Some(folder) = folder else {
            return Ok(Self {
                plan,
                writers: vec![writer("standard output".into(), Box::new(io::stdout()))],
                line: Vec::new(),
                dead_letters: 0,
            });
        };
        let names = plan.sinks.iter().map(|sink| &*sink.name).chain([DEAD_LETTERS]);
        let paths: Vec<_> = names.map(|name| folder.join(format!("{name}.jsonl"))).collect();
        let is_output = |input: &Path| {
            paths
                .iter()
                .any(|path| path.canonicalize().is_ok_and(|path| input.canonicalize().is_ok_and(|input| input == path)))
        };
        if let Some(input) = inputs.iter().find(|input| is_output(input.path)) {
            return Err(Failure::Usage(format!(
                "a sink would overwrite the input {}; choose another --out",
                input.path.display()
            )));
        }
        let create = |path: &PathBuf| match fs::create_dir_all(folder).and_then(|()| File::create(path)) {
            Ok(file) => Ok(writer(path.display().to_string(), Box::new(file))),
            Err(error) => Err(Failure::Usage(format!("cannot create {}: {error}", path.display()))),
        };
        Ok(Self {
            plan,
            writers: paths.iter().map(create).collect::<Result<_, _>>()?,
            line: Vec::new(),
            dead_letters: 0,
        })
    }

    /// Writes one line for a sink or, past the last of them, for the dead letters.
    fn write(&mut self, sink: usize, key: Option<&[u8]>, value: impl FnOnce(&mut Vec<u8>)) -> Result<(), Failure> {
        let (line, printing) = (&mut self.line, self.writers.len() == 1);
        line.clear();
        if printing {
            line.extend_from_slice(br#"{"sink":"#);
            json::write_string(self.plan.sinks.get(sink).map_or(DEAD_LETTERS, |sink| &sink.name), line);
            line.extend_from_slice(br#","key":"#);
            write_text(key, line);
            line.extend_from_slice(br#","value":"#);
        }
        value(line);
        // In JSON a line break is only ever white space.
        if memchr::memchr2(b'\n', b'\r', line).is_some() {
            line.retain(|byte| !matches!(byte, b'\n' | b'\r'));
        }
        line.extend_from_slice(if printing { b"}\n" } else { b"\n" });
        let (name, writer) = &mut self.writers[if printing { 0 } else { sink }];
        writer.write_all(line).map_err(|error| output_failed(name, &error))
    }

    fn finish(mut self) -> Result<(), Failure> {
        self.writers
            .iter_mut()
            .try_for_each(|(name, writer)| writer.flush().map_err(|error| output_failed(name, &error)))?;
        if let (1.., Some((name, _))) = (self.dead_letters, self.writers.last()) {
            tracing::warn!("dead letters: {}, written to {name}", self.dead_letters);
        }
        Ok(())
    }
}

fn write_text(bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    match bytes {
        Some(bytes) => json::write_string(&String::from_utf8_lossy(bytes), out),
        None => out.extend_from_slice(b"null"),
    }
}

impl Results for Output<'_> {
    fn message(&mut self, message: &Message<'_>) -> Result<(), Failure> {
        if let Topic::Sink(sink) = message.topic {
            let format = if message.value.is_some() { message.format } else { Default::default() };
            return self.write(sink, message.key, |line| {
                value_of(&Record { value: message.value, format, ..Record::default() }, line)
            });
        }
        self.dead_letters += 1;
        self.write(self.plan.sinks.len(), message.key, |line| {
            dead_letter::write_json(message.value, message.headers, line)
        })
    }

    fn row(&mut self, sink: SinkId, row: &SinkRow<'_>) -> Result<(), Failure> {
        let plan = self.plan;
        self.write(sink, row.record.key, |line| {
            plan.sinks[sink].encoder().expect("only a sink outside Kafka has rows").show(row, line)
        })
    }
}
