//! Safe wrappers of librdkafka's C interface.
//!
//! The `rdkafka` crate's own clients are not used, only its settings, error codes and bindings. They have no batch
//! read, wait 100 ms in each commit, and panic on some header names. Its admin client never polls for OAuth tokens, so
//! it cannot log in with OAUTHBEARER. It also hides a resource's error in `describe_configs`, and lacks ListOffsets,
//! DescribeTopics, DescribeConsumerGroups and IncrementalAlterConfigs.

mod admin;
mod alter;
mod client;
mod consume;
mod group;
mod list;
mod produce;
mod token;

use std::ffi::{CStr, CString, c_char};
use std::fmt;
use std::io::Write;
use std::ptr::NonNull;

use rdkafka::bindings as sys;
pub use rdkafka::error::RDKafkaErrorCode as Code;

pub use admin::{Config, GroupDescription, Isolation, NO_TOPIC_ID, NewTopic};
pub use client::{Client, Kind, PartitionMetadata, Topic, parse_settings};
pub use consume::{FetchQueue, ReadControl};
pub use group::{Generation, Group, Rebalance};
pub use list::PartitionOffset;
pub use produce::ProduceQueue;
pub use token::{Token, Tokens};

/// Ends the process without the C libraries' exit handlers. A client whose broker is away may still have threads
/// at work, and those handlers would free what the threads use.
pub fn end_process(code: i32) -> ! {
    let _ = std::io::stdout().flush();
    // SAFETY: it may be called at any time, from any thread.
    unsafe { libc::_exit(code) }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub code: Code,
    pub text: String,
    /// The same call may be made again on the same client.
    pub retriable: bool,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    fn new(code: sys::rd_kafka_resp_err_t, text: String) -> Self {
        // SAFETY: it gives a static string for any code.
        let text = if text.is_empty() { unsafe { text_at(sys::rd_kafka_err2str(code)) } } else { text };
        Self { code: code.into(), text, retriable: false }
    }

    fn check(code: sys::rd_kafka_resp_err_t) -> Result<()> {
        if is_ok(code) { Ok(()) } else { Err(Self::new(code, String::new())) }
    }

    /// Takes the error object that a call returned.
    ///
    /// # Safety
    /// `error` is null, or the caller's to destroy.
    #[inline]
    unsafe fn take(error: *mut sys::rd_kafka_error_t) -> Result<()> {
        if error.is_null() {
            return Ok(());
        }
        unsafe {
            let error = Owned::new(error, sys::rd_kafka_error_destroy);
            let (code, text) = (sys::rd_kafka_error_code(error.ptr()), sys::rd_kafka_error_string(error.ptr()));
            let retriable = sys::rd_kafka_error_is_retriable(error.ptr()) != 0;
            Err(Self { retriable, ..Self::new(code, text_at(text)) })
        }
    }

    /// Whether an ACL is missing.
    pub fn is_denied(&self) -> bool {
        matches!(
            self.code,
            Code::TopicAuthorizationFailed
                | Code::GroupAuthorizationFailed
                | Code::ClusterAuthorizationFailed
                | Code::TransactionalIdAuthorizationFailed
        )
    }

    /// Whether the message was purged because another one failed. Such a report may arrive before the real failure's.
    pub fn is_purge(&self) -> bool {
        matches!(self.code, Code::PurgeQueue | Code::PurgeInflight)
    }

    pub fn is_unknown_topic(&self) -> bool {
        matches!(self.code, Code::UnknownTopicOrPartition | Code::UnknownTopic)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

#[inline]
fn is_ok(code: sys::rd_kafka_resp_err_t) -> bool {
    code == sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
}

/// An object of librdkafka's, and the function that frees it.
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

// SAFETY: librdkafka's objects belong to no thread. Those that are shared (clients, topics, queues) lock inside.
unsafe impl<T> Send for Owned<T> {}
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// `object` is the caller's, and `destroy` is the function that frees it.
    unsafe fn new(object: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Self {
        Self(NonNull::new(object).expect("librdkafka refused to make an object"), destroy)
    }

    #[inline]
    fn ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: as promised to `new`.
        unsafe { (self.1)(self.ptr()) }
    }
}

/// # Safety
/// `text` is null, or ends in a NUL.
unsafe fn text_at(text: *const c_char) -> String {
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}

/// # Safety
/// `first` is null, or the first of `count` items that outlive the slice.
#[inline]
unsafe fn slice_at<'a, T>(first: *const T, count: usize) -> Option<&'a [T]> {
    (!first.is_null()).then(|| unsafe { std::slice::from_raw_parts(first, count) })
}

/// A NUL is replaced with a character that no Kafka name may have, so the broker refuses the name.
fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).expect("every NUL was replaced")
}

fn millis(wait: i64) -> i32 {
    wait.clamp(0, i32::MAX.into()) as i32
}
