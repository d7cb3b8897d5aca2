//! The stop button.

use reqwest::Method;

use super::*;

#[tokio::test]
async fn each_pause_binds_the_next_call_on_every_replica_and_resuming_changes_no_client() {
    let setup = allowing().await;
    let (org, member) = (&setup.org, setup.org.member("member").await);
    let team = setup.team_url(json!({"mode": "shadow"})).await;
    let (theirs, others) =
        (member.token_for(&team, "Mine").await, org.token_for(&team, "Mine").await);
    let boxed = org.post("/toolboxes", json!({"name": "All", "servers": [{"server_id": setup.server, "policy_id": setup.policy, "prefix": "up"}]})).await.id();
    let across = org
        .post(
            "/policies",
            json!({"toolbox_id": boxed, "name": "Across", "document": {"default": "allow"}}),
        )
        .await
        .id();
    let through_toolbox =
        org.grant_with(json!({"toolbox_id": boxed, "name": "Agent", "policy_id": across})).await;
    for (subject, stops) in [
        (format!("/members/{}", member.user_id().await), [true, false, false, false]),
        (format!("/grants/{}", team.id), [true, true, false, false]),
        (format!("/toolboxes/{boxed}"), [false, false, false, true]),
        (format!("/servers/{}", setup.server), [true; 4]),
        ("/organization".to_owned(), [true; 4]),
    ] {
        for is_paused in [true, false] {
            let verb = if is_paused { "pause" } else { "resume" };
            org.post(&format!("{subject}/{verb}"), json!({"reason": "A leaked key"}))
                .await
                .expect(200);
            let clients = [
                (&theirs, "ok"),
                (&others, "ok"),
                (&setup.proxy, "ok"),
                (&through_toolbox, "up_ok"),
            ];
            for ((proxy, tool), stops) in clients.into_iter().zip(stops).flat_map(|each| [each; 2])
            {
                setup.upstream.take();
                let answer = proxy.call(tool, json!({})).await;
                if stops && is_paused {
                    assert!(
                        answer.decision()["code"] == "paused"
                            && answer.text.contains("A leaked key"),
                        "{subject}: {}",
                        answer.text
                    );
                    setup.upstream.assert_untouched();
                } else {
                    assert!(answer.ran(), "{subject}: {}", answer.text);
                }
            }
        }
    }
}

#[tokio::test]
async fn a_pause_closes_streams_stops_reads_and_keeps_an_approved_call_from_running() {
    let Setup { org, proxy, upstream, .. } = &Setup::new(needing_approval(json!({}))).await;
    proxy.call("ok", json!({})).await;
    org.decide(&org.pending().await["id"], "approve").await.expect(200);
    let mut streams = upstream.streaming(|seen| seen.method == Method::GET);
    let (mut open, _server) =
        (Events::open(proxy.request(Method::GET)).await, streams.recv().await);
    let switch = async |verb| {
        command(&[verb, "--grant", "agent", "--url", &org.control, "--api-key", &org.key]).await
    };
    assert_eq!(switch("pause").await.0, 0);
    while open.next().await.is_some() {}
    upstream.take();
    assert_eq!(proxy.fate().await, "paused");
    assert_contains(
        proxy.post(request("resources/read", json!({"uri": "file:///a"}))).await.text,
        "paused",
    );
    upstream.assert_untouched();
    assert_contains(
        command(&["pause", "--url", &org.control, "--api-key", &org.key]).await.1,
        "The grant Agent is paused",
    );
    assert_eq!(switch("resume").await.0, 0);
    assert!(proxy.call("ok", json!({})).await.ran());
}

#[tokio::test]
async fn someone_who_has_left_and_come_back_is_resumed_by_their_address() {
    let (org, email) = (stack().sign_up().await, new_address());
    let scim = Scim::of(&org).await;
    let first = scim.add_user(&email).await.id();
    org.post(&format!("/members/{first}/pause"), json!({})).await.expect(200);
    scim.send("DELETE", &format!("/Users/{first}"), Value::Null).await.expect(204);
    let second = scim.add_user(&email).await.id();
    scim.send("DELETE", &format!("/Users/{second}"), Value::Null).await.expect(204);
    let resume = ["resume", "--member", &email, "--url", &org.control, "--api-key", &org.key];
    assert_contains(command(&resume).await.1, "Resumed");
    assert!(org.get("/pauses").await.items().is_empty());
}

#[tokio::test]
async fn resuming_whoever_has_an_address_now_leaves_its_earlier_holder_paused() {
    let (org, email) = (stack().sign_up().await, new_address());
    let scim = Scim::of(&org).await;
    let (first, renamed) = (scim.add_user(&email).await.id(), new_address());
    org.post(&format!("/members/{first}/pause"), json!({})).await.expect(200);
    let names = json!({"userName": renamed, "emails": [{"primary": true, "value": renamed}]});
    let renaming = json!([{"op": "replace", "value": names}]);
    scim.patch(&format!("/Users/{first}"), renaming).await.expect(200);
    let second = scim.add_user(&email).await.expect(201).id();
    org.post(&format!("/members/{second}/resume"), json!({})).await.expect(200);
    assert_eq!(org.get("/pauses").await.string("/items/0/id"), first);
}

#[tokio::test]
async fn a_pause_follows_someone_who_comes_back_under_the_address_that_they_changed_to() {
    let (org, renamed) = (stack().sign_up().await, new_address());
    let scim = Scim::of(&org).await;
    let first = scim.add_user(&new_address()).await.id();
    org.post(&format!("/members/{first}/pause"), json!({})).await.expect(200);
    let names = json!({"userName": renamed, "emails": [{"primary": true, "value": renamed}]});
    let path = format!("/Users/{first}");
    scim.patch(&path, json!([{"op": "replace", "value": names}])).await.expect(200);
    scim.send("DELETE", &path, Value::Null).await.expect(204);
    let second = scim.add_user(&renamed).await.expect(201).id();
    let pauses = org.get("/pauses").await;
    assert!(pauses.items().iter().any(|pause| pause["id"] == second), "{}", pauses.text);
}
