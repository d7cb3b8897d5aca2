//! The least that a proxy on hyper and tokio can do, which `scripts/bench --floor` measures beside Toolgate.
//!
//! Usage: bare_proxy LISTEN UPSTREAM_URL [REDIS_URL]
//!
//! With Redis it is the least that keeps Toolgate's promises: it holds each message whole, and
//! forwards it once a script has compared a version, added to two counters and appended a record.
//! It reads no token, message or policy. Each path is a grant, and lives in one of 16 shards.

use std::collections::BTreeMap;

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

/// Three commands for each shard, whose arguments are its records, a count and that many counters' names.
const ADMIT: &str = "
    redis.call('TIME')
    local at, changes = 1, {}
    for _, shard in ipairs(KEYS) do
        local size = tonumber(ARGV[at + 1])
        local found = redis.call('HMGET', shard, 'version', unpack(ARGV, at + 2, at + 1 + size))
        for index = 1, size do
            changes[2 * index - 1], changes[2 * index] = ARGV[at + 1 + index], (found[index + 1] or 0) + 1 .. ''
        end
        redis.call('HSET', shard, unpack(changes, 1, 2 * size))
        redis.call('XADD', shard .. ':calls', 'MAXLEN', '~', '100', '*', 'records', ARGV[at])
        at = at + 2 + size
    end";
const RECORD_BYTES: usize = 200;

/// Its path, and who waits for it.
type Call = (String, oneshot::Sender<()>);

/// Whatever arrives during one round trip shares the next.
async fn admit(
    mut redis: MultiplexedConnection,
    mut calls: mpsc::UnboundedReceiver<Call>,
) -> Result<(), Error> {
    let (script, mut batch) = (redis::Script::new(ADMIT), Vec::new());
    while let Some(first) = calls.recv().await {
        batch.push(first);
        tokio::task::yield_now().await;
        batch.extend(std::iter::from_fn(|| calls.try_recv().ok()));
        let mut shards = BTreeMap::<u8, Vec<&str>>::new();
        for (path, _) in &batch {
            shards.entry(path.bytes().fold(0, u8::wrapping_add) % 16).or_default().push(path);
        }
        let mut invocation = script.prepare_invoke();
        for (shard, mut grants) in shards {
            invocation.key(format!("floor:{shard}")).arg(vec![b'x'; grants.len() * RECORD_BYTES]);
            grants.dedup();
            invocation.arg(grants.len() * 2);
            for grant in grants {
                invocation.arg([grant, ":calls"].concat()).arg([grant, ":spent"].concat());
            }
        }
        invocation.invoke_async::<()>(&mut redis).await?;
        batch.drain(..).for_each(|(_, call)| _ = call.send(()));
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
        let asked = std::mem::replace(&mut head.uri, upstream.clone());
        let body = match ledger {
            None => Either::Left(body),
            Some(ledger) => {
                let whole = body.collect().await?.to_bytes();
                let (call, admitted) = oneshot::channel();
                ledger.send((asked.path().to_owned(), call))?;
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
