//! What an operator does: setting up, checking, rotating keys, and restoring a backup.

use std::process::Command;

use tokio::task::block_in_place;

use super::*;

#[tokio::test]
async fn an_unsafe_role_or_a_bad_key_stops_the_start_and_fails_the_doctor() {
    let stack = stack();
    let (superuser, [owner, jobs, shared]) = (
        stack.superuser_url("toolgate"),
        ["TOOLGATE_OWNER_DATABASE_URL", "TOOLGATE_JOBS_DATABASE_URL", "TOOLGATE_PUBLISH_KEYS"]
            .map(|name| stack.setting(name)),
    );
    let own = stack.setting("TOOLGATE_STORAGE_KEYS");
    let faults = [
        ("TOOLGATE_DATABASE_URL", &*superuser, "bypasses row-level security"),
        ("TOOLGATE_JOBS_DATABASE_URL", &superuser, "bypasses row-level security"),
        ("TOOLGATE_DATABASE_URL", &owner, "more powerful role"),
        ("TOOLGATE_DATABASE_URL", &jobs, "more powerful role"),
        ("TOOLGATE_OWNER_DATABASE_URL", &owner.replace('@', "x@"), "password authentication"),
        ("TOOLGATE_STORAGE_KEYS", "", "TOOLGATE_STORAGE_KEYS is not valid"),
        ("TOOLGATE_STORAGE_KEYS", &format!("{own},{own}"), "two keys have the version 1"),
        ("TOOLGATE_STORAGE_KEYS", &shared, "no other setting may have the same key"),
    ];
    for ((name, value, cause), command) in
        faults.into_iter().flat_map(|fault| [(fault, "control-plane"), (fault, "doctor")])
    {
        let (code, said) =
            stack.command(&[command, "--listen", "127.0.0.1:0"], &[(name, value)]).await;
        assert!(code == 1 && said.contains(cause), "{command} with {name}: {said}");
    }
    assert_contains(stack.command(&["gateway"], &[]).await.1, "--state-keys");

    let _stored_secret = setup_on(stack).await;
    let (code, said) = stack.command(&["doctor"], &[]).await;
    assert!(code == 0 && said.contains("ok       Redis"), "{said}");
    let shared_host = [("TOOLGATE_GATEWAY_URL", &*stack.control.url)];
    assert_contains(stack.command(&["doctor"], &shared_host).await.1, "FAILED   Gateway");
    let other = stack.command(&["keys", "new"], &[]).await.1;
    assert_contains(
        stack.command(&["doctor"], &[("TOOLGATE_STORAGE_KEYS", other.trim())]).await.1,
        "FAILED   Keys",
    );
}

/// Also the files of `toolgate init`, put to use as docker-compose.yml does.
#[tokio::test]
async fn a_deployment_made_by_init_works_over_tls() {
    let (stack, certificate, redis_port) = (Stack::start(&[]), Certificate::new(), free_port());
    let (dir, superuser) = (stack.dir.path().join("made"), stack.superuser_url("postgres"));
    let init = [
        "init",
        dir.to_str().unwrap(),
        "--postgres",
        superuser.split(['@', '/']).nth(3).unwrap(),
        "--redis",
        &format!("127.0.0.1:{redis_port}"),
    ];
    assert_eq!(stack.command(&init, &[]).await.0, 0);
    let (code, said) = stack.command(&init, &[]).await;
    assert!(
        code == 0 && said.lines().all(|line| line.starts_with("Kept")) && !said.is_empty(),
        "{said}"
    );
    let read = |name: &str| std::fs::read_to_string(dir.join(name)).unwrap();
    assert!(!read("gateway/env").contains("postgres") && !read("gateway/env").contains("STORAGE"));

    let Stack { stores: _stores, dir: home, gateways, control, .. } = stack;
    drop((gateways, control));
    let copy = r#"cp "$0"/server.* "$1" && cd "$1" && chmod 600 server.* && chown "$(ls -nd . | awk '{print $3}')" server.*"#;
    run(Command::new("sh")
        .args(["-c", copy])
        .arg(certificate.0.path())
        .arg(home.path().join("postgres")))
    .await;
    let reset = "drop database toolgate with (force)\ndrop role toolgate_owner, toolgate_tenant, toolgate_jobs\nalter system set ssl = on\nselect pg_reload_conf()\n";
    let mut db = PgConnection::connect(&superuser).await.unwrap();
    for statement in (reset.to_owned() + &read("postgres/roles.sql")).lines() {
        sqlx::raw_sql(sqlx::AssertSqlSafe(statement)).execute(&mut db).await.unwrap();
    }
    let _redis = certificate.redis(
        redis_port,
        &String::from_iter(read("redis/redis.conf").lines().map(|line| format!("--{line} "))),
    );

    let (trusted, addresses) = (
        certificate.path().display().to_string(),
        [(); 2].map(|()| format!("127.0.0.1:{}", free_port())),
    );
    let planes =
        [("control-plane", &addresses[0]), ("gateway", &addresses[1])].map(|(plane, address)| {
            let text = read(&format!("{plane}/env")).replace("redis://", "rediss://").replace(
                "/toolgate\n",
                &format!("/toolgate?sslmode=verify-full&sslrootcert={trusted}\n"),
            );
            let mut command = toolgate();
            command.args([
                plane,
                "--listen",
                address,
                "--redis-ca-file",
                &trusted,
                "--egress-allow",
                "127.0.0.1",
                "--gateway-url",
                &format!("http://{}", addresses[1]),
            ]);
            Process::start(command.envs(text.lines().map(|line| line.split_once('=').unwrap())))
                .wait_for("is listening")
        });
    let (org, upstream) = (
        Org::sign_up(&format!("http://{}", addresses[0]), vec![format!("http://{}", addresses[1])])
            .await,
        Upstream::start(vec![tool("ok", "")]).await,
    );
    let server = org.register(&upstream.url).await.id();
    org.grant(&server, &org.policy(&server, limited(1)).await).await.wait_until_it_runs("ok").await;
    org.calls("", 1).await;
    let encrypted = "select bool_and(ssl) from pg_stat_ssl join pg_stat_activity using (pid) where usename like 'toolgate%'";
    assert!(
        sqlx::query_scalar::<_, bool>(encrypted).fetch_one(&mut db).await.unwrap(),
        "{}",
        planes[0].output()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_rotate_under_load_and_the_old_ones_can_go() {
    let mut stack = Stack::start(&[("TOOLGATE_APPROVAL_HOLD_SECONDS", "0")]);
    let (setup, asking, issuer) = (
        setup_on(&stack).await,
        Setup::on(&stack, needing_approval(json!({})), vec![tool("ok", "")]).await,
        Issuer::start().await,
    );
    let org = &setup.org;
    org.patch(&format!("/servers/{}", setup.server), json!({"record_arguments": true}))
        .await
        .expect(200);
    let (channel, guarded) = (
        org.post("/channels", json!({"kind": "slack", "address": asking.upstream.url})).await.id(),
        issuer.register(org).await,
    );
    let connect = async |body: Value| {
        org.post(&format!("/servers/{guarded}/connections"), body).await.expect(200)
    };
    connect(json!({"grant_type": "client_credentials", "client_id": "a", "client_secret": "b"}))
        .await;
    connect(json!({})).await;
    let check = json!({"name": "screen", "url": asking.upstream.url});
    org.post("/checks", check).await.expect(201);
    org.post(
        "/log-streams",
        json!({"name": "SIEM", "url": asking.upstream.url, "format": "jsonl"}),
    )
    .await
    .expect(201);
    let connected = org.grant(&guarded, &org.policy(&guarded, limited(9)).await).await;
    asking.proxy.call("ok", json!({"kept": 1})).await;
    setup.proxy.call("ok", json!({"first": "a value"})).await;
    let first = format!("/calls/{}", org.calls("", 1).await[0]["id"].as_str().unwrap());
    asking.org.pending().await;

    let names = ["TOOLGATE_STORAGE_KEYS", "TOOLGATE_PUBLISH_KEYS", "TOOLGATE_AUDIT_KEYS"];
    let (load, mut keys) = (Load::start(&setup.proxy), Vec::new());
    for name in names {
        keys.push((
            name,
            stack.setting(name),
            stack.command(&["keys", "new", "2"], &[]).await.1.trim().to_owned(),
        ));
    }
    for (step, order) in ["OLD,NEW", "NEW,OLD", "NEW"].into_iter().enumerate() {
        let values = Vec::from_iter(keys.iter().map(|(_, old, new)| {
            Vec::from_iter(order.split(',').map(|which| if which == "OLD" { &**old } else { new }))
                .join(",")
        }));
        let settings = Vec::from_iter(names.into_iter().zip(values.iter().map(|value| &**value)));
        for replica in stack.gateways.iter_mut().chain([&mut stack.control]) {
            block_in_place(|| replica.restart(&stack.dir, Signal::SIGKILL, &settings));
            load.wait_for_more(10).await;
        }
        if step == 1 {
            let (code, said) = stack.command(&["keys", "rotate"], &settings).await;
            assert!(
                code == 0 && said.matches(" 0 encrypted").count() == 3,
                "only the providers, the mails and the retired tokens are empty:\n{said}"
            );
        }
    }
    assert_eq!(load.stop().await.refused.load(SeqCst), 0);
    assert!(connected.call("ok", json!({})).await.ran());
    connect(json!({"grant_type": "client_credentials"})).await;
    assert_eq!(
        (&org.get(&first).await["arguments"], &asking.org.pending().await["arguments"]),
        (&json!({"first": "a value"}), &json!({"kept": 1}))
    );
    org.post(&format!("/channels/{channel}/test"), json!({})).await;
    assert!(!asking.upstream.take().is_empty());
    assert_verifies(&stack, &asking.org).await;
    assert!(
        setup
            .upstream
            .take()
            .iter()
            .filter(|seen| seen.is("tools/call"))
            .all(|seen| seen.headers["authorization"] == UPSTREAM_CREDENTIAL)
    );
}

#[tokio::test]
async fn partitions_are_made_ahead_and_dropped_past_the_retention() {
    let mut stack = Stack::start(&[]);
    let mut db = stack.postgres("TOOLGATE_JOBS_DATABASE_URL").await;
    sqlx::raw_sql("set timezone = 'UTC'; select add_call_partitions(current_date - 92), add_call_partitions(current_date - 88)").execute(&mut db).await.unwrap();
    stack.control.restart(&stack.dir, Signal::SIGKILL, &[]);
    let which = "select array_agg(to_regclass('calls_' || to_char(current_date + day, 'YYYYMMDD')) is not null) from unnest('{-92,-88,2}'::int[]) day";
    eventually("the upkeep", async || {
        (sqlx::query_scalar::<_, Vec<bool>>(which).fetch_one(&mut db).await.unwrap()
            == [false, true, true])
        .then_some(())
    })
    .await;
}
