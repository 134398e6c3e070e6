//! An HTTP server on loopback, which answers for a store or stands in front of one.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

/// How many pieces a body is received in.
const PIECES: u32 = 20;

/// What to do with a request.
pub enum Reply {
    Forward,
    Answer(u16, String),
    /// Lets the store act on it, and then answers with this status.
    ForwardThen(u16),
    /// Forwards it, having taken so long to receive its body.
    Trickle(Duration),
    /// Keeps the connection open, and says nothing.
    Stall,
    /// Refuses it as S3 does for a bucket that is in this other region.
    Moved(&'static str),
}

type Rule = Box<dyn FnMut(&str) -> Reply + Send>;

pub struct Proxy {
    pub endpoint: String,
    rule: Arc<Mutex<Rule>>,
    /// The line and headers of each request so far.
    pub requests: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    pub fn start(store: Option<&str>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let store = store.unwrap_or_default().trim_start_matches("http://");
        let (store, path) = store.split_at(store.find('/').unwrap_or(store.len()));
        let proxy = Self {
            endpoint: format!("http://{}{path}", listener.local_addr().unwrap()),
            rule: Arc::new(Mutex::new(Box::new(|_| Reply::Forward))),
            requests: Arc::default(),
        };
        let store = store.to_owned();
        let (rule, requests) = (Arc::clone(&proxy.rule), Arc::clone(&proxy.requests));
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (store, rule, requests) = (store.clone(), rule.clone(), requests.clone());
                std::thread::spawn(move || {
                    serve(client, &store, |head| {
                        requests.lock().push(head.to_owned());
                        rule.lock()(head)
                    })
                });
            }
        });
        proxy
    }

    /// From now on, `rule` gets each request's line and headers.
    pub fn set(&self, rule: impl FnMut(&str) -> Reply + Send + 'static) {
        *self.rule.lock() = Box::new(rule);
        self.requests.lock().clear();
    }

    /// How many requests since then had this method, and this text among their line and headers.
    pub fn count(&self, method: &str, text: &str) -> usize {
        let is_like = |head: &&String| head.starts_with(method) && head.contains(text);
        self.requests.lock().iter().filter(is_like).count()
    }
}

fn serve(mut client: TcpStream, store: &str, decide: impl FnOnce(&str) -> Reply) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(&client), String::new());
    while !head.ends_with("\r\n\r\n") && reader.read_line(&mut head)? > 0 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let (reply, mut body) = (decide(&head), vec![0; length.unwrap_or(0)]);
    let piece_bytes = body.len() / PIECES as usize + 1;
    for piece in body.chunks_mut(piece_bytes) {
        if let Reply::Trickle(time) = reply {
            std::thread::sleep(time / PIECES);
        }
        reader.read_exact(piece)?;
    }

    let forward = || {
        let (mut store, mut reply) = (TcpStream::connect(store)?, vec![]);
        write!(store, "{}\r\nconnection: close\r\n\r\n", head.trim_end())?;
        store.write_all(&body)?;
        store.read_to_end(&mut reply).map(|_| reply)
    };
    let mut headers = "connection: close".to_owned();
    let (status, text) = match reply {
        Reply::Forward | Reply::Trickle(_) => return client.write_all(&forward()?),
        Reply::Answer(status, text) => (status, text),
        Reply::ForwardThen(status) => forward().map(|_| (status, String::new()))?,
        Reply::Stall => return reader.read_to_end(&mut vec![]).map(drop),
        Reply::Moved(region) => {
            headers += &format!("\r\nx-amz-bucket-region: {region}");
            (301, String::new())
        }
    };
    let length = text.len();
    write!(client, "HTTP/1.1 {status} -\r\ncontent-length: {length}\r\n{headers}\r\n\r\n{text}")
}
