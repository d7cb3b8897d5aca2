//! The least that a proxy on hyper and tokio can do, which `scripts/bench --floor` measures beside Toolgate.
//!
//! Usage: bare_proxy LISTEN UPSTREAM_URL [REDIS_URL]
//!
//! With Redis it is the least that keeps Toolgate's promises: it holds each message whole, and
//! forwards it once a script has compared a version, added to two counters and appended a record.
//! It reads no token, message or policy.

use http::{Request, Uri};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo};
use redis::aio::MultiplexedConnection;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Error = Box<dyn std::error::Error + Send + Sync>;

const ADMIT: &str = "
    redis.call('TIME')
    redis.call('HGET', KEYS[1], 'version')
    redis.call('HINCRBY', KEYS[1], 'calls', ARGV[1])
    redis.call('HINCRBY', KEYS[1], 'spent', ARGV[1])
    redis.call('XADD', KEYS[2], 'MAXLEN', '~', '100', '*', 'records', ARGV[2])";
const RECORD_BYTES: usize = 200;

/// Whatever arrives during one round trip shares the next.
async fn admit(
    mut redis: MultiplexedConnection,
    mut calls: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
) -> Result<(), Error> {
    let (script, mut batch) = (redis::Script::new(ADMIT), Vec::new());
    while let Some(first) = calls.recv().await {
        batch.push(first);
        tokio::task::yield_now().await;
        batch.extend(std::iter::from_fn(|| calls.try_recv().ok()));
        let mut invocation = script.key(&["floor:counts", "floor:calls"]);
        invocation.arg(batch.len()).arg(vec![b'x'; batch.len() * RECORD_BYTES]);
        invocation.invoke_async::<()>(&mut redis).await?;
        batch.drain(..).for_each(|call| _ = call.send(()));
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let argument = |place| {
        std::env::args().nth(place).ok_or("usage: bare_proxy LISTEN UPSTREAM_URL [REDIS_URL]")
    };
    let (listener, upstream) =
        (TcpListener::bind(argument(1)?).await?, argument(2)?.parse::<Uri>()?);
    let mut ledger = None;
    if let Ok(url) = argument(3) {
        let (sender, calls) = mpsc::unbounded_channel();
        let redis = redis::Client::open(url)?.get_multiplexed_async_connection().await?;
        tokio::spawn(admit(redis, calls));
        ledger = Some(sender);
    }
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    #[expect(clippy::disallowed_methods, reason = "a yardstick, which is not shipped")]
    let client = Client::builder(TokioExecutor::new()).build(connector);
    let (client, upstream, ledger) = &*Box::leak(Box::new((client, upstream, ledger)));
    let forward = service_fn(move |request: Request<Incoming>| async move {
        let (mut head, body) = request.into_parts();
        head.uri = upstream.clone();
        let body = match ledger {
            None => Either::Left(body),
            Some(ledger) => {
                let whole = body.collect().await?.to_bytes();
                let (call, admitted) = oneshot::channel();
                ledger.send(call)?;
                admitted.await?;
                Either::Right(Full::new(whole))
            }
        };
        Ok::<_, Error>(client.request(Request::from_parts(head, body)).await?)
    });
    println!("listening");
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), forward));
    }
}
