//! The signed exports, and `toolgate audit verify`.

use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::harness::*;

async fn verify(export: impl AsRef<[u8]>, more: &[&str]) -> (i32, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), export).unwrap();
    command(&[&["audit", "verify", file.path().to_str().unwrap()], more].concat()).await
}

async fn assert_fails(export: impl AsRef<[u8]>, words: &str) {
    let (code, output) = verify(export, &[]).await;
    assert!(code == 1 && output.contains(words), "{code}: {words:?} is not in {output}");
}

/// Three calls with their outcomes, and then a refusal: seven records.
async fn with_calls(stack: &Stack) -> Setup {
    let setup = Setup::on(stack, limited(3), vec![tool("ok", "")]).await;
    for count in 1..=4 {
        setup.proxy.call("ok", json!({"naïve \"name\"\u{202e}": 1})).await;
        setup.org.calls("", count).await;
    }
    setup
}

#[tokio::test]
async fn any_change_to_an_export_fails_and_the_first_bad_record_is_named() {
    let org = &with_calls(stack()).await.org;
    let (export, key) = (org.get("/calls/export").await.text, org.get("/audit/key").await);
    for expected in [key.string("/fingerprint"), key.string("/public_key")] {
        let (code, output) = verify(&export, &["--key", &expected]).await;
        assert!(
            code == 0
                && output.contains("7 records")
                && output.contains(&key.string("/fingerprint")),
            "{output}"
        );
    }
    assert_eq!(verify(&export, &["--key", &"0".repeat(32)]).await.0, 1);
    assert_contains(verify(&export, &["--key", "missing.pub"]).await.1, "neither a fingerprint");
    let signed_in = ["--url", &org.control, "--api-key", &org.key];
    assert_eq!(verify(org.get("/activity/export").await.text, &signed_in).await.0, 0);
    assert_eq!(
        verify(stack().sign_up().await.get("/calls/export").await.text, &signed_in).await.0,
        0
    );
    let (code, output) = verify(&export, &["--url", &org.control]).await;
    assert!(
        code == 1 && output.contains(&key.string("/fingerprint")) && output.contains("--key"),
        "{output}"
    );

    let lines = Vec::from_iter(export.split_inclusive('\n'));
    let of = |order: &[usize]| String::from_iter(order.iter().map(|index| lines[*index]));
    assert_fails(
        export.replace(r#""decision":"deny""#, r#""decision":"dany""#),
        "record 7, on line 7, is altered",
    )
    .await;
    assert_fails(of(&[0, 1, 3, 4, 5, 6, 7]), "record 3 is missing").await;
    assert_fails(of(&[1, 2, 3, 4, 5, 6, 7]), "record 1 is missing").await;
    assert_fails(of(&[0, 1, 2, 3, 4, 5, 7]), "record 7 is missing").await;
    assert_fails(of(&[0, 1, 3, 2, 4, 5, 6, 7]), "record 3, on line 4, is out of order").await;
    assert_fails(of(&[0, 1, 2, 3, 4]), "cut off").await;
    assert_fails(of(&[0, 1, 2, 3, 4, 5, 6, 7, 6]), "added after").await;
    assert_fails("", "empty").await;
    for at in (0..export.len()).step_by(97) {
        let mut bytes = export.clone().into_bytes();
        bytes[at] ^= 1;
        assert_fails(bytes, "fails verification").await;
    }
}

#[tokio::test]
async fn a_change_in_postgres_fails_too_and_retention_does_not() {
    let stack = Stack::start(&[]);
    let (setup, other) = (with_calls(&stack).await, with_calls(&stack).await);
    let (mut db, id) = (
        stack.postgres("TOOLGATE_JOBS_DATABASE_URL").await,
        other.org.get("/me").await.string("/organization/id"),
    );
    let mut run_sql =
        async |sql: String| sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut db).await.unwrap();
    run_sql(format!(
        "update activity set actor = 'someone@example.com' where org_id = '{id}' and seq = 2"
    ))
    .await;
    assert_fails(other.org.get("/activity/export").await.text, "record 2, on line 2, is altered")
        .await;
    let export = other.org.get("/calls/export").await.text;
    let sixth: Value = serde_json::from_str(export.lines().nth(5).unwrap()).unwrap();
    let hash = sixth["hash"].as_str().unwrap();
    run_sql(format!(
        "delete from calls where org_id = '{id}' and seq = 7;
         update log_heads set seq = 6, hash = decode('{hash}', 'hex') where org_id = '{id}' and log = 'calls'"
    ))
    .await;
    other.proxy.call("ok", json!({})).await;
    other.org.calls("", 4).await;
    assert_fails(other.org.get("/calls/export").await.text, "would not sign").await;
    // As if the chain were empty, and so had no seal yet.
    run_sql(format!(
        "update log_heads set seq = 0, seal = null where org_id = '{id}' and log = 'activity'"
    ))
    .await;
    assert_fails(other.org.get("/activity/export").await.text, "would not sign").await;

    // A record that waited in Redis for a year is stored under its own day, which is then dropped.
    let old = stack.sign_up().await;
    let server = old.register(&setup.upstream.url).await.id();
    let (proxy, id) = (
        old.grant(&server, &old.policy(&server, limited(1)).await).await,
        old.get("/me").await.string("/organization/id"),
    );
    let record = json!({"id": id, "grant": proxy.id, "server": server, "method": "ping", "decision": "deny", "code": "no_policy"});
    let (mut adding, a_year_ago) =
        (redis::cmd("XADD"), toolgate_core::clock::now().timestamp_millis() - 365 * 86_400_000);
    adding
        .arg(format!("tg:{{{}}}:calls", id.parse::<toolgate_core::ids::OrgId>().unwrap().shard()))
        .arg(&["*", "at"])
        .arg(a_year_ago);
    adding
        .arg(format!("{id} refused"))
        .arg(record.to_string())
        .exec_async(&mut stack.redis().await)
        .await
        .unwrap();
    proxy.call("ok", json!({})).await;
    old.calls("", 2).await;
    let _upkeep = stack.replica("control-plane", &[]).ready();
    old.calls("", 1).await;
    let (export, stranger) = (old.get("/calls/export").await.text, self::stack().sign_up().await);
    let (code, output) =
        verify(&export, &["--url", &stranger.control, "--api-key", &stranger.key]).await;
    assert!(code == 1 && output.contains("is not a key of"), "{output}");
    let (code, output) = verify(export, &["--url", &old.control, "--api-key", &old.key]).await;
    assert!(
        code == 0 && output.contains("2 records") && output.contains("The 1 before"),
        "{output}"
    );
}

#[tokio::test]
async fn an_outcome_with_no_hash_of_its_own_is_covered_by_what_follows_it() {
    let Setup { org, proxy, .. } = &Setup::new(limited(99)).await;
    let mut db = PgConnection::connect(&stack().superuser_url("toolgate")).await.unwrap();
    let set_status = async |db: &mut PgConnection, status: i16| {
        let last = "update calls set status = $2 where outcome is not null
            and (org_id, seq + 1) = (select org_id, seq from log_heads where log = 'calls' and org_id = $1::uuid)";
        let id = org.get("/me").await.string("/organization/id");
        sqlx::query(last).bind(id).bind(status).execute(db).await.unwrap().rows_affected()
    };
    let verified = async |query: &str| {
        let export = org.get(&format!("/calls/export{query}")).await.text;
        verify(export, &["--url", &org.control, "--api-key", &org.key]).await.0 == 0
    };
    let mut made = 0;
    eventually("an outcome to share its decision's row", async || {
        proxy.call("ok", json!({})).await;
        made += 1;
        org.calls("", made).await;
        (set_status(&mut db, 200).await == 1).then_some(())
    })
    .await;
    let later = "?since=2999-01-01T00:00:00Z";
    assert!(verified("").await && verified(later).await);
    set_status(&mut db, 500).await;
    assert!(!verified("").await && !verified(later).await);
    proxy.call("ok", json!({})).await;
    org.calls("", made + 1).await;
    assert!(!verified("").await);
}

#[tokio::test]
async fn an_export_has_the_call_that_was_just_made() {
    let setup = Setup::new(limited(0)).await;
    for _ in 0..3 {
        let refused = setup.proxy.call("ok", json!({})).await;
        let id = refused.decision()["call_id"].as_str().unwrap();
        assert_contains(setup.org.get("/calls/export").await.text, id);
    }
}

#[tokio::test]
async fn an_export_starts_where_it_is_asked_to_and_still_verifies() {
    let org = &with_calls(stack()).await.org;
    let last = org.calls("", 4).await.remove(0);
    let export =
        org.get(&format!("/calls/export?since={}", last["at"].as_str().unwrap())).await.expect(200);
    let (code, output) = verify(export.text, &["--url", &org.control, "--api-key", &org.key]).await;
    assert!(
        code == 0 && output.contains("Verified 1 records") && output.contains("left out"),
        "{output}"
    );
    org.get("/calls/export?snice=2030-01-01T00:00:00Z").await.expect(422);
}

#[tokio::test]
async fn replicas_whose_audit_keys_differ_never_break_a_chain() {
    let stack = Stack::start(&[]);
    let setup = Setup::on(&stack, limited(99), vec![tool("ok", "")]).await;
    let (org, old) = (&setup.org, stack.setting("TOOLGATE_AUDIT_KEYS"));
    let new =
        async |version| stack.command(&["keys", "new", version], &[]).await.1.trim().to_owned();
    for (round, keys, status) in
        [(1, format!("{},{old}", new("2").await), 200), (2, new("1").await, 503)]
    {
        let other = stack.replica("control-plane", &[("TOOLGATE_AUDIT_KEYS", &keys)]);
        let there = Org { control: other.url.clone(), ..org.clone() };
        for (caller, status) in [(&there, status), (org, 200), (&there, status), (org, 200)] {
            caller
                .patch(&format!("/servers/{}", setup.server), json!({"name": "Renamed"}))
                .await
                .expect(status);
            setup.proxy.call("ok", json!({})).await;
        }
        org.calls("", 4 * round).await;
        assert_eq!(other.process.output().contains("TOOLGATE_AUDIT_KEYS"), status == 503);
    }
    for log in ["calls", "activity"] {
        let (code, output) = verify(
            org.get(&format!("/{log}/export")).await.text,
            &["--url", &org.control, "--api-key", &org.key],
        )
        .await;
        assert_eq!(code, 0, "{output}");
    }
}
