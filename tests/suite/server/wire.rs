//! Clients that write their bytes by hand: Wyoming's, and HTTP's that misbehave.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use serde_json::{Value, json};

pub struct Socket(BufReader<TcpStream>);

impl Socket {
    pub fn to(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(300))).and(stream.set_nodelay(true)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    /// Sends the head of a request that announces `length` bytes, and then `body`.
    pub fn post(&mut self, path: &str, length: usize, body: &str) -> &mut Self {
        self.write(format!("POST /v1/{path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n{body}"))
    }

    /// It is empty if the server has closed the connection.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line
    }

    pub fn send(&mut self, kind: &str, data: Value, payload: &[u8]) -> &mut Self {
        self.write(format!("{}\n", json!({"type": kind, "data": data, "payload_length": payload.len()}))).write(payload)
    }

    /// Sends the sound of a recording in `samples/`, in chunks that end in the middle of a sample.
    pub fn speak(&mut self, name: &str) -> &mut Self {
        let format = json!({"rate": 16000, "width": 2, "channels": 1});
        self.send("audio-start", format.clone(), &[]);
        for chunk in std::fs::read(format!("samples/{name}.wav")).unwrap()[44..].chunks(4095) {
            self.send("audio-chunk", format.clone(), chunk);
        }
        self
    }

    pub fn receive(&mut self) -> (String, Value) {
        let header: Value = serde_json::from_str(&self.line()).unwrap();
        let data = (&mut self.0).take(header["data_length"].as_u64().unwrap());
        (header["type"].as_str().unwrap().to_owned(), serde_json::from_reader(data).unwrap())
    }
}
