//! What pages and downloads say: links that work, snippets that run, and hostile text that stays text.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use crate::harness::*;

const HOSTILE: [&str; 6] = [
    r#"<img src=x onerror=alert(1)>"'</textarea>"#,
    "=cmd|'/c calc'!A1",
    "it's $(touch pwned) `touch pwned`",
    "--help",
    "nasa/apod?x#y",
    "..",
];

/// Follows every link from `start`, and gives each page.
async fn crawl(
    visitor: &mut Visitor,
    start: &str,
    is_wanted: impl Fn(&str) -> bool,
) -> Vec<(String, Answer)> {
    let (mut seen, mut waiting, mut pages) = (BTreeSet::new(), vec![start.to_owned()], Vec::new());
    while let Some(path) = waiting.pop() {
        let page = visitor.get(&path).await;
        assert!(page.status < 400, "{path} answers {}", page.status);
        for link in
            page.between(r#" href=""#, "\"").into_iter().chain(page.between(r#" src=""#, "\""))
        {
            let link = link.split('#').next().unwrap();
            assert!(
                link.is_empty() || (link.starts_with(['/', '?']) && !link.starts_with("//")),
                "{path} links to {link}"
            );
            let link = if link.starts_with('/') {
                link.to_owned()
            } else {
                format!("{}{link}", path.split('?').next().unwrap())
            };
            if is_wanted(&link) && seen.insert(link.clone()) {
                waiting.push(link);
            }
        }
        pages.push((path, page));
    }
    pages
}

#[tokio::test]
async fn every_public_page_is_reached_by_links_and_none_answers_an_error() {
    let nobody = stack().sign_up().await.with_key("");
    let record = eventually("the seed", async || {
        Some(nobody.get("/catalog/servers/time").await).filter(|record| record.status == 200)
    })
    .await;
    // Only the first of the seed: other tests add and remove records meanwhile.
    let seeds = include_str!("../../../crates/control-plane/seed/servers.tsv");
    let is_stable = |link: &str| {
        link.strip_prefix("/catalog/").is_none_or(|rest| {
            seeds
                .lines()
                .take(35)
                .any(|line| line.starts_with(&format!("{}\t", rest.split('/').next().unwrap())))
        })
    };
    let pages = crawl(&mut Visitor::new(&nobody.control).await, "/", is_stable).await;
    let page = |path: &str| &pages.iter().find(|(known, _)| known == path).expect(path).1.text;
    let tool = page(&format!("/catalog/time/{}", record.string("/tools/0/name")));
    for heading in [
        "What it does",
        "Why it needs a policy",
        "Attacks",
        "Recommended rule",
        "View as policy code",
        "Limit this tool",
    ] {
        assert_contains(tool, heading);
    }
    assert_contains(page("/reference"), "/grants/{id}/rotate");
    assert_eq!(pages.iter().filter(|(path, _)| path.starts_with("/attacks/")).count(), 9);
}

async fn shell(dir: &Path, script: &str) -> String {
    let binaries = Path::new(toolgate().get_program()).parent().unwrap().display().to_string();
    run(Command::new("sh")
        .args(["-c", &format!("cd \"$0\"; PATH='{binaries}':$PATH\n{script}")])
        .arg(dir))
    .await
}

#[tokio::test]
async fn hostile_names_stay_text_in_pages_snippets_and_csv() {
    let tools = HOSTILE.iter().map(|name| json!({"name": name, "description": format!("Creates {}", HOSTILE[0]), "inputSchema": {"properties": {HOSTILE[0]: {"type": "string"}}}}));
    let Setup { org, proxy, server, policy, .. } =
        &Setup::with_tools(json!({"default": "allow"}), tools.collect()).await;
    org.patch(&format!("/servers/{server}"), json!({"name": HOSTILE[..3].concat()}))
        .await
        .expect(200);
    org.patch(&format!("/grants/{}", proxy.id), json!({"name": HOSTILE[1]})).await.expect(200);
    for name in HOSTILE {
        assert!(proxy.call(name, json!({HOSTILE[0]: 1})).await.ran());
    }
    org.calls("", HOSTILE.len()).await;

    let (mut visitor, dir) = (Visitor::signed_in_as(org).await, tempfile::tempdir().unwrap());
    let home = format!("/o/{}", org.get("/me").await.string("/organization/id"));
    let pages =
        crawl(&mut visitor, &home, |link| link.starts_with(&home) && !link.contains("download"))
            .await;
    assert!(pages.iter().all(|(_, page)| !page.text.contains("<img src=x")));
    let tool_pages = Vec::from_iter(pages.iter().filter(|(path, _)| path.contains("/tools/")));
    assert_eq!(tool_pages.len(), HOSTILE.len());
    for (_, page) in tool_pages {
        let [trial, rate_limit, block, _] = page.snippets().try_into().unwrap();
        let name = &page.between(r#"<h1 class="mono">"#, "</h1>")[0];
        assert_contains(shell(dir.path(), &trial).await, r#""allow""#);
        let grant = org.grant(server, &org.policy(server, rate_limit.into()).await).await;
        assert!(grant.call(name, json!({})).await.ran());
        assert_eq!(org.get(&format!("/grants/{}/counters", grant.id)).await["items"][0]["max"], 30);
        let blocked = org.post("/policies/eval", json!({"document": block, "tool": name})).await;
        assert_eq!(blocked["code"], "hidden");
    }

    let issued =
        visitor.post(&format!("{home}/grants"), &[("name", "New"), ("policy_id", policy)]).await;
    let target = issued.header("location").unwrap().to_owned();
    let snippets = visitor.follow(issued).await.snippets();
    let words =
        shell(dir.path(), &format!("claude() {{ printf '%s\\n' \"$@\"; }}\n{}", snippets[2])).await;
    assert_eq!(
        words.lines().skip(5).collect::<Vec<_>>(),
        [&snippets[0], "--header", &format!("Authorization: Bearer {}", snippets[1])]
    );
    assert_contains(shell(dir.path(), snippets.last().unwrap()).await, "serverInfo");
    assert!(
        !visitor.get(&target).await.text.contains(&snippets[1])
            && !dir.path().join("pwned").exists()
    );

    let csv =
        visitor.get(&format!("{home}/calls/download?format=csv&grant_id={}", proxy.id)).await.text;
    let rows =
        Vec::from_iter(csv::Reader::from_reader(csv.as_bytes()).into_records().map(Result::unwrap));
    assert_eq!(rows.len(), HOSTILE.len());
    assert!(
        rows.iter().flatten().all(|cell| !cell.starts_with(['=', '-']))
            && rows.iter().flatten().any(|cell| cell == HOSTILE[0])
    );
}

#[tokio::test]
async fn the_overview_adds_up_and_a_download_has_every_call() {
    let Setup { org, proxy, .. } = &Setup::new(limited(4)).await;
    for _ in 0..101 {
        futures_util::future::join_all((0..10).map(|_| proxy.call("ok", json!({})))).await;
    }
    org.calls("decision=allow", 4).await;
    eventually("every call", async || {
        (org.get("/calls/download").await.text.lines().count() == 1010).then_some(())
    })
    .await;
    for period in ["hour", "day", "week", "month"] {
        let overview = org.get(&format!("/overview?period={period}")).await.expect(200);
        let figures = ["/total/allow", "/total/deny", "/top_tools/0/calls", "/nearly_full/0/used"]
            .map(|pointer| overview.json.pointer(pointer).and_then(Value::as_f64));
        assert_eq!(figures, [4.0, 1006.0, 1010.0, 4.0].map(Some), "{period}");
        assert!(overview["total"]["median_ms"].as_f64().unwrap() > 0.0);
    }
}

#[tokio::test]
async fn the_times_of_calls_add_up_over_batches() {
    let Setup { org, proxy, .. } = &Setup::new(limited(99)).await;
    for calls in 1..=4 {
        assert!(proxy.call("ok", json!({})).await.ran());
        eventually("its outcome", async || {
            (org.calls("", calls).await[0]["outcome"] == "ok").then_some(())
        })
        .await;
    }
    let adding = "select sum(part)::bigint, count(distinct (start, band)) = count(*) from latency_rollups, unnest(bands, calls) parts (band, part)
                  where org_id = (select org_id from grants where id = $1::uuid) group by minutes";
    let mut db = stack().postgres("TOOLGATE_JOBS_DATABASE_URL").await;
    eventually("both sums", async || {
        let sums: Vec<(i64, bool)> =
            sqlx::query_as(adding).bind(&proxy.id).fetch_all(&mut db).await.unwrap();
        (sums == [(4, true); 2]).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_limit_that_is_lowered_below_its_count_shows_as_full() {
    let setup = Setup::new(limited(100)).await;
    for _ in 0..4 {
        assert!(setup.proxy.call("ok", json!({})).await.ran());
    }
    setup.edit(limited(3)).await;
    assert!(!setup.proxy.call("ok", json!({})).await.ran());
    setup.org.calls("", 5).await;
    let full = &setup.org.get("/overview").await["nearly_full"][0];
    assert_eq!([&full["used"], &full["max"]].map(Value::as_f64), [Some(4.0), Some(3.0)]);
}
