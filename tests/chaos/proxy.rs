//! A loopback proxy between semel and each broker, which does harm to chosen requests.
//!
//! It does only what a network can. So a request is never repeated behind the client's back: the client loses its
//! connection and sends it again, while the first copy may still be on its way.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use crate::kit::Detour;

/// Kafka's numbers for its requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Produce = 0,
    Fetch = 1,
    ListOffsets = 2,
    Heartbeat = 12,
    AddPartitionsToTxn = 24,
    AddOffsetsToTxn = 25,
    EndTxn = 26,
    TxnOffsetCommit = 28,
}

#[derive(Clone, Copy, Debug)]
pub enum Harm {
    /// The connection breaks, and the broker never sees the request.
    Cut,
    /// The broker carries the request out, and the connection breaks in place of the reply.
    DropReply,
    /// The request waits, and so does all behind it.
    Delay(Duration),
    /// The connection breaks, and the request reaches the broker this much later.
    Straggle(Duration),
    /// As `DropReply`, and a second copy reaches the broker this much later.
    Repeat(Duration),
}

#[derive(Default)]
struct Orders {
    /// Each is done to the next request of its kind.
    traps: Vec<(Request, Harm)>,
    /// The broker that nothing gets through to, and until when.
    dark: Option<(usize, Instant)>,
    sprung: usize,
    writes: BTreeSet<Writing>,
}

/// A topic that was written, with what `acks`, and whether in a transaction.
pub type Writing = (String, i16, bool);

/// Reads the head of a Produce request of version 9 to 12, whose names are shorter than 127 bytes.
fn writing(request: &[u8]) -> Option<Writing> {
    let number = |at: usize| Some(i16::from_be_bytes(*request.get(at..)?.first_chunk()?));
    if number(4)? != Request::Produce as i16 || !(9..=12).contains(&number(6)?) {
        return None;
    }
    // Past the client's id and the header's tags. Each length from here on is one more than it says.
    let id = 14 + number(12)?.max(0) as usize + 1;
    let acks = id + usize::from(*request.get(id)?).max(1);
    let name = acks + 2 + 4 + 1;
    let topic = request.get(name + 1..name + usize::from(*request.get(name)?))?;
    Some((String::from_utf8_lossy(topic).into_owned(), number(acks)?, request[id] != 0))
}

pub struct Proxy {
    ports: Vec<u16>,
    orders: Arc<Mutex<Orders>>,
}

impl Proxy {
    pub fn start(detours: &[Detour]) -> Proxy {
        let orders = Arc::new(Mutex::new(Orders::default()));
        for (broker, detour) in (1..).zip(detours) {
            let listener = TcpListener::bind(("127.0.0.1", detour.advertised)).expect("the proxy's port");
            let link = Link { broker, port: detour.listens, orders: orders.clone() };
            spawn(move || {
                for client in listener.incoming().flatten() {
                    let link = link.clone();
                    spawn(move || link.serve(&client));
                }
            });
        }
        Proxy { ports: detours.iter().map(|detour| detour.advertised).collect(), orders }
    }

    pub fn brokers(&self) -> String {
        self.ports.iter().map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>().join(",")
    }

    pub fn writes(&self) -> BTreeSet<Writing> {
        self.orders.lock().unwrap().writes.clone()
    }

    pub fn trap(&self, request: Request, harm: Harm) {
        self.orders.lock().unwrap().traps.push((request, harm));
    }

    /// Breaks every connection to a broker that is used within `time`.
    pub fn darken(&self, broker: usize, time: Duration) {
        self.orders.lock().unwrap().dark = Some((broker, Instant::now() + time));
    }

    /// How many traps have been sprung, and how many are still set.
    pub fn traps(&self) -> (usize, usize) {
        let orders = self.orders.lock().unwrap();
        (orders.sprung, orders.traps.len())
    }
}

#[derive(Clone)]
struct Link {
    broker: usize,
    port: u16,
    orders: Arc<Mutex<Orders>>,
}

/// A request or a reply, with the length before it.
fn read_frame(mut from: &TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut frame = length.to_vec();
    frame.resize(4 + u32::from_be_bytes(length) as usize, 0);
    from.read_exact(&mut frame[4..])?;
    Ok(frame)
}

impl Link {
    fn connect(&self) -> io::Result<TcpStream> {
        let broker = TcpStream::connect(("127.0.0.1", self.port))?;
        broker.set_nodelay(true).map(|()| broker)
    }

    fn serve(&self, client: &TcpStream) -> io::Result<()> {
        let (broker, mute) = (self.connect()?, AtomicBool::new(false));
        client.set_nodelay(true)?;
        let hang_up = || [client, &broker].map(|stream| stream.shutdown(Shutdown::Both).is_ok());
        let late = std::thread::scope(|scope| {
            scope.spawn(|| {
                while let Ok(reply) = read_frame(&broker)
                    && !mute.load(Ordering::SeqCst)
                    && { client }.write_all(&reply).is_ok()
                {}
                hang_up();
            });
            let late = self.pass_requests(client, &broker, &mute);
            if !mute.load(Ordering::SeqCst) {
                hang_up();
            }
            late
        });
        let Some((wait, request)) = late? else { return Ok(()) };
        sleep(wait);
        let mut broker = self.connect()?;
        broker.write_all(&request)?;
        read_frame(&broker).map(drop)
    }

    /// Returns when the connection is to end, with any request that must still reach the broker, and when.
    fn pass_requests(
        &self,
        client: &TcpStream,
        mut broker: &TcpStream,
        mute: &AtomicBool,
    ) -> io::Result<Option<(Duration, Vec<u8>)>> {
        loop {
            let request = read_frame(client)?;
            self.orders.lock().unwrap().writes.extend(writing(&request));
            match self.harm_for(i16::from_be_bytes([request[4], request[5]])) {
                None => {}
                Some(Harm::Cut) => return Ok(None),
                Some(Harm::Delay(time)) => sleep(time),
                Some(Harm::Straggle(time)) => return Ok(Some((time, request))),
                Some(harm @ (Harm::DropReply | Harm::Repeat(_))) => {
                    mute.store(true, Ordering::SeqCst);
                    broker.write_all(&request)?;
                    return Ok(if let Harm::Repeat(time) = harm { Some((time, request)) } else { None });
                }
            }
            broker.write_all(&request)?;
        }
    }

    fn harm_for(&self, kind: i16) -> Option<Harm> {
        let mut orders = self.orders.lock().unwrap();
        if orders.dark.is_some_and(|(broker, until)| broker == self.broker && Instant::now() < until) {
            return Some(Harm::Cut);
        }
        let at = orders.traps.iter().position(|&(request, _)| request as i16 == kind)?;
        orders.sprung += 1;
        Some(orders.traps.remove(at).1)
    }
}
