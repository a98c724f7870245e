//! A small HTTP server on loopback that keeps what it is sent, and a smaller client.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
};

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
    pub at: std::time::Instant,
}

pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, &'static str)>,
    pub body: String,
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// `answer` also gets the number of requests before this one.
    pub fn start(answer: impl Fn(&Request, usize) -> Response + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (requests, answer) = (server.requests.clone(), Arc::new(answer));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (requests, answer) = (requests.clone(), answer.clone());
                std::thread::spawn(move || {
                    let request = read(&stream)?;
                    let before = {
                        let mut requests = requests.lock().unwrap();
                        requests.push(request.clone());
                        requests.len() - 1
                    };
                    let Response { status, headers, body } = answer(&request, before);
                    let headers: String =
                        headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
                    write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}content-length: {}\r\n\r\n{body}", body.len()).ok()
                });
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn read(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let fields = head.iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<String, String> =
        fields.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut body = vec![0; headers.get("content-length").map_or(Some(0), |length| length.parse().ok())?];
    reader.read_exact(&mut body).ok()?;
    Some(Request {
        method: head.first()?.split(' ').next()?.to_owned(),
        path: head.first()?.split(' ').nth(1)?.to_owned(),
        headers,
        body,
        at: std::time::Instant::now(),
    })
}

/// The status and body of a request without a body, which asks for JSON.
pub fn request(method: &str, address: &str, path: &str) -> (u16, String) {
    send(method, address, path, "accept: application/json", "")
}

/// The status is 0 if there is no answer.
pub fn send(method: &str, address: &str, path: &str, header: &str, body: &str) -> (u16, String) {
    let mut answer = String::new();
    let asked = TcpStream::connect(address).and_then(|mut stream| {
        let length = body.len();
        write!(stream, "{method} {path} HTTP/1.0\r\nhost: {address}\r\n{header}\r\ncontent-length: {length}\r\n\r\n{body}")?;
        stream.read_to_string(&mut answer)
    });
    let parts = asked.ok().and(answer.split_once("\r\n\r\n"));
    parts.map_or((0, String::new()), |(head, body)| (head[9..12].parse().unwrap(), body.to_owned()))
}
