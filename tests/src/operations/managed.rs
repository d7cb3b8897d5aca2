//! Where a company runs it: with no superuser, behind a pooler and a forward proxy, on managed Redis and mail.

use std::process::Command;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::*;

/// It listens on `port`, for the users in these URLs.
fn pgbouncer(stack: &Stack, mode: &str, port: u16, urls: &[String]) -> (Process, TempDir) {
    let (dir, behind) = (TempDir::new().unwrap(), port_of(&stack.superuser_url("")));
    let users = urls.iter().map(|url| url::Url::parse(url).unwrap());
    let users = String::from_iter(
        users.map(|url| format!("{:?} {:?}\n", url.username(), url.password().unwrap())),
    );
    let settings = format!(
        "[databases]\n* = host=127.0.0.1 port={behind}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
         unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\npool_mode = {mode}\n"
    );
    std::fs::write(dir.path().join("users"), users)
        .and(std::fs::write(dir.path().join("ini"), settings))
        .unwrap();
    (
        Process::start(unprivileged(stack, "pgbouncer", dir.path()).arg("ini"))
            .wait_for("process up"),
        dir,
    )
}

/// Gives its URL too.
fn forward_proxy(stack: &Stack) -> (Process, String) {
    let (port, file) = (free_port(), stack.dir.path().join("tinyproxy.conf"));
    std::fs::write(
        &file,
        format!(
            "Port {port}\nListen 127.0.0.1\nBasicAuth staff secret\nLogLevel Info\nTimeout 600\n"
        ),
    )
    .unwrap();
    let running = Process::start(Command::new("tinyproxy").args(["-d", "-c"]).arg(file))
        .wait_for("Accepting connections");
    (running, format!("http://staff:secret@127.0.0.1:{port}"))
}

#[tokio::test(flavor = "multi_thread")]
async fn it_is_installed_run_backed_up_and_restored_with_no_superuser_through_a_pooler_and_a_proxy()
{
    let (mut stack, port) = (Stack::start(&[]), free_port());
    let (made, superuser) = (stack.dir.path().join("made"), stack.superuser_url("postgres"));
    assert_eq!(
        stack
            .command(
                &["init", made.to_str().unwrap(), "--postgres", &format!("127.0.0.1:{port}")],
                &[]
            )
            .await
            .0,
        0
    );
    let read = |name: &str| std::fs::read_to_string(made.join(name)).unwrap();
    let (file, admin) =
        (read("control-plane/env"), format!("postgres://admin:own@127.0.0.1:{port}/postgres"));
    let urls = DATABASE_URLS.map(|name| {
        file.lines().find_map(|line| line.strip_prefix(&format!("{name}="))).unwrap().to_owned()
    });
    let _pooler =
        pgbouncer(&stack, "session", port, &[&urls[..], std::slice::from_ref(&admin)].concat());
    let ((mut proxy, proxy_url), none) = (forward_proxy(&stack), String::new());
    let settings = DATABASE_URLS
        .into_iter()
        .zip(&urls)
        .chain([("TOOLGATE_EGRESS_PROXY", &proxy_url), ("NO_PROXY", &none)]);
    let settings = Vec::from_iter(settings.map(|(name, value)| (name, &**value)));
    execute(&superuser, "create role admin login createrole createdb password 'own'").await;
    let install = async |stack: &mut Stack| {
        stack.control.process.stop(Signal::SIGKILL);
        execute(&superuser, "drop database toolgate with (force)\ndrop role toolgate_owner, toolgate_tenant, toolgate_jobs").await;
        execute(&admin, &read("postgres/roles.sql")).await;
        redis::cmd("FLUSHALL").exec_async(&mut stack.redis().await).await.unwrap();
    };

    install(&mut stack).await;
    move_planes(&mut stack, &settings);
    let setup = Setup::on(&stack, limited(2), vec![tool("ok", "")]).await;
    assert!(setup.proxy.call("ok", json!({})).await.ran());
    setup.org.calls("", 1).await;
    let (code, said) = stack.command(&["doctor"], &settings).await;
    assert!(code == 0 && said.contains("ok       Forward proxy"), "{said}");
    let wrong = proxy_url.replace("staff:secret@", "");
    let (_, said) = stack.command(&["doctor"], &[("TOOLGATE_EGRESS_PROXY", &wrong)]).await;
    assert_contains(said, "FAILED   Forward proxy");

    let file = stack.dir.path().join("backup.gz").display().to_string();
    let (code, saved) = stack.command(&["backup", &file], &settings).await;
    assert_eq!(code, 0, "{saved}");
    install(&mut stack).await;
    let (code, restored) = stack.command(&["restore", &file, "--keep-tokens"], &settings).await;
    let calls_in = |said: &str| {
        said.lines().find_map(|line| {
            Some(line.strip_prefix("calls ")?.split_whitespace().next()?.to_owned())
        })
    };
    assert!(
        code == 0
            && [calls_in(&saved), calls_in(&restored)]
                .iter()
                .all(|rows| rows.as_deref() == Some("1")),
        "{saved}{restored}"
    );
    move_planes(&mut stack, &settings);
    setup.proxy.wait_until_it_runs("ok").await;
    assert_eq!(setup.proxy.call("ok", json!({})).await.decision()["code"], "limit");
    assert_verifies(&stack, &setup.org).await;

    setup.edit(limited(9)).await;
    proxy.stop(Signal::SIGKILL);
    setup.upstream.take();
    eventually("the proxy to be missed", async || {
        setup.proxy.call("ok", json!({})).await.text.contains("forward proxy").then_some(())
    })
    .await;
    assert_contains(
        setup.org.post(&format!("/servers/{}/refresh", setup.server), json!({})).await.text,
        "forward proxy",
    );
    setup.upstream.assert_untouched();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_usual_variables_choose_a_proxy_and_the_address_guard_still_holds() {
    let (stack, upstream) = (stack(), Upstream::start(vec![tool("ok", "")]).await);
    let ((proxy, url), denied) = (forward_proxy(stack), Upstream::start(Vec::new()).await);
    let place = |upstream: &Upstream| upstream.url.split('/').nth(2).unwrap().to_owned();
    let control = stack
        .replica(
            "control-plane",
            &[
                ("HTTP_PROXY", ""),
                ("http_proxy", &url),
                ("NO_PROXY", ""),
                ("no_proxy", ""),
                ("TOOLGATE_EGRESS_DENY", &place(&denied)),
            ],
        )
        .ready();
    let org = Org::sign_up(&control.url, Vec::new()).await;
    assert_eq!(org.register(&upstream.url).await["status"], "ok");
    assert_contains(proxy.output(), &format!("CONNECT {}", place(&upstream)));
    assert_ne!(
        org.post("/servers", json!({"name": "Denied", "url": denied.url})).await["status"],
        "ok"
    );
    assert!(!proxy.output().contains(&place(&denied)));
}

#[tokio::test]
async fn a_pooler_in_transaction_mode_is_refused_at_the_start() {
    let (stack, port) = (stack(), free_port());
    let url = at_port(&stack.setting(DATABASE_URLS[0]), port);
    let _pooler = pgbouncer(stack, "transaction", port, std::slice::from_ref(&url));
    let (code, said) = stack
        .command(&["control-plane", "--listen", "127.0.0.1:0"], &[(DATABASE_URLS[0], &url)])
        .await;
    assert!(code == 1 && said.contains("pool_mode = session"), "{said}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_that_announces_addresses_is_verified_by_its_name_and_needs_only_the_documented_acl()
 {
    let (mut stack, certificate, port) =
        (Stack::start(&[]), Certificate::naming(&["localhost"]), free_port());
    let _redis = certificate.redis(port, &format!("--cluster-enabled yes --cluster-port {} --tls-cluster yes --cluster-announce-ip 127.0.0.1", free_port()));
    let (trusted, docs) =
        (certificate.path().display().to_string(), include_str!("../../../docs/deploying.md"));
    let user = docs.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    for words in ["cluster addslotsrange 0 16383", user] {
        let said = run(Command::new("redis-cli")
            .args(["--tls", "--cacert", &trusted, "-p", &port.to_string()])
            .args(words.split(' ')))
        .await;
        assert_eq!(said.trim(), "OK");
    }
    move_planes(
        &mut stack,
        &[
            ("TOOLGATE_REDIS_URL", &format!("rediss://toolgate:PASSWORD@localhost:{port}")),
            ("TOOLGATE_REDIS_CA_FILE", &trusted),
        ],
    );
    let setup = setup_on(&stack).await;
    let load = Load::start(&setup.proxy);
    load.wait_for_more(20).await;
    load.stop().await;
    assert_nothing_lost(&setup).await;
}

#[tokio::test]
async fn an_idle_deployment_sends_redis_under_twenty_commands_a_second() {
    let stack = Stack::start(&[]);
    let (setup, mut redis) = (setup_on(&stack).await, stack.redis().await);
    setup.proxy.call("ok", json!({})).await;
    setup.org.calls("", 1).await;
    let mut count = async || {
        let about: String = redis::cmd("INFO").arg("stats").query_async(&mut redis).await.unwrap();
        about
            .lines()
            .find_map(|line| line.strip_prefix("total_commands_processed:")?.parse::<u32>().ok())
            .unwrap()
    };
    tokio::time::sleep(Duration::from_secs(5)).await;
    let (before, began) = (count().await, std::time::Instant::now());
    tokio::time::sleep(Duration::from_secs(20)).await;
    let rate = f64::from(count().await - before) / began.elapsed().as_secs_f64();
    println!("{rate:.1} commands a second");
    assert!(rate < 20.0, "{rate}");
}

#[tokio::test]
async fn doctor_greets_the_mail_server_by_the_public_name_and_fails_on_a_dead_one() {
    let (stack, listener) = (stack(), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (smtp, public) = (
        format!("smtp://{}", listener.local_addr().unwrap()),
        stack.control.url.replace("127.0.0.1", "localhost"),
    );
    let greeting = tokio::spawn(async move {
        let mut stream = listener.accept().await.unwrap().0;
        stream.write_all(b"220 mail\r\n").await.unwrap();
        BufReader::new(stream).lines().next_line().await.unwrap().unwrap()
    });
    for _ in ["hangs up", "is gone"] {
        let (code, said) = stack
            .command(&["doctor"], &[("TOOLGATE_SMTP_URL", &smtp), ("TOOLGATE_PUBLIC_URL", &public)])
            .await;
        assert!(code == 1 && said.contains("FAILED   Mail"), "{said}");
    }
    assert_eq!(greeting.await.unwrap(), "EHLO localhost");
}

#[tokio::test]
async fn mail_trusts_the_ca_file() {
    let (port, certificate) = (free_port(), Certificate::new());
    let _server = Mailbox::offering(port, Some(&certificate));
    let (url, trusted) = (format!("{}?tls=required", Mailbox::url(port)), certificate.path());
    let settings = [("TOOLGATE_SMTP_URL", &*url), ("TOOLGATE_CA_FILE", trusted.to_str().unwrap())];
    let (_, said) = stack().command(&["doctor"], &settings[..1]).await;
    assert!(said.contains("FAILED   Mail") && said.contains("certificate"), "{said}");
    assert_contains(stack().command(&["doctor"], &settings).await.1, "ok       Mail");
}

#[tokio::test]
async fn the_switches_of_opentelemetry_are_obeyed_or_refused_by_name() {
    let collector = Upstream::start(Vec::new()).await;
    let grpc =
        [("TOOLGATE_OTLP_ENDPOINT", &*collector.url), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")];
    let (code, said) = stack().command(&["control-plane", "--listen", "127.0.0.1:0"], &grpc).await;
    assert!(code == 1 && said.contains("OTEL_EXPORTER_OTLP_PROTOCOL is `grpc`"), "{said}");
    let setup = setup_on(stack()).await;
    for switch in [("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_EXPORTER", "none")] {
        let mut gateway = stack().replica("gateway", &[grpc[0], switch]).ready();
        assert!(setup.proxy.through(&gateway.url).call("ok", json!({})).await.ran());
        gateway.process.stop(Signal::SIGTERM);
    }
    collector.assert_untouched();
}

#[tokio::test]
async fn an_idle_connection_is_kept_as_long_as_the_setting_says() {
    let gateway = stack().replica("gateway", &[("TOOLGATE_KEEP_ALIVE_SECONDS", "1")]).ready();
    let mut stream = tokio::net::TcpStream::connect(gateway.address()).await.unwrap();
    stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n").await.unwrap();
    let mut answer = String::new();
    // The usual 95 seconds would outlast this.
    let closing = tokio::time::timeout(
        Duration::from_secs(60),
        tokio::io::AsyncReadExt::read_to_string(&mut stream, &mut answer),
    );
    assert!(closing.await.is_ok() && answer.contains(" 200 "), "{answer}");
}
