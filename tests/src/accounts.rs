//! Signing up and in, passwords, and mail.

use futures_util::future::join_all;

use crate::harness::*;

const NEW_PASSWORD: &str = "another long password";

fn signing_up(email: &str) -> Value {
    json!({"email": email, "password": PASSWORD, "organization": "Test"})
}

async fn sign_in(org: &Org, password: &str) -> Answer {
    org.post("/signin", json!({"email": org.email, "password": password})).await
}

#[tokio::test]
async fn sessions_end_one_at_a_time_everywhere_and_with_a_new_password() {
    let org = stack().sign_up().await;
    let status = async |caller: &Org| caller.get("/me").await.status;
    let (first, second) = (org.signed_in().await, org.signed_in().await);
    first.delete("/session").await.expect(204);
    assert_eq!((status(&first).await, status(&second).await), (401, 200));
    let login = org.with_key("").post("/logins", json!({"machine": "A thief's"})).await;
    Visitor::signed_in_as(&org).await.confirm_machine(&login.string("/user_code")).await;
    org.signed_in().await.delete("/sessions").await.expect(204);
    let fetching = json!({"device_code": login["device_code"]});
    org.with_key("").post("/logins/key", fetching).await.expect(404);
    assert_eq!((status(&second).await, status(&org).await), (401, 200));

    let (kept, other) = (org.signed_in().await, org.signed_in().await);
    kept.put("/password", json!({"current_password": "a guess", "password": NEW_PASSWORD}))
        .await
        .expect(422);
    kept.put("/password", json!({"current_password": PASSWORD, "password": NEW_PASSWORD}))
        .await
        .expect(204);
    assert_eq!((status(&kept).await, status(&other).await), (200, 401));
    sign_in(&org, PASSWORD).await.expect(401);
    sign_in(&org, NEW_PASSWORD).await.expect(201);
}

#[tokio::test]
async fn guesses_are_throttled_alike_with_or_without_an_account_and_honest_sign_ins_are_not() {
    let org = stack().sign_up().await;
    for _ in 0..12 {
        sign_in(&org, PASSWORD).await.expect(201);
    }
    let mut refusals = Vec::new();
    for target in [org.clone(), Org { email: new_address(), ..org }] {
        let answers = join_all((0..25).map(|_| sign_in(&target, "a guess"))).await;
        let (wrong, throttled): (Vec<_>, Vec<_>) =
            answers.into_iter().partition(|answer| answer.status == 401);
        // The window may turn once meanwhile.
        assert!((10..=20).contains(&wrong.len()), "{}", wrong.len());
        assert!(
            throttled
                .iter()
                .all(|answer| answer.status == 429 && answer.header("retry-after").is_some())
        );
        refusals.push(wrong[0].text.clone());
    }
    assert_eq!(refusals[0], refusals[1]);
}

#[tokio::test]
async fn one_address_gets_only_so_many_attempts() {
    let control = stack()
        .replica(
            "control-plane",
            &[("TOOLGATE_TRUSTED_PROXIES", "1"), ("TOOLGATE_MAX_ATTEMPTS", "2")],
        )
        .ready();
    start_of_a_window().await;
    let mut statuses = Vec::new();
    for address in [
        "192.0.2.71",
        "192.0.2.71:4001",
        "192.0.2.71:4002",
        "192.0.2.72:4003",
        "[2001:db8::1]:4004",
    ] {
        let request = client()
            .post(format!("{}/api/v1/signup", control.url))
            .header("x-forwarded-for", address);
        statuses.push(send(request.json(&signing_up(&new_address()))).await.status);
    }
    assert_eq!(statuses, [201, 201, 429, 201, 201]);

    let mut started = 0;
    for _ in 0..41 {
        let request = client()
            .post(format!("{}/api/v1/logins", control.url))
            .header("x-forwarded-for", "192.0.2.71");
        started +=
            usize::from(send(request.json(&json!({"machine": "Laptop"}))).await.status == 201);
    }
    assert_eq!(started, 40);
}

#[tokio::test]
async fn the_operator_decides_who_signs_up_and_resets_passwords_where_there_is_no_mail() {
    let org = stack().sign_up().await;
    let control =
        stack().replica("control-plane", &[("TOOLGATE_SIGNUP_DOMAINS", "Example.com")]).ready();
    let limited = Org { control: control.url.clone(), ..org.clone() };
    let unproven = limited.post("/signup", signing_up(&new_address())).await.expect(403);
    assert_contains(unproven.text, "can't check that the address is yours");
    for email in ["a@notexample.com", "a@example.com.evil.example", "example.com@evil.example"] {
        assert_contains(
            limited.post("/signup", signing_up(email)).await.expect(403).text,
            "example.com",
        );
    }

    let control = stack().replica("control-plane", &[("TOOLGATE_SIGNUP", "invitation")]).ready();
    let closed = Org { control: control.url.clone(), ..org };
    closed.post("/signup", signing_up(&new_address())).await.expect(403);
    closed.member("viewer").await.post("/organizations", json!({"name": "Mine"})).await.expect(403);
    assert_contains(
        closed.post("/password/forgot", json!({"email": closed.email})).await.expect(409).text,
        "toolgate account reset",
    );

    let founder = Org { email: new_address(), ..closed };
    assert_eq!(command(&["account", "reset", &founder.email]).await.0, 1);
    for arguments in [
        vec!["account", "create", &founder.email, "--organization", "First"],
        vec!["account", "reset", &founder.email],
    ] {
        let reset =
            json!({"token": token_in(&command(&arguments).await.1), "password": NEW_PASSWORD});
        founder.post("/password/reset", reset.clone()).await.expect(200);
        founder.post("/password/reset", reset).await.expect(404);
        sign_in(&founder, NEW_PASSWORD).await.expect(201);
    }
}

#[tokio::test]
async fn with_mail_addresses_are_verified_and_no_answer_says_who_has_an_account() {
    let port = free_port();
    let stack = Stack::start(&[("TOOLGATE_SMTP_URL", &Mailbox::url(port))]);
    let mut org = Org {
        client: client(),
        control: stack.control.url.clone(),
        gateways: Vec::new(),
        email: new_address(),
        key: String::new(),
    };
    let name = "<b>Acme</b> \"&\" Bcc: x@example.com";
    let first = org
        .post("/signup", json!({"email": org.email, "password": PASSWORD, "organization": name}))
        .await
        .expect(202);
    assert!(first["api_key"].is_null());
    sign_in(&org, PASSWORD).await.expect(401);

    // The mail server was down until now, so this mail is a retry.
    eventually("a failed attempt", async || {
        stack.control.process.output().contains("could not be sent").then_some(())
    })
    .await;
    let mailbox = Mailbox::start(port);
    let mail = mailbox.find(&org.email, "/verify/").await;
    org.post("/signup/verify", json!({"token": token_in(&mail), "password": "a stranger's"}))
        .await
        .expect(422);
    let verification = json!({"token": token_in(&mail), "password": PASSWORD});
    org.key = org.post("/signup/verify", verification.clone()).await.expect(201).string("/api_key");
    org.post("/signup/verify", verification).await.expect(404);

    assert_eq!(org.post("/signup", signing_up(&org.email)).await.expect(202).text, first.text);
    mailbox.find(&org.email, "already has an account").await;
    let (stranger, session) = (new_address(), org.signed_in().await);
    for email in [&stranger, &org.email] {
        assert_eq!(
            org.post("/password/forgot", json!({"email": email})).await.expect(202).text,
            ""
        );
    }
    let mail = mailbox.find(&org.email, "/reset/").await;
    org.key = org
        .post("/password/reset", json!({"token": token_in(&mail), "password": NEW_PASSWORD}))
        .await
        .expect(200)
        .string("/token");
    session.get("/me").await.expect(401);
    assert!(mailbox.all_to(&stranger).is_empty());

    assert!(org.post("/invitations", json!({"email": stranger, "role": "viewer"})).await.expect(201)["link"].is_null());
    let mail = mailbox.find(&stranger, "/invitations/").await;
    assert!(
        mail.contains("Content-Type: text/plain")
            && mail.contains(name)
            && !mail.contains("\r\nBcc"),
        "{mail}"
    );
    org.post("/invitations/accept", json!({"token": token_in(&mail), "password": PASSWORD}))
        .await
        .expect(200);

    // In a browser, the page that someone was heading for survives the mail.
    let (mut visitor, email) = (Visitor::new(&org.control).await, new_address());
    let fields = [("email", &*email), ("password", PASSWORD), ("organization", "Web")];
    assert_contains(
        visitor
            .post("/signup?next=/app/servers/new%3Fcatalog%3Dtime", &fields)
            .await
            .expect(200)
            .text,
        "Check your mail",
    );
    let link = format!("/verify/{}", token_in(&mailbox.find(&email, "/verify/").await));
    let mut elsewhere = Visitor::new(&org.control).await;
    elsewhere.get(&link).await.expect(200);
    assert_eq!(
        elsewhere.post(&link, &fields).await.header("location"),
        Some("/app/servers/new?catalog=time")
    );
}

#[tokio::test]
async fn a_password_that_anyone_would_guess_is_refused() {
    let (org, email) = (stack().sign_up().await, new_address());
    for password in ["password", "        ", "12345678", "qwertyuiop", "Password1", &email] {
        let body = json!({"email": email, "password": password, "organization": "Test"});
        assert_eq!(org.post("/signup", body).await.expect(422)["field"], "password");
    }
    let change = json!({"current_password": PASSWORD, "password": "password"});
    org.signed_in().await.put("/password", change).await.expect(422);
}

#[tokio::test]
async fn guesses_are_throttled_while_redis_is_away() {
    let nowhere = format!("redis://127.0.0.1:{}", free_port());
    let control = stack().replica("control-plane", &[("TOOLGATE_REDIS_URL", &nowhere)]);
    let org = Org { control: control.url.clone(), ..stack().sign_up().await };
    let answers = join_all((0..25).map(|_| sign_in(&org, "a guess"))).await;
    assert!(answers.iter().any(|answer| answer.status == 429));
}

#[tokio::test]
async fn a_mail_password_is_never_sent_in_the_clear() {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("smtp://user:pw@{}", listener.local_addr().unwrap());
    let stack = Stack::start(&[("TOOLGATE_SMTP_URL", &url)]);
    send(
        client()
            .post(format!("{}/api/v1/signup", stack.control.url))
            .json(&signing_up(&new_address())),
    )
    .await
    .expect(202);
    let mut smtp = BufReader::new(listener.accept().await.unwrap().0);
    let mut command = String::new();
    for reply in ["220 mail\r\n", "250-mail\r\n250-STARTTLS\r\n250 AUTH PLAIN\r\n"] {
        smtp.write_all(reply.as_bytes()).await.unwrap();
        command.clear();
        smtp.read_line(&mut command).await.unwrap();
    }
    assert_eq!(command, "STARTTLS\r\n");
}
