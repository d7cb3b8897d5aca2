//! No process outlives its session.
#![cfg(target_os = "linux")]

use futures_util::{StreamExt, stream};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;

/// Those whose environment has the mark.
fn marked(mark: &str) -> usize {
    let environments = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| std::fs::read(entry.path().join("environ")).ok());
    environments.filter(|environment| String::from_utf8_lossy(environment).contains(mark)).count()
}

#[tokio::test]
async fn two_hundred_sessions_leave_nothing_behind_however_they_end() {
    let mark = format!("MARK={}", toolgate_core::token::random_secret());
    // It ignores SIGTERM and the end of its input, and has a grandchild in a session of its own.
    let stubborn = r#"trap '' TERM; sleep 600 & (setsid sleep 600 &); read -r _; echo '{"jsonrpc":"2.0","id":1,"result":{}}'; read -r _ && exit 3; sleep 600"#;
    let server = words(&["env", &mark, "sh", "-c", stubborn]);
    let wrapped = Wrapped::by_file(&json!({"default": "allow"}), &server);
    let session = async |number: usize| {
        let mut wrap = wrapped.start();
        assert!(wrap.ask(request("initialize", json!({}))).await.ran());
        assert!(marked(&mark) >= 2);
        let (pid, mut input) =
            (Pid::from_raw(wrap.child.id().unwrap() as i32), wrap.child.stdin.take());
        match number % 4 {
            0 => kill(pid, Signal::SIGKILL).unwrap(),
            1 => kill(pid, Signal::SIGTERM).unwrap(),
            2 => drop(input.take()),
            _ => input
                .as_mut()
                .unwrap()
                .write_all(format!("{}\n", request("ping", json!({}))).as_bytes())
                .await
                .unwrap(),
        }
        wrap.child.wait().await.unwrap();
    };
    stream::iter(0..140).for_each_concurrent(20, session).await;

    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let (mut bridge, proxy) = start_bridge(&[], &server);
        for number in 0..30 {
            let session = proxy.initialize().await;
            if number % 2 == 0 {
                send(proxy.request(reqwest::Method::DELETE).header("mcp-session-id", session))
                    .await
                    .expect(200);
            }
        }
        assert!(marked(&mark) >= 30);
        bridge.stop(signal);
    }
    eventually("every process to end", async || (marked(&mark) == 0).then_some(())).await;
}
