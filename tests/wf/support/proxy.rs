//! Proxies on loopback that let a test choose the moment at which a write or a message goes wrong.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use super::wait_until;

/// Of one write to Redis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Passes,
    /// Redis never gets it, and its sender waits.
    Lost,
    /// It is applied, and its sender waits.
    Unanswered,
    /// It is applied, and the connection breaks in place of the reply.
    Cut,
}

/// Lets a proxy's thread and the test wait for each other.
#[derive(Clone, Default)]
pub struct Flag(Arc<AtomicBool>);

impl Flag {
    /// Whether this call is the first.
    pub fn raise(&self) -> bool {
        !self.0.swap(true, SeqCst)
    }

    #[track_caller]
    pub fn wait(&self) {
        wait_until("the proxy's moment comes", || self.0.load(SeqCst));
    }
}

type Requests = BufReader<TcpStream>;

/// `forward` takes the client's side of a connection to the server's. It may set the fate of the next reply.
fn start(
    url: &str,
    forward: impl Fn(Requests, TcpStream, &Mutex<Fate>) -> io::Result<()> + Send + Sync + 'static,
) -> String {
    let (scheme, target) = url.split_once("://").unwrap();
    let (listener, target, forward) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), target.to_owned(), Arc::new(forward));
    let url = format!("{scheme}://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (server, forward, fate) =
                (TcpStream::connect(&target).unwrap(), forward.clone(), Arc::new(Mutex::new(Fate::Passes)));
            [&client, &server].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
            let (mut back, mut replies, next) =
                (client.try_clone().unwrap(), server.try_clone().unwrap(), fate.clone());
            std::thread::spawn(move || {
                let mut buffer = [0; 1 << 14];
                while let Ok(length @ 1..) = replies.read(&mut buffer) {
                    match *next.lock().unwrap() {
                        Fate::Passes => _ = back.write_all(&buffer[..length]),
                        Fate::Cut => break,
                        _ => {}
                    }
                }
                back.shutdown(Shutdown::Both)
            });
            std::thread::spawn(move || {
                _ = forward(BufReader::new(client), server.try_clone()?, &fate);
                server.shutdown(Shutdown::Write)
            });
        }
    });
    url
}

/// Returns the proxy's URL. `decide` sees each transaction as text, and may take its time.
pub fn redis(url: &str, decide: impl Fn(&str) -> Fate + Send + Sync + 'static) -> String {
    fn count(requests: &mut Requests, command: &mut Vec<u8>) -> io::Result<u64> {
        let mut line = String::new();
        requests.read_line(&mut line)?;
        command.extend(line.bytes());
        line.get(1..).and_then(|number| number.trim().parse().ok()).ok_or(io::ErrorKind::UnexpectedEof.into())
    }
    start(url, move |mut requests, mut server, next| {
        loop {
            let mut command = Vec::new();
            for _ in 0..count(&mut requests, &mut command)? {
                let length = count(&mut requests, &mut command)?;
                requests.by_ref().take(length + 2).read_to_end(&mut command)?;
            }
            let (text, mut fate) = (String::from_utf8_lossy(&command), *next.lock().unwrap());
            if fate == Fate::Passes && text.contains("\r\nEVALSHA\r\n") {
                fate = decide(&text);
                *next.lock().unwrap() = fate;
            }
            if fate != Fate::Lost {
                server.write_all(&command)?;
            }
        }
    })
}

/// Holds back the first transaction that `is_wanted`, until `release` is raised. Also returns the flag that says so.
pub fn holding(
    url: &str,
    release: &Flag,
    is_wanted: impl Fn(&str) -> bool + Send + Sync + 'static,
) -> (String, Flag) {
    let (held, release) = (Flag::default(), release.clone());
    let is_held = held.clone();
    let url = redis(url, move |txn| {
        if is_wanted(txn) && is_held.raise() {
            release.wait();
            // So that one that is killed or stopped at the release is so before its write arrives.
            std::thread::sleep(Duration::from_millis(50));
        }
        Fate::Passes
    });
    (url, held)
}

/// Returns the proxy's URL. `copies` gets each published message's headers as text, and its body, which it may change.
pub fn rabbit(url: &str, copies: impl Fn(&str, &mut [u8]) -> usize + Send + Sync + 'static) -> String {
    /// A kind, a channel and a length; the payload; an end mark.
    fn frame(requests: &mut Requests) -> io::Result<Vec<u8>> {
        let mut frame = vec![0; 7];
        requests.read_exact(&mut frame)?;
        frame.resize(8 + u32::from_be_bytes(frame[3..7].try_into().unwrap()) as usize, 0);
        requests.read_exact(&mut frame[7..]).map(|()| frame)
    }
    const BASIC_PUBLISH: &[u8] = &[0, 60, 0, 40];
    start(url, move |mut requests, mut server, _| {
        io::copy(&mut requests.by_ref().take(8), &mut server)?;
        loop {
            let first = frame(&mut requests)?;
            if first[0] != 1 || !first[7..].starts_with(BASIC_PUBLISH) {
                server.write_all(&first)?;
                continue;
            }
            // The tests' messages fit one frame.
            let (headers, mut body) = (frame(&mut requests)?, frame(&mut requests)?);
            let end = body.len() - 1;
            let copies = copies(&String::from_utf8_lossy(&headers), &mut body[7..end]);
            server.write_all(&[first, headers, body].concat().repeat(copies))?;
        }
    })
}
