//! The connections that a gateway keeps to a server.

use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::*;

const PATIENCE: Duration = Duration::from_secs(30);
const RESULT: &str = r#"{"jsonrpc":"2.0","id":1,"result":{"content":[]}}"#;

/// The server's end of a connection.
struct Line(BufReader<TcpStream>);

impl Line {
    async fn accept(listener: &TcpListener) -> Self {
        Self(BufReader::new(listener.accept().await.unwrap().0))
    }

    /// Gives the length of the body.
    async fn read_head(&mut self) -> usize {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).await.unwrap(), 0, "it closed after {head:?}");
        }
        assert!(head.starts_with("POST /mcp?key=1 HTTP/1.1\r\n"), "{head}");
        assert_contains(&head, &format!("host: {}\r\n", self.0.get_ref().local_addr().unwrap()));
        head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap()
    }

    async fn read_body(&mut self, length: usize) -> Value {
        let mut body = vec![0; length];
        self.0.read_exact(&mut body).await.unwrap();
        serde_json::from_slice(&body).unwrap()
    }

    async fn write(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
    }

    async fn answer(&mut self, reply: &str) {
        let length = self.read_head().await;
        self.read_body(length).await;
        self.write(reply).await;
    }

    async fn assert_closed(&mut self) {
        assert_eq!(self.0.read(&mut [0]).await.unwrap_or(0), 0);
    }
}

fn whole(more_headers: &str) -> String {
    let head = format!("content-type: application/json\r\ncontent-length: {}", RESULT.len());
    format!("HTTP/1.1 200 OK\r\n{more_headers}{head}\r\n\r\n{RESULT}")
}

/// Through one gateway.
async fn proxy_to(listener: &TcpListener) -> (Org, Proxy) {
    let Setup { org, server, mut proxy, .. } = Setup::new(json!({"default": "allow"})).await;
    let moved = json!({"url": format!("http://{}/mcp?key=1", listener.local_addr().unwrap())});
    let (path, refusing) = (format!("/servers/{server}"), async {
        while let Ok((_stream, _)) = listener.accept().await {}
    });
    tokio::select! { saved = org.patch(&path, moved) => drop(saved.expect(200)), () = refusing => {} }
    proxy.gateways.truncate(1);
    (org, proxy)
}

async fn assert_answered<T>(proxy: &Proxy, serving: impl Future<Output = T>) -> T {
    let both = async { tokio::join!(proxy.call("ok", json!({})), serving) };
    let (answer, served) = tokio::time::timeout(PATIENCE, both).await.unwrap();
    assert_contains(answer.text, RESULT);
    served
}

async fn call_on_new_line(proxy: &Proxy, listener: &TcpListener, reply: &str) -> Line {
    let serving = async {
        let mut line = Line::accept(listener).await;
        line.answer(reply).await;
        line
    };
    assert_answered(proxy, serving).await
}

#[tokio::test]
async fn a_connection_is_used_again_whatever_its_replies_framing_and_is_closed_once_idle() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (_, proxy) = proxy_to(&listener).await;
    let chunked = |kind: &str, body: String| {
        let head = format!("content-type: {kind}\r\ntransfer-encoding: chunked");
        format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n", body.len())
    };
    let mut line = call_on_new_line(&proxy, &listener, &whole("")).await;
    for reply in [
        chunked("application/json", RESULT.to_owned()),
        chunked("text/event-stream", format!("data: {RESULT}\n\n")),
        format!("HTTP/1.1 103 Early Hints\r\n\r\n{}", whole("")),
        whole(""),
    ] {
        assert_answered(&proxy, line.answer(&reply)).await;
    }
    tokio::time::timeout(PATIENCE, line.assert_closed()).await.unwrap();
}

#[tokio::test]
async fn a_connection_that_its_server_has_ended_or_written_to_unasked_gets_no_call() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (_, proxy) = proxy_to(&listener).await;
    let mut ending = call_on_new_line(&proxy, &listener, &whole("connection: close\r\n")).await;
    let mut ended = call_on_new_line(&proxy, &listener, &whole("")).await;
    ended.0.shutdown().await.unwrap();
    let mut talkative = call_on_new_line(&proxy, &listener, &whole("")).await;
    talkative.write("HTTP/1.1 408 Request Timeout\r\ncontent-length: 0\r\n\r\n").await;
    call_on_new_line(&proxy, &listener, &whole("")).await;
    for line in [&mut ending, &mut ended, &mut talkative] {
        line.assert_closed().await;
    }
}

#[tokio::test]
async fn a_long_message_that_is_accepted_before_it_is_read_still_arrives_whole() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (_, proxy) = proxy_to(&listener).await;
    let params = json!({"progressToken": 1, "progress": 1, "message": "x".repeat(7 << 20)});
    let message = json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params});
    let accepting = async {
        let mut line = Line::accept(&listener).await;
        let length = line.read_head().await;
        line.write("HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n").await;
        (line, length)
    };
    let both = async { tokio::join!(proxy.post(&message), accepting) };
    let (answer, (mut line, length)) = tokio::time::timeout(PATIENCE, both).await.unwrap();
    answer.expect(202);
    assert!(line.read_body(length).await == message);
}

#[tokio::test]
async fn a_long_call_that_is_given_up_while_it_is_being_sent_never_arrives_whole() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (org, proxy) = proxy_to(&listener).await;
    let accepting = async {
        let mut line = Line::accept(&listener).await;
        (line.read_head().await, line)
    };
    let (length, mut line) = tokio::select! {
        _ = proxy.call("ok", json!({"note": "x".repeat(8_000_000)})) => unreachable!(),
        accepted = accepting => accepted,
    };
    eventually("the call to be logged as cancelled", async || {
        (org.calls("", 1).await[0]["outcome"] == "cancelled").then_some(())
    })
    .await;
    let mut arrived = Vec::new();
    let _ = line.0.read_to_end(&mut arrived).await;
    assert!(arrived.len() < length);
}
