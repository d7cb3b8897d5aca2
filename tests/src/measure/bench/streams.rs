//! What idle streams cost a gateway.

use nix::sys::resource::{Resource, getrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::*;

const STREAMS: u64 = 10_000;
const ORGANIZATIONS: usize = 4;

/// Gives how many the limit on open files allowed, and the KiB that each took.
pub async fn idle_streams(stack: &Stack) -> (u64, f64) {
    let (gateway, listener) =
        (stack.replica("gateway", &[]).ready(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (url, mut proxies) = (format!("http://{}/mcp", listener.local_addr().unwrap()), Vec::new());
    for _ in 0..ORGANIZATIONS {
        let setup = Setup::on(stack, json!({"default": "allow"}), Vec::new()).await;
        let refusing = async { while let Ok((_stream, _)) = listener.accept().await {} };
        let path = format!("/servers/{}", setup.server);
        tokio::select! { _ = setup.org.patch(&path, json!({"url": url})) => proxies.push(setup.proxy), () = refusing => {} }
    }
    // Each takes two, in the gateway and here.
    let count = STREAMS.min(getrlimit(Resource::RLIMIT_NOFILE).unwrap().0 / 2 - 50);
    let (before, mut open, mut buffer) =
        (gateway.process.memory_mib("VmRSS"), Vec::new(), [0; 1024]);
    for proxy in proxies.iter().cycle().take(count as usize) {
        let mut client = TcpStream::connect(gateway.address()).await.unwrap();
        let head = format!(
            "GET /mcp/{} HTTP/1.1\r\nHost: localhost\r\nAccept: text/event-stream\r\nAuthorization: Bearer {}\r\n\r\n",
            proxy.id, proxy.token
        );
        client.write_all(head.as_bytes()).await.unwrap();
        let (mut server, _) = listener.accept().await.unwrap();
        assert!(server.read(&mut buffer).await.unwrap() > 0);
        server.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n3\r\n:\n\n\r\n").await.unwrap();
        assert!(client.read(&mut buffer).await.unwrap() > 0 && buffer.starts_with(b"HTTP/1.1 200"));
        open.push((client, server));
    }
    (count, (gateway.process.memory_mib("VmRSS") - before) * 1024.0 / count as f64)
}
