//! Closes clients in the background, since closing one may wait for a broker that is gone.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::native::Client;
use crate::worker::Fault;

/// Each client has a thread for every broker, and a failing worker makes a new client every second or so.
const MAX_CLOSING: usize = 64;

pub static CLOSING: Closing = Closing::new();

/// A thread for each client that was given up and has not closed yet.
pub struct Closing(Mutex<Vec<std::thread::JoinHandle<()>>>);

impl Closing {
    const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn close(&self, owner: impl Send + 'static) {
        self.run(move || drop(owner));
    }

    /// The same for a client that an abandoned call may still be using. It counts as closing until that call returns.
    pub fn close_shared(&self, client: Arc<Client>, owner: impl Send + 'static) {
        self.run(move || {
            drop(owner);
            while Arc::strong_count(&client) > 1 {
                std::thread::sleep(Duration::from_millis(200));
            }
        });
    }

    fn run(&self, close: impl FnOnce() + Send + 'static) {
        let mut threads = self.0.lock();
        threads.retain(|thread| !thread.is_finished());
        threads.push(std::thread::spawn(close));
    }

    /// Refuses a new client while too many are closing, which bounds their threads and memory.
    pub fn check_room(&self) -> Result<(), Fault> {
        match self.0.lock().iter().filter(|thread| !thread.is_finished()).count() {
            ..MAX_CLOSING => Ok(()),
            count => {
                Err(Fault::Retry(format!("{count} Kafka clients have yet to close; if this lasts, restart semel")))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::ClientConfig;

    use super::super::native::Kind;
    use super::*;

    #[test]
    fn no_client_is_made_while_too_many_are_stuck_in_a_call() {
        let (closing, mut stuck_calls) = (Closing::new(), Vec::new());
        while closing.check_room().is_ok() {
            assert!(stuck_calls.len() < MAX_CLOSING);
            stuck_calls.push(Client::new(Kind::Producer, &ClientConfig::new(), None).unwrap());
            closing.close_shared(stuck_calls.last().unwrap().clone(), ());
        }
        assert_eq!(stuck_calls.len(), MAX_CLOSING);
        stuck_calls.pop();
        while closing.check_room().is_err() {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
