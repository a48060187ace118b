//! Logs and progress bars, both on standard error.

use std::collections::HashMap;
use std::fmt::{self, Write as _};
use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use clap::ValueEnum;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::model::event_time::EventTime;
use crate::model::redact;
use crate::worker::Failure;

/// One place in the code may log this many lines at once, and then one more each `REFILL`.
const BURST: u32 = 100;
const REFILL: Duration = Duration::from_secs(1);

/// Draws nothing unless standard error is a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct Options {
    /// How to write logs [default: $SEMEL_LOG_FORMAT, or text]
    #[arg(long, global = true, value_name = "FORMAT", ignore_case = true)]
    log_format: Option<Format>,
    /// The least that is logged [default: $SEMEL_LOG, or info]
    #[arg(long, global = true, value_name = "LEVEL", ignore_case = true)]
    log_level: Option<Threshold>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
enum Threshold {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

fn from_variable<T: ValueEnum>(name: &str, default: T) -> Result<T, Failure> {
    let Some(text) = std::env::var(name).ok().filter(|text| !text.is_empty()) else { return Ok(default) };
    T::from_str(&text, true).map_err(|_| {
        let choices =
            T::value_variants().iter().filter_map(|choice| Some(choice.to_possible_value()?.get_name().into()));
        Failure::Usage(format!("{name} is {text:?}; use one of: {}", choices.collect::<Vec<String>>().join(", ")))
    })
}

pub fn start(options: &Options) -> Result<(), Failure> {
    let format = options.log_format.map_or_else(|| from_variable("SEMEL_LOG_FORMAT", Format::Text), Ok)?;
    FORMAT.get_or_init(|| format);
    let level = match options.log_level.map_or_else(|| from_variable("SEMEL_LOG", Threshold::Info), Ok)? {
        Threshold::Error => LevelFilter::ERROR,
        Threshold::Warn => LevelFilter::WARN,
        Threshold::Info => LevelFilter::INFO,
        Threshold::Debug => LevelFilter::DEBUG,
        Threshold::Trace => LevelFilter::TRACE,
    };
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = Lines { format, colour, allowances: Mutex::default() };
    // No other crate's lines are wanted: a database client's show the rows that it sends.
    let own = tracing_subscriber::filter::Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(own).with(lines))
        .expect("logs start once");
    if format == Format::Json {
        std::panic::set_hook(Box::new(|panic| tell(Level::ERROR, "", &panic.to_string())));
    }
    Ok(())
}

/// Says what the user must see whatever the level, such as why the process exits. As text it has `prefix` and no time.
pub fn tell(level: Level, prefix: &str, message: &str) {
    match FORMAT.get() {
        Some(Format::Json) => write(&line(Format::Json, false, now(), level, message, 0)),
        _ => write(&format!("{prefix}{}\n", redact::credentials(message))),
    }
}

fn now() -> EventTime {
    EventTime(jiff::Timestamp::now().as_millisecond())
}

/// Writes above the bars. With nowhere left to complain to, a failure here must not stop the pipeline.
fn write(line: &str) {
    let _ = BARS.suspend(|| io::stderr().write_all(line.as_bytes()));
}

fn line(format: Format, colour: bool, time: EventTime, level: Level, message: &str, left_out: u64) -> String {
    let message = redact::credentials(message);
    if format == Format::Json {
        let (level, message) = (level.as_str().to_lowercase(), serde_json::Value::from(message));
        let more = if left_out > 0 { format!(r#","left_out":{left_out}"#) } else { String::new() };
        return format!("{{\"time\":\"{time}\",\"level\":\"{level}\",\"message\":{message}{more}}}\n");
    }
    let mut line = match (colour, level) {
        (true, Level::ERROR) => format!("\x1b[2m{time}\x1b[0m \x1b[31m{level:>5}\x1b[0m "),
        (true, Level::WARN) => format!("\x1b[2m{time}\x1b[0m \x1b[33m{level:>5}\x1b[0m "),
        (true, _) => format!("\x1b[2m{time}\x1b[0m {level:>5} "),
        (false, _) => format!("{time} {level:>5} "),
    };
    // A message may quote a server, whose words must not pass for a line of their own, or steer the terminal.
    for c in message.chars() {
        match c {
            '\n' => line.push_str("\n  "),
            c if c.is_control() => line.extend(c.escape_default()),
            c => line.push(c),
        }
    }
    if left_out > 0 {
        line += &format!(" ({left_out} more such lines were left out)");
    }
    line + "\n"
}

/// How much one place in the code may still log.
struct Allowance {
    /// When it will have its whole burst again.
    whole_at: Instant,
    left_out: u64,
}

impl Allowance {
    /// If a line may be written, how many were left out since the last.
    fn take(&mut self, now: Instant) -> Option<u64> {
        if self.whole_at > now + REFILL * (BURST - 1) {
            self.left_out += 1;
            return None;
        }
        self.whole_at = self.whole_at.max(now) + REFILL;
        Some(std::mem::take(&mut self.left_out))
    }
}

struct Lines {
    format: Format,
    colour: bool,
    allowances: Mutex<HashMap<Identifier, Allowance>>,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (place, instant) = (event.metadata().callsite(), Instant::now());
        let mut allowances = self.allowances.lock();
        let allowance = allowances.entry(place).or_insert(Allowance { whole_at: instant, left_out: 0 });
        let Some(left_out) = allowance.take(instant) else { return };
        drop(allowances);
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        write(&line(self.format, self.colour, now(), *event.metadata().level(), &message, left_out));
    }
}

/// An empty bar, drawn as `template` says. It goes away when it is dropped.
pub fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("a valid template");
    BARS.add(ProgressBar::new(0).with_style(style).with_finish(indicatif::ProgressFinish::AndClear))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_to_a_line_a_second_and_counted() {
        let start = Instant::now();
        let mut allowance = Allowance { whole_at: start, left_out: 0 };
        assert_eq!((0..1_000).filter_map(|_| allowance.take(start)).count(), 100);
        assert_eq!([(); 2].map(|()| allowance.take(start + REFILL)), [Some(900), None]);
        assert_eq!((0..1_000).filter_map(|_| allowance.take(start + REFILL * 500)).count(), 100);
    }

    #[test]
    fn a_line_hides_passwords_and_cannot_be_forged() {
        let message = "at http://u:pw@h \x1b[2J\nERROR \"x\"";
        assert_eq!(
            line(Format::Text, false, EventTime(0), Level::WARN, message, 3),
            "1970-01-01T00:00:00.000Z  WARN at http://***@h \\u{1b}[2J\n  ERROR \"x\" (3 more such lines were left out)\n"
        );
        let json = line(Format::Json, false, EventTime(0), Level::WARN, message, 3);
        let expected = serde_json::json!({
            "time": "1970-01-01T00:00:00.000Z", "level": "warn", "message": message.replace("u:pw", "***"), "left_out": 3,
        });
        assert_eq!((json.lines().count(), serde_json::from_str(&json).ok()), (1, Some(expected)));
    }
}
